"""Calls the kernels that only a frame with objects, holes or glass in it would reach."""

from collections.abc import Collection

import numpy as np

from ctx_perception.depth.inpainter import inpaint
from ctx_perception.detection.votes import overlap
from ctx_perception.frame import Camera, Frame, to_millimetres
from ctx_perception.glass.evidence import Evidence
from ctx_perception.glass.instances import find_instances
from ctx_perception.settings import DepthSettings


def exercise_kernels(products: Collection[str]) -> None:
    """Run the kernels of `products` on a square of glass above a floor."""
    camera = Camera(64, 48, 50, 50, 32, 24)
    floor = 0.5 / (camera.rays[..., 1] + 1)
    frame = Frame(np.zeros((48, 64, 3), np.uint8), floor, camera)
    if 'detections' in products:
        overlap(np.ones(4), np.ones(4))
    if 'glass' in products or 'depth' in products:
        glass, flat = np.full((48, 64), -9, np.float32), np.full((24, 32), -9, np.float32)
        glass[16:32, 24:40] = 9
        instances = find_instances(Evidence(glass, flat, flat, flat), frame, 0)
        if 'depth' in products:
            to_millimetres(inpaint(frame, instances, DepthSettings()).depth)
