# Orbbec. Without depth_registration:=true, depth is registered here, from the driver's TF.
/**:
  ros__parameters:
    topics:
      rgb: camera/color/image_raw
      depth: camera/depth/image_raw
      rgb_info: camera/color/camera_info
      depth_info: camera/depth/camera_info
