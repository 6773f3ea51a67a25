# A rectangle in the colour image. Pixel (0, 0) is x 0, y 0, width 1, height 1.

float32 x       # left edge, pixels
float32 y       # top edge, pixels
float32 width   # pixels
float32 height  # pixels
