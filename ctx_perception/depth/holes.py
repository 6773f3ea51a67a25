"""Filling ordinary holes and projector shadows, along planes and colour edges.

Each missing pixel looks left, right, up and down for the nearest reading. Where two opposite
readings lie on one surface it takes their line, which in inverse depth is exact on a plane.
Otherwise it joins the one surface that is most like it, and so never floats between two.
"""

import numpy as np

from ctx_perception.compiled import kernel

_SLOPE_SPAN = 4  # pixels over which a surface's slope is measured
_STEP = 0.03  # of the depth: a larger jump is an edge


def fill_holes(depth: np.ndarray, rgb: np.ndarray, widest: float) -> np.ndarray:
    """A copy of `depth` with its NaN pixels filled.

    A hole is filled only where readings enclose it and its width in pixels times its depth is at
    most `widest`; a larger one may be open space. +inf is neither filled nor evidence.
    """
    filled = depth.copy()
    _fill(depth, rgb, float(widest), filled)
    return filled


@kernel
def _slope(depth: np.ndarray, y: int, x: int, dy: int, dx: int) -> float:
    """Change of inverse depth per pixel into a hole, from the readings at `dy`, `dx` behind it."""
    far_y, far_x = y + _SLOPE_SPAN * dy, x + _SLOPE_SPAN * dx
    if not (0 <= far_y < depth.shape[0] and 0 <= far_x < depth.shape[1]):
        return 0.0
    change = 1 / depth[y, x] - 1 / depth[far_y, far_x]
    return change / _SLOPE_SPAN if abs(change) * depth[y, x] < _STEP else 0.0


@kernel
def _unlike(rgb: np.ndarray, y: int, x: int, other_y: int, other_x: int) -> float:
    total = 0.0
    for channel in range(3):
        total += abs(float(rgb[y, x, channel]) - float(rgb[other_y, other_x, channel]))
    return total


@kernel
def _bridge(
    depth: np.ndarray, y: int, x: int, dy: int, dx: int, length: int
) -> tuple[float, float, bool]:
    """Inverse depths at `y`, `x` and `length` steps on, and whether they are of one surface."""
    end_y, end_x = y + length * dy, x + length * dx
    first, last = 1 / depth[y, x], 1 / depth[end_y, end_x]
    allowed = _STEP * min(first, last)
    if abs(last - first) < allowed:
        return first, last, True
    ahead = first + length * _slope(depth, y, x, -dy, -dx)
    back = last + length * _slope(depth, end_y, end_x, dy, dx)
    return (
        first,
        last,
        max(abs(ahead - last), abs(back - first)) < allowed + 0.5 * abs(last - first),
    )


@kernel
def _estimate(
    depth: np.ndarray,
    rgb: np.ndarray,
    y: int,
    x: int,
    reach: tuple[int, int, int, int],
    widest: float,
) -> float:
    """Depth at a pixel with readings `reach` away: left, right, up and down, 0 for none."""
    total = weights = 0.0
    enclosed, best, choice = False, np.inf, np.nan
    for dy, dx, before, after in ((0, 1, reach[0], reach[1]), (1, 0, reach[2], reach[3])):
        if before and after:
            length = before + after
            first, last, joined = _bridge(depth, y - before * dy, x - before * dx, dy, dx, length)
            narrow = length <= widest * max(first, last)
            enclosed |= narrow
            if joined and narrow:
                weight = (1 / before + 1 / after) ** 2
                total += weight * (first + (last - first) * before / length)
                weights += weight
    if weights:
        return weights / total
    for dy, dx, steps in ((0, -1, reach[0]), (0, 1, reach[1]), (-1, 0, reach[2]), (1, 0, reach[3])):
        if enclosed and steps:
            from_y, from_x = y + steps * dy, x + steps * dx
            z = depth[from_y, from_x]
            # Shadows fall on the farther surface.
            cost = _unlike(rgb, y, x, from_y, from_x) / 40 + np.log(steps / z)
            if cost < best:
                drift = min(steps, 2 * _SLOPE_SPAN) * _slope(depth, from_y, from_x, dy, dx)
                best, choice = cost, 1 / (1 / z + 0.5 * drift)
    return choice


@kernel
def _fill(depth: np.ndarray, rgb: np.ndarray, widest: float, filled: np.ndarray) -> None:
    rows, columns = depth.shape
    # For each column, the rows that end the vertical run of holes last seen in it.
    tops, bottoms = np.zeros(columns, np.int64), np.full(columns, -1)
    for y in range(rows):
        left = right = -1
        for x in range(columns):
            if not np.isnan(depth[y, x]):
                continue
            if x >= right:
                left, right = x - 1, x + 1
                while right < columns and np.isnan(depth[y, right]):
                    right += 1
            if y >= bottoms[x]:
                tops[x], bottoms[x] = y - 1, y + 1
                while bottoms[x] < rows and np.isnan(depth[bottoms[x], x]):
                    bottoms[x] += 1
            top, bottom = tops[x], bottoms[x]
            reach = (
                x - left if left >= 0 and depth[y, left] < np.inf else 0,
                right - x if right < columns and depth[y, right] < np.inf else 0,
                y - top if top >= 0 and depth[top, x] < np.inf else 0,
                bottom - y if bottom < rows and depth[bottom, x] < np.inf else 0,
            )
            if (reach[0] and reach[1]) or (reach[2] and reach[3]):
                filled[y, x] = _estimate(depth, rgb, y, x, reach, widest)
