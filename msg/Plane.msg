# One connected piece of a flat surface, in the frame of the enclosing message's header.

geometry_msgs/Vector3 normal   # a unit vector that faces the camera
float32 distance               # metres from the camera: normal . point + distance is 0
geometry_msgs/Point[] outline  # corners of what is seen of it, metres; things may stand within
float32 area                   # square metres that are seen
float32 height                 # metres over the floor or, if that is not seen, the lowest point
bool level                     # it faces up and has room to put something down
uint16 region                  # the id of the region that holds most of it
