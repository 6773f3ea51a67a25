"""Points, normals and the up direction on a coarse grid: what the products know of a scene."""

from dataclasses import dataclass

import numpy as np

from ctx_perception.compiled import kernel
from ctx_perception.frame import Frame, resize_nearest


def usual_up(pitch: float = 28.0, roll: float = 0.0) -> np.ndarray:
    """Up for a camera that looks `pitch` degrees down and is rolled `roll` degrees clockwise.

    Robots' cameras look level or down, so of a room's axes, up is the nearest to the default.
    """
    pitch, roll = np.radians([pitch, roll])
    return -np.array([np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)])


@dataclass(frozen=True, eq=False)
class Surface:
    """A frame's geometry in the optical frame, NaN where it is not measured.

    Attributes:
        points: (rows, columns, 3) float32, metres, from smoothed depth.
        normals: (rows, columns, 3) float32 unit vectors that face the camera.
        up: unit vector against gravity.
        floor: the height along `up` of the lowest surface in view, less a few stray points.
    """

    points: np.ndarray
    normals: np.ndarray
    up: np.ndarray
    floor: float

    @classmethod
    def of(cls, frame: Frame, size: tuple[int, int], up: np.ndarray | None = None) -> 'Surface':
        """Measure a frame on a grid of `size` (columns, rows). `up` is estimated unless given."""
        depth = resize_nearest(frame.depth, size)
        points = smoothed_points(depth, frame.camera.resized(*size).rays)
        normals = surface_normals(points)
        up = estimate_up(normals) if up is None else up
        return cls(points, normals, up, _lowest(points, up))

    def with_up(self, up: np.ndarray) -> 'Surface':
        """The same geometry, with a better estimate of up."""
        return Surface(self.points, self.normals, up, _lowest(self.points, up))


def _lowest(points: np.ndarray, up: np.ndarray) -> float:
    heights = points[::3, ::3] @ up
    heights = heights[np.isfinite(heights)]
    rank = heights.size // 100
    return float(np.partition(heights, rank)[rank]) if heights.size else 0.0


@kernel
def smoothed_points(depth: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Back-project after averaging inverse depth over 3x3 cells of the same surface.

    Opposite neighbours are taken in pairs, so that a plane stays exactly where it is.
    """
    rows, columns = depth.shape
    inverse = np.float32(1) / depth
    points = np.full((rows, columns, 3), np.nan, np.float32)
    for y in range(rows):
        for x in range(columns):
            centre = inverse[y, x]
            if not centre > 0:
                continue
            total, count = centre, np.float32(1)
            if 0 < y < rows - 1 and 0 < x < columns - 1:
                for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
                    pair = inverse[y + dy, x + dx] + inverse[y - dy, x - dx]
                    if abs(pair - 2 * centre) < 0.04 * centre:
                        total += pair
                        count += np.float32(2)
            z = count / total
            points[y, x, 0] = rays[y, x, 0] * z
            points[y, x, 1] = rays[y, x, 1] * z
            points[y, x, 2] = z
    return points


@kernel
def _span(before: float, centre: float, after: float) -> tuple[int, int]:
    """The neighbours, as offsets, between which a tangent stays on the centre's surface."""
    back, ahead = abs(centre - before), abs(after - centre)
    if abs(back - ahead) < 0.02 * centre:
        return -1, 1
    if back < ahead or (np.isnan(ahead) and not np.isnan(back)):
        return -1, 0
    return 0, 1


@kernel
def surface_normals(points: np.ndarray) -> np.ndarray:
    """Unit normals of an organised cloud, from tangents that do not cross depth edges."""
    rows, columns, _ = points.shape
    normals = np.full((rows, columns, 3), np.nan, np.float32)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            z = points[y, x, 2]
            left, right = _span(points[y, x - 1, 2], z, points[y, x + 1, 2])
            above, below = _span(points[y - 1, x, 2], z, points[y + 1, x, 2])
            ax = points[y + below, x, 0] - points[y + above, x, 0]
            ay = points[y + below, x, 1] - points[y + above, x, 1]
            az = points[y + below, x, 2] - points[y + above, x, 2]
            bx = points[y, x + right, 0] - points[y, x + left, 0]
            by = points[y, x + right, 1] - points[y, x + left, 1]
            bz = points[y, x + right, 2] - points[y, x + left, 2]
            nx, ny, nz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
            length = np.sqrt(nx * nx + ny * ny + nz * nz)
            if length > 0:
                normals[y, x, 0] = nx / length
                normals[y, x, 1] = ny / length
                normals[y, x, 2] = nz / length
    return normals


def estimate_up(normals: np.ndarray) -> np.ndarray:
    """The direction that most normals are either parallel or perpendicular to."""
    up = usual_up()
    for degrees in (45, 45, 30, 30, 15, 15):
        disagreement = _disagreement(normals.reshape(-1, 3), up, np.radians(degrees))
        refined = np.linalg.eigh(disagreement - 1e-3 * np.outer(up, up))[1][:, 0]
        up = refined * np.copysign(1, refined @ up)
    return up


@kernel
def _disagreement(normals: np.ndarray, up: np.ndarray, tolerance: float) -> np.ndarray:
    """Mean scatter of wall normals minus that of level ones, over every fifth normal."""
    xx = xy = xz = yy = yz = zz = 0.0
    level, upright, count = np.cos(tolerance), np.sin(tolerance), 1.0
    for i in range(0, len(normals), 5):
        x, y, z = normals[i, 0], normals[i, 1], normals[i, 2]
        if not np.isnan(x):
            cosine = abs(x * up[0] + y * up[1] + z * up[2])
            sign = 1.0 * (cosine < upright) - 1.0 * (cosine > level)
            count += abs(sign)
            xx, xy, xz = xx + sign * x * x, xy + sign * x * y, xz + sign * x * z
            yy, yz, zz = yy + sign * y * y, yz + sign * y * z, zz + sign * z * z
    return np.array(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))) / count
