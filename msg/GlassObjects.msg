# The glass in one frame that could be placed.

std_msgs/Header header  # the colour image's stamp and optical frame
GlassObject[] objects   # best first
