# Azure Kinect. Its images are registered but still distorted.
/**:
  ros__parameters:
    topics:
      rgb: rgb/image_raw
      depth: depth_to_rgb/image_raw
      rgb_info: rgb/camera_info
      depth_info: depth_to_rgb/camera_info
    camera:
      rectified: never
      # For the WFOV depth modes. In the NFOV ones, use [75.0, 65.0].
      depth_fov: [120.0, 120.0]
