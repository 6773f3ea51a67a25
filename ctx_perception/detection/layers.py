"""The thesis's layers (3.2.2): what lies around an object, sorted by its depth."""

import numpy as np

OBJECT, OCCLUDER, NEAR, FAR = range(4)
LAYERS = 4
_NEARBY = 1.0  # metres from the object's depth


def layer_of(depth: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The layer of each cell around the object that `own` marks; near where depth is missing."""
    measured = np.sort(depth[own & np.isfinite(depth)])
    if not len(measured):
        return np.where(own, OBJECT, NEAR)
    front, middle = 0.95 * measured[len(measured) // 5], measured[len(measured) // 2]
    far = depth > middle + min(_NEARBY, 0.35 * middle)
    return np.select([own, depth < front, far], [OBJECT, OCCLUDER, FAR], NEAR)
