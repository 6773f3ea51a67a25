# Xtion with openni2_camera, which registers depth by default.
/**:
  ros__parameters:
    topics:
      rgb: camera/rgb/image_raw
      depth: camera/depth/image_raw
      rgb_info: camera/rgb/camera_info
      depth_info: camera/depth/camera_info
