"""The 3D box of a piece of glass that has been placed."""

import numpy as np

from ctx_perception.depth.silhouette import Placement, Silhouette
from ctx_perception.geometry.boxes import Box3D, fit_box
from ctx_perception.geometry.planes import normal_and_distance

FARTHEST = 20.0  # metres at which glass can be placed
_SLENDER = 1.2  # height over width, past which a vessel is taken to stand upright
_FRONT = 0.43  # widths from a cylinder's median visible point to its axis


def glass_box(kind: str, shape: Silhouette, placement: Placement, up: np.ndarray) -> Box3D | None:
    """Around the visible surface and, for a vessel, its far side and down to its support."""
    inside = shape.inside & (placement.inverse_depth > 1 / FARTHEST)
    points = shape.points(placement.inverse_depth, inside, 200)
    if kind == 'pane' or not len(points):
        return fit_box(points, up)
    depths = points[:, 2]  # its outline may run off along the rays
    limits = np.sort(depths)[[len(points) // 30, len(points) * 9 // 10]]
    points *= (depths.clip(*limits) / depths)[:, None]
    if placement.support is None:
        return fit_box(points, up)
    up, camera_height = normal_and_distance(placement.support)
    heights = points @ up + camera_height
    box = fit_box(np.vstack([points, points[heights.argmin()] - up * heights.min()]), up)
    return box and (_as_column(box, points) or _with_far_side(box))


def _as_column(box: Box3D, points: np.ndarray) -> Box3D | None:
    """A slender vessel is as deep as it is wide, and its width is by far the better known."""
    up = box.rotation[:, 2]
    away = box.centre - up * (box.centre @ up)
    away /= np.linalg.norm(away) + 1e-9
    rotation = np.column_stack([np.cross(away, up), away, up])
    across, along, _ = (points @ rotation).T
    width = float(np.ptp(across))
    if not 0 < width < box.size[2] / _SLENDER:
        return None
    centre = (
        across.min() + width / 2,
        np.sort(along)[len(along) // 2] + _FRONT * width,
        box.centre @ up,
    )
    return Box3D(rotation @ centre, np.array([width, width, box.size[2]]), rotation)


def _with_far_side(box: Box3D) -> Box3D:
    """Only the near half shows. A vessel is about as deep as the lesser of its width and height."""
    growth = max(min(box.size[0], box.size[2]) - box.size[1], 0)
    away = box.rotation[:, 1] * np.sign(box.rotation[:, 1] @ box.centre)
    return Box3D(box.centre + away * growth / 2, box.size + np.array([0, growth, 0]), box.rotation)
