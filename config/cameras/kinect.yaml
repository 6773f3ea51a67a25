# Kinect v1 with kinect_ros2, which neither registers depth nor publishes TF.
/**:
  ros__parameters:
    topics:
      rgb: kinect/image_raw
      depth: kinect/depth/image_raw
      rgb_info: kinect/camera_info
      depth_info: kinect/depth/camera_info
    camera:
      # Nominal: the infrared camera is 25 mm to the left of the colour camera.
      depth_to_rgb: [-0.025, 0.0, 0.0, 0.0, 0.0, 0.0]
