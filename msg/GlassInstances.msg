# The glass in one frame.

std_msgs/Header header     # the colour image's stamp and optical frame
GlassInstance[] instances  # best first
