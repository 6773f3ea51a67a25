"""Filling ordinary holes and projector shadows, along planes and colour edges.

Each missing pixel looks along its row and column for the nearest readings. Where two opposite
ones lie on one surface it takes their line, which in inverse depth is exact on a plane. At an edge
it also looks along the diagonals, and joins the one surface that has the most support in nearness
and colour, so that it never floats between two.
"""

import numpy as np

from ctx_perception.compiled import kernel

_SLOPE_SPAN = 4  # pixels over which a surface's slope is measured
_DIAGONAL = 24  # pixels searched along a diagonal
_COLOUR = 60.0  # summed over the channels: a difference that leaves a reading 1/e of its weight
_JOINED = 10.0  # how much more a reading counts when its opposite is of the same surface
_AGREEMENT = 0.004  # of the depth, between a row's line and a column's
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
def _walk(depth: np.ndarray, y: int, x: int, dy: int, dx: int, limit: int) -> int:
    """Steps to the nearest reading in a direction; 0 if there is none within `limit`."""
    for steps in range(1, limit + 1):
        y, x = y + dy, x + dx
        if not (0 <= y < depth.shape[0] and 0 <= x < depth.shape[1]) or depth[y, x] == np.inf:
            break
        if not np.isnan(depth[y, x]):
            return steps
    return 0


@kernel
def _estimate(
    depth: np.ndarray,
    rgb: np.ndarray,
    y: int,
    x: int,
    reach: tuple[int, int, int, int],
    widest: float,
    guesses: np.ndarray,
) -> float:
    """Depth at a pixel with readings `reach` away: left, right, up and down, 0 for none."""
    enclosed, lines = False, 0
    for dy, dx, before, after in ((0, 1, reach[0], reach[1]), (1, 0, reach[2], reach[3])):
        if before and after:
            length = before + after
            first, last, joined = _bridge(depth, y - before * dy, x - before * dx, dy, dx, length)
            enclosed |= length <= widest * max(first, last)
            if joined:
                guesses[lines, 0] = first + (last - first) * before / length
                guesses[lines, 1] = (1 / before + 1 / after) ** 2
                lines += 1
    if not enclosed:
        return np.nan
    if lines == 2 and abs(guesses[0, 0] - guesses[1, 0]) < _AGREEMENT * guesses[0, 0]:
        return (guesses[0, 1] + guesses[1, 1]) / (
            guesses[0, 0] * guesses[0, 1] + guesses[1, 0] * guesses[1, 1]
        )
    count = _guess(depth, rgb, y, x, 0, 1, reach[0], reach[1], guesses, 0)
    count = _guess(depth, rgb, y, x, 1, 0, reach[2], reach[3], guesses, count)
    for dx in (-1, 1):
        before, after = _walk(depth, y, x, -1, -dx, _DIAGONAL), _walk(depth, y, x, 1, dx, _DIAGONAL)
        count = _guess(depth, rgb, y, x, 1, dx, before, after, guesses, count)
    return 1 / _consensus(guesses, count)


@kernel
def _guess(
    depth: np.ndarray,
    rgb: np.ndarray,
    y: int,
    x: int,
    dy: int,
    dx: int,
    before: int,
    after: int,
    guesses: np.ndarray,
    count: int,
) -> int:
    """Add the inverse depth and weight that each end of one line suggests; return the new count."""
    line, joined = 0.0, False
    if before and after:
        first, last, joined = _bridge(
            depth, y - before * dy, x - before * dx, dy, dx, before + after
        )
        line = first + (last - first) * before / (before + after)
    for steps, sign in ((before, -1), (after, 1)):
        if steps:
            from_y, from_x = y + sign * steps * dy, x + sign * steps * dx
            if not joined:
                slope = _slope(depth, from_y, from_x, sign * dy, sign * dx)
                line = 1 / depth[from_y, from_x] + 0.5 * min(steps, 2 * _SLOPE_SPAN) * slope
            likeness = np.exp(-_unlike(rgb, y, x, from_y, from_x) / _COLOUR)
            weight = likeness * (_JOINED if joined else 1.0) / (steps * steps * (dy * dy + dx * dx))
            # Shadows fall on the farther surface.
            guesses[count, 0], guesses[count, 1] = line, weight / max(line, 1e-3)
            count += line > 0
    return count


@kernel
def _consensus(guesses: np.ndarray, count: int) -> float:
    """The weighted mean of the heaviest set of guesses that agree."""
    best, choice = 0.0, np.nan
    for i in range(count):
        total = weights = 0.0
        for j in range(count):
            if abs(guesses[j, 0] - guesses[i, 0]) < _STEP * guesses[i, 0]:
                total += guesses[j, 0] * guesses[j, 1]
                weights += guesses[j, 1]
        if weights > best:
            best, choice = weights, total / weights
    return choice


@kernel
def _fill(depth: np.ndarray, rgb: np.ndarray, widest: float, filled: np.ndarray) -> None:
    rows, columns = depth.shape
    # For each column, the rows that end the vertical run of holes last seen in it.
    tops, bottoms = np.zeros(columns, np.int64), np.full(columns, -1)
    guesses = np.empty((8, 2))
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
                filled[y, x] = _estimate(depth, rgb, y, x, reach, widest, guesses)
