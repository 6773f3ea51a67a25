"""Local evidence of glass, from the network."""

from dataclasses import dataclass

import numpy as np

from ctx_perception.frame import Frame, resize_colour
from ctx_perception.glass import features
from ctx_perception.network import Network, input_size

INPUT_PIXELS = 640 * 480


@dataclass(frozen=True, eq=False)
class Evidence:
    """float32 maps that each cover the frame. `glass` has twice the others' resolution.

    Attributes:
        glass: logit of glass.
        pane: logit that glass here is a pane.
        seam: logit of an instance's outline.
        elevation: height above the supporting surface, divided by depth.
    """

    glass: np.ndarray
    pane: np.ndarray
    seam: np.ndarray
    elevation: np.ndarray


def network_evidence(network: Network, frame: Frame) -> Evidence:
    """Run the network on the whole frame."""
    size = input_size(frame.camera.size, INPUT_PIXELS)
    camera = frame.camera.resized(*size)
    geometry = features.geometry_input(frame.depth, size, camera.fx)
    output = network(resize_colour(frame.rgb, size), geometry)
    glass = np.empty((2 * output.shape[1], 2 * output.shape[2]), np.float32)
    for quarter, logits in enumerate(output[features.GLASS]):
        glass[quarter // 2 :: 2, quarter % 2 :: 2] = logits
    elevation = output[features.ELEVATION] / np.float32(camera.fy)
    return Evidence(glass, output[features.PANE], output[features.SEAM], elevation)
