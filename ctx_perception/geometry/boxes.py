"""Boxes: overlap in the image, and upright oriented ones around points."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ctx_perception.runtime.kernels import kernel

_FEWEST_POINTS = 8
_THINNEST = 0.005  # metres
_GAP, _LEAST_LAYER = 0.02, 0.2  # of the depth, between layers; of the points, in one that counts


@dataclass(frozen=True, eq=False)
class Box3D:
    """A box in the optical frame.

    Attributes:
        centre: metres.
        size: metres along its own axes: the longer level one, the shorter, and up.
        rotation: 3x3, whose columns are those axes.
    """

    centre: np.ndarray
    size: np.ndarray
    rotation: np.ndarray

    @property
    def quaternion(self) -> np.ndarray:
        """The rotation as x, y, z, w."""
        return quaternion(self.rotation)

    @property
    def corners(self) -> np.ndarray:
        """(8, 3): bits 0, 1 and 2 of a corner's index say on which side of each axis it lies."""
        sides = (np.arange(8)[:, None] >> np.arange(3) & 1) - 0.5
        corners: np.ndarray = self.centre + (sides * self.size) @ self.rotation.T
        return corners


def quaternion(rotation: np.ndarray) -> np.ndarray:
    """x, y, z and w of a 3x3 rotation, with w not negative."""
    return Rotation.from_matrix(rotation).as_quat(canonical=True)


@kernel
def box_iou(a: np.ndarray, b: np.ndarray) -> float:
    """IoU of two image boxes, each given as left, top, right, bottom."""
    across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if across <= 0 or down <= 0:
        return 0.0
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return float(across * down / (areas - across * down))


@kernel
def box_ious(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`box_iou` of each row of (N, 4) `a` with the same row of `b`."""
    ious = np.empty(len(a))
    for i in range(len(a)):
        ious[i] = box_iou(a[i], b[i])
    return ious


def level_basis(up: np.ndarray) -> np.ndarray:
    """A right-handed 3x3 basis whose rows are two level directions and `up`."""
    x, y, z = up
    first = np.array([-y, x, 0.0]) if abs(z) < 0.9 else np.array([z, 0.0, -x])
    a, b, c = first / np.sqrt(first @ first)
    return np.array([(a, b, c), (y * c - z * b, z * a - x * c, x * b - y * a), (x, y, z)])


def fit_box(points: np.ndarray, up: np.ndarray) -> Box3D | None:
    """The upright box of least footprint around (N, 3) finite points; None if they are too few."""
    if len(points) < _FEWEST_POINTS:
        return None
    basis = level_basis(up)
    level = points @ basis.T
    centre, (length, width), degrees = cv2.minAreaRect(level[:, :2].astype(np.float32))
    if width > length:
        length, width, degrees = width, length, degrees + 90
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    low, high = level[:, 2].min(), level[:, 2].max()
    return Box3D(
        np.array([*centre, (low + high) / 2]) @ basis,
        np.maximum([length, width, high - low], _THINNEST),
        basis.T @ np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]),
    )


def without_strays(points: np.ndarray) -> np.ndarray:
    """Drop missing points, and those far in depth from the rest, as at a mask's edge."""
    points = points[np.isfinite(points[:, 2])]
    if not len(points):
        return points
    depths = np.sort(points[:, 2])
    # The shortest interval that holds half of them is the object, even if the rest is all behind.
    half = len(depths) // 2
    start = np.argmin(depths[half:] - depths[: len(depths) - half])
    low, high = depths[start], depths[start + half]
    reach = 1.5 * (high - low) + 0.03 * high
    layers = np.cumsum(np.diff(depths, prepend=0) > _GAP * depths)
    counts = np.bincount(layers)[layers]
    solid = depths[counts >= min(_LEAST_LAYER * len(depths), counts.max())]
    near, far = max(low - reach, solid[0]), min(high + reach, solid[-1])
    kept: np.ndarray = points[(points[:, 2] >= near) & (points[:, 2] <= far)]
    return kept
