# A set of pixels, given within a window of the colour image.

uint32 x       # the window's left column, pixels
uint32 y       # the window's top row, pixels
uint32 width   # pixels
uint32 height  # pixels
uint8[] data   # height rows of width bytes: 255 in the set, else 0
