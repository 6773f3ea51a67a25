# An upright box in the frame of the enclosing message's header.

geometry_msgs/Pose pose     # its centre in metres; x is its longer level side and z is up
geometry_msgs/Vector3 size  # metres along its own axes
