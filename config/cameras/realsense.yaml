# RealSense with realsense2_camera. Start the driver with align_depth.enable:=true.
/**:
  ros__parameters:
    topics:
      rgb: camera/camera/color/image_raw
      depth: camera/camera/aligned_depth_to_color/image_raw
      rgb_info: camera/camera/color/camera_info
      depth_info: camera/camera/aligned_depth_to_color/camera_info
