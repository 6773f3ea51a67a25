# Kinect v1 with freenect. Start the driver with depth_registration:=true.
/**:
  ros__parameters:
    topics:
      rgb: camera/rgb/image_raw
      depth: camera/depth_registered/image_raw
      rgb_info: camera/rgb/camera_info
      depth_info: camera/depth_registered/camera_info
