# A costmap layer for glass. Merge it into Nav2's parameters, for the global costmap too if wanted,
# and list glass_layer among the plugins before inflation_layer.
# It is a layer of its own because a lidar in the same layer would clear the glass through it.
local_costmap:
  local_costmap:
    ros__parameters:
      glass_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        z_resolution: 0.125
        z_voxels: 16
        max_obstacle_height: 2.0
        mark_threshold: 0
        unknown_threshold: 16
        observation_sources: glass free_space
        glass:
          topic: /glass/points
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: 0.05
          max_obstacle_height: 2.0
          obstacle_max_range: 4.0
        # Rays of the inpainted cloud stop at glass, so they clear it only once it is gone.
        free_space:
          topic: /inpainted/points
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -0.2
          max_obstacle_height: 3.0
          raytrace_max_range: 4.5
