# An object or a surface, in the frame of the enclosing message's header.

uint16 id                    # from 1, within this frame
string structure             # "floor", "structure", "furniture" or "prop"
uint16 supported_by          # another region's id; 0 for the ground or something hidden
string support_type          # "below" or "behind"; "none" for the floor
geometry_msgs/Point centre   # the mean of its points, metres; NaN without depth
geometry_msgs/Point contact  # about where its supporter holds it, metres; NaN if unknown
