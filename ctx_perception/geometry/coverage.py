"""The part of a colour image that the depth camera cannot see."""

import functools
from dataclasses import replace

import numpy as np

from ctx_perception.frame import Camera, Frame

_WIDEST_BAND = 0.15  # of the image; a wider empty band may be glass


def mark_unseen(frame: Frame, round_view: tuple[float, float]) -> Frame:
    """Turn holes into +inf in empty bands along the image's edges, and outside `round_view`.

    Drivers leave such bands when they register depth. `round_view` is degrees across and down.
    """
    depth, (width, height) = frame.depth, frame.camera.size
    top, bottom = _empty_band(depth), _empty_band(depth[::-1])
    left, right = _empty_band(depth.T), _empty_band(depth.T[::-1])
    if not (top or bottom or left or right or all(round_view)):
        return frame
    frame = replace(frame)
    depth = frame.depth
    for band in (depth[:top], depth[height - bottom :], depth[:, :left], depth[:, width - right :]):
        band[np.isnan(band)] = np.inf
    if all(round_view):
        depth[_outside(frame.camera, round_view) & np.isnan(depth)] = np.inf
    return frame


def _empty_band(depth: np.ndarray) -> int:
    """How many of the first rows hold no reading."""
    widest = int(_WIDEST_BAND * len(depth))
    sampled = depth[: widest + 1, :: depth.shape[1] // 64 + 1]
    return int(np.isfinite(sampled).any(1).argmax())


@functools.lru_cache(maxsize=4)
def _outside(camera: Camera, view: tuple[float, float]) -> np.ndarray:
    reach = np.tan(np.radians(np.minimum(view, 179)) / 2)
    return ((camera.rays / reach) ** 2).sum(2) > 1
