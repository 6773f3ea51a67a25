# The bags of the TUM RGB-D benchmark.
/**:
  ros__parameters:
    topics:
      rgb: camera/rgb/image_color
      depth: camera/depth/image
      rgb_info: camera/rgb/camera_info
      depth_info: camera/depth/camera_info
    camera:
      register_depth: never
