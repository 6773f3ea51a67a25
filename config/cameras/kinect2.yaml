# Kinect v2 with kinect2_bridge, at 960x540. Its camera info keeps the raw lens distortion.
/**:
  ros__parameters:
    topics:
      rgb: kinect2/qhd/image_color_rect
      depth: kinect2/qhd/image_depth_rect
      rgb_info: kinect2/qhd/camera_info
      depth_info: kinect2/qhd/camera_info
    camera:
      rectified: always
