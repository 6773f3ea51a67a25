# An object, which may be partly hidden.

string label              # its class
float32 score             # 0 to 1
Box2D box                 # around the whole object; may reach past the image
Box2D visible_box         # around the part that shows
Mask mask                 # the part that shows
float32 visible_fraction  # the share of the object that shows, 0 to 1
uint32 track              # the same number from frame to frame; 0 for none
bool has_box_3d           # false where there is too little depth
Box3D box_3d              # around the measured part
