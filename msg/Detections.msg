# The objects in one frame.

std_msgs/Header header  # the colour image's stamp and optical frame
Detection[] detections  # best first
