# The objects in one frame.

std_msgs/Header header               # the colour image's stamp and optical frame
Detection[] detections               # best first
builtin_interfaces/Time scene_stamp  # of the scene that supported_by refers to; 0 for none
