"""What the voting network returns, for training and inference alike."""

from ctx_perception.geometry.channels import CELL

VOTE_STRIDE = CELL

# Channels of a cell's vote for its own object. Sides are left, top, right, bottom.
VISIBLE_SIDES = slice(0, 4)  # from the cell's centre to the visible box: log of `SIDE_UNIT`s
HIDDEN_SIDES = slice(4, 8)  # how far the whole box reaches past it, in its widths and heights
QUALITY = 8  # the logit of the expected IoU of the voted visible box
VISIBLE_FRACTION = 9  # a logit
OWN_CHANNELS = 10
SIDE_UNIT = 40.0  # input pixels

# Channels of its vote for an object that it is context to; one logit per class follows.
CONTEXT_BOX = slice(0, 4)  # the way to the whole box's centre in its sizes, and log of its size
CONTEXT_LAYERS = slice(4, 7)  # logits of occluder, near and far
CONTEXT_CHANNELS = 7
CONTEXT_REACH = 0.25  # of the object's size, on each side
