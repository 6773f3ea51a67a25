"""Random walls with doors, windows and things hung on them, as lists of boxes.

A wall's frame has x along it, y up from the floor and z toward the camera, in metres.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from ctx_perception.training.simulation.numerics import log_uniform

LAYOUTS = {
    'entrance': 5.0, 'frameless': 2.5, 'door': 4.0, 'window': 3.0, 'cabinet': 1.0, 'mirror': 1.5,
    'picture': 1.5,
}  # fmt: skip
_FAR = 30.0  # metres to the ends of walls and floors

_Spans = tuple[tuple[Any, Any], tuple[Any, Any], tuple[Any, Any]]  # across, up and in depth


class Surface(IntEnum):
    """What a box is made of. From `PICTURE` on, a picture is stretched over each box."""

    WALL = 0
    FLOOR = 1
    FAR_FLOOR = 2
    CEILING = 3
    FRAME = 4
    LEAF = 5
    METAL = 6
    PICTURE = 7
    SCREEN = 8
    NOTICE = 9
    MIRROR = 10
    GLASS = 11


Span = tuple[float, float]


@dataclass
class Wall:
    """A wall under construction.

    Attributes:
        boxes: rows of a hinge's x, z and angle, the low and high corners about it, and a surface.
        fittings: boxes that are fixed to glass and count as glass, such as handles and notices.
        opening: the extent along and up the wall of the hole in it, if any.
        doorway: the extent along the wall of the last door, or of its gap if it is open.
    """

    rng: np.random.Generator
    boxes: list[tuple[float, ...]] = field(default_factory=list)
    fittings: list[tuple[float, ...]] = field(default_factory=list)
    opening: tuple[Span, Span] = ((0, 0), (0, 0))
    doorway: Span = (0, 0)
    hinge: tuple[float, float, float] = (0, 0, 0)

    def add(self, surface: Surface, x: Span, y: Span, z: Span, *, fitting: bool = False) -> None:
        """Add a box, placed about the current hinge."""
        low, high = np.sort([x, y, z]).T
        (self.fittings if fitting else self.boxes).append((*self.hinge, *low, *high, surface))

    def border(
        self, surface: Surface, x: Span, y: Span, z: Span, width: float, foot: float
    ) -> None:
        """Two uprights and a top of `width`, and a bottom rail `foot` high, inside `x` and `y`."""
        self.add(surface, (x[0], x[0] + width), y, z)
        self.add(surface, (x[1] - width, x[1]), y, z)
        self.add(surface, x, (y[1] - width, y[1]), z)
        if foot:
            self.add(surface, x, (y[0], y[0] + foot), z)

    def chance(self, probability: float) -> bool:
        """True with that probability."""
        return bool(self.rng.random() < probability)


def _notices(wall: Wall, x: Span, y: Span, z: float) -> None:
    u = wall.rng.uniform
    for _ in range(wall.rng.choice([0, 1, 2, 3], p=[0.55, 0.25, 0.12, 0.08])):
        width, height = u(0.08, 0.3), u(0.08, 0.35)
        if x[1] - x[0] > 1.5 * width and y[1] - y[0] > 2 * height:
            left, low = u(x[0], x[1] - width), np.clip(u(0.9, 1.7), y[0], y[1] - height)
            spans = (left, left + width), (low, low + height), (z, z + 0.004)
            wall.add(Surface.NOTICE, *spans, fitting=True)


@dataclass(frozen=True)
class _Style:
    """The sizes that all the doors and fixed lights of one wall share."""

    stile: float
    foot: float
    rails: tuple[float, ...]  # heights
    thickness: float
    handle: str

    @classmethod
    def random(cls, rng: np.random.Generator, *, frameless: bool) -> '_Style':
        if frameless:
            return cls(rng.uniform(0.002, 0.012), rng.uniform(0.005, 0.1), (), 0.015, 'pull')
        rails = [
            (),
            (rng.uniform(0.8, 1.15),),
            tuple(np.linspace(0, 2.1, rng.integers(4, 7))[1:-1]),
        ]
        return cls(
            log_uniform(rng, 0.035, 0.2),
            log_uniform(rng, 0.08, 0.4),
            rails[rng.choice(3, p=[0.42, 0.5, 0.08])],
            rng.uniform(0.04, 0.07),
            str(rng.choice(['pull', 'bar', 'lever'])),
        )


def _glazed(wall: Wall, style: _Style, x: Span, y: Span, surface: Surface) -> None:
    z = -style.thickness / 2, style.thickness / 2
    wall.border(surface, x, y, z, min(style.stile, (x[1] - x[0]) / 4), min(style.foot, y[1] / 4))
    rail = style.stile * (0.8 if len(style.rails) == 1 else 0.15)
    for height in style.rails:
        wall.add(surface, x, (height - rail, height + rail), z)
    wall.add(Surface.GLASS, x, y, (-0.002, 0.002))
    _notices(wall, x, y, 0.003)


def _solid_leaf(wall: Wall, width: float, height: float, *, light: bool) -> None:
    """A plain or panelled leaf, perhaps with a `light` of glass in it."""
    u, z = wall.rng.uniform, (-0.02, 0.02)
    if not light:
        wall.add(Surface.LEAF, (0, width), (0.01, height), z)
        for y in ((0.2, 0.9), (1.05, height - 0.15)) * wall.chance(0.4):
            wall.border(Surface.LEAF, (0.12, width - 0.12), y, (-0.03, 0.03), 0.025, 0.025)
        return
    left, right = u(0.1, 0.5) * width, u(0.72, 0.88) * width
    low, high = u(0.25, 1.3), height - u(0.12, 0.35)
    for x, y in (
        ((0, left), (0.01, height)),
        ((right, width), (0.01, height)),
        ((left, right), (0.01, low)),
        ((left, right), (high, height)),
    ):
        wall.add(Surface.LEAF, x, y, z)
    wall.add(Surface.GLASS, (left, right), (low, high), (-0.002, 0.002))


def _handle(wall: Wall, style: _Style, width: float) -> None:
    reach = log_uniform(wall.rng, 0.12, 0.7)
    x, y = {
        'pull': ((width - 0.11, width - 0.08), (1.05 - reach, 1.05 + reach)),
        'bar': ((0.05, width - 0.05), (0.97, 1.03)),
        'lever': ((width - 0.18, width - 0.05), (1.0, 1.03)),
    }[style.handle]
    for side in (-1, 1):
        wall.add(Surface.METAL, x, y, (0.05 * side, 0.075 * side), fitting=style.stile < 0.02)


def _door(wall: Wall, style: _Style, x: Span, height: float, leaf: str, *, ajar: bool) -> None:
    """One or two leaves that are `glazed`, `solid`, solid with a `light`, or `absent`."""
    rng, double = wall.rng, x[1] - x[0] > 1.3
    width, inward = (x[1] - x[0]) / (1 + double) - 0.004, rng.choice([-1, 1])
    ends, wall.doorway = rng.permutation(2)[: 1 + double], x
    for order, end in enumerate(ends):
        swung = ajar and (order == 0 or wall.chance(0.5))
        angle = inward * rng.uniform(0.9, 1.9) * swung
        if swung and order == 0:
            covered = max(width * np.cos(angle), 0) * (leaf != 'absent')
            near, far = (x[end] + (1 - 2 * end) * along for along in (covered, width))
            wall.doorway = min(near, far), max(near, far)
        wall.hinge = x[end], -0.04, np.pi - angle if end else angle
        if leaf == 'glazed':
            _glazed(wall, style, (0, width), (0.01, height), Surface.LEAF)
        elif leaf != 'absent':
            _solid_leaf(wall, width, height, light=leaf == 'light')
        if leaf != 'absent':
            _handle(wall, style, width)
    wall.hinge = 0, 0, 0


def _bays(wall: Wall, layout: str, door: str | None) -> None:
    """A door at x = 0, between further doors and fixed lights, perhaps under a transom."""
    rng, u, frameless = wall.rng, wall.rng.uniform, layout == 'frameless'
    style, height = _Style.random(rng, frameless=frameless), u(2.0, 2.3)
    post = u(0.003, 0.03) if frameless else log_uniform(rng, 0.03, 0.16)
    top = height + post + u(0.3, 1.0) * wall.chance(0.1 if layout == 'door' else 0.55)
    leaf = 'glazed'
    if layout == 'door' and door != 'closed':
        leaf = str(rng.choice(['glazed', 'solid', 'light', 'absent'], p=[0.15, 0.4, 0.27, 0.18]))
    half = u(0.4, 0.52) * (1 + wall.chance(0.4))
    ajar = door == 'open' if door else leaf == 'absent' or wall.chance(0.5)
    bays, edges = [((-half, half), True)], [-half - post, half + post]
    further = int(wall.chance(0.35)) if layout == 'door' else rng.integers(0, 7)
    for side in rng.integers(0, 2, further):
        is_door = layout != 'door' and wall.chance(0.3)
        width = u(0.8, 1.0) if is_door else u(0.15, 0.5) if layout == 'door' else u(0.35, 1.5)
        start, sign = edges[side], 2 * side - 1
        bays.insert(0, (tuple(sorted((start, start + sign * width))), is_door))
        edges[side] += sign * (width + post)
    depth, sill = (-u(0.06, 0.16), u(0.005, 0.03)), u(0.3, 1.0) * wall.chance(0.25)
    for x, is_door in bays:
        outer = x[0] - post, x[1] + post
        wall.border(Surface.FRAME, outer, (0, height + post), depth, post, 0)
        if is_door:
            _door(wall, style, x, height, leaf, ajar=ajar if x[1] == half else wall.chance(0.25))
            if wall.chance(0.4):
                wall.add(Surface.METAL, x, (0, 0.008), depth)
        else:
            wall.add(Surface.WALL if wall.chance(0.5) else Surface.FRAME, x, (0, sill), depth)
            _glazed(wall, style, x, (sill, height), Surface.FRAME)
        if top > height + post:
            wall.border(Surface.FRAME, outer, (height, top), depth, post, post)
            wall.add(Surface.GLASS, x, (height, top), (-0.042, -0.038))
    wall.opening = (edges[0], edges[1]), (0, top)


def _window(wall: Wall, *, cabinet: bool) -> None:
    rng, u = wall.rng, wall.rng.uniform
    half, low = log_uniform(rng, 0.3, 1.0 if cabinet else 1.6), u(0.2, 1.15)
    x, y = (-half, half), (low, u(max(low + 0.7, 1.7), 2.6))
    bar, back = log_uniform(rng, 0.008, 0.12), -0.02 if cabinet else -u(0.01, 0.15)
    columns, rows = rng.integers(1, 2 + int(2 * half)), rng.choice([1, 2, 3], p=[0.7, 0.22, 0.08])
    across, up = np.linspace(*x, columns + 1), np.linspace(*y, rows + 1)
    for i, j in np.ndindex(columns, rows):
        spans: _Spans = (across[i], across[i + 1]), (up[j], up[j + 1]), (back - 0.03, back + 0.03)
        wall.border(Surface.FRAME, *spans, bar / rows, bar / rows)
    wall.add(Surface.GLASS, x, y, (back - 0.002, back + 0.002))
    _notices(wall, x, y, back + 0.003)
    if cabinet:
        wall.border(Surface.FRAME, x, y, (-0.45, back), 0.01, 0.01)
        wall.add(Surface.FRAME if wall.chance(0.6) else Surface.PICTURE, x, y, (-0.47, -0.45))
        for level in np.arange(low, y[1] - 0.3, u(0.3, 0.5)):
            wall.add(Surface.METAL, x, (level, level + 0.012), (-0.45, -0.08))
            for left in u(-half, half - 0.2, rng.integers(1, 6)):
                goods: _Spans = (
                    (left, left + u(0.05, 0.2)),
                    (level, level + u(0.08, 0.28)),
                    (-0.3, -0.2),
                )
                wall.add(Surface(int(rng.choice([5, 7, 8, 9]))), *goods)
    elif wall.chance(0.5):
        wall.add(
            Surface.FRAME, (-half - 0.05, half + 0.05), (low - 0.04, low), (back, u(0.02, 0.25))
        )
    wall.opening = x, y


def _hanging(wall: Wall, surface: Surface, centre: float) -> None:
    """A mirror, picture, screen or notice board."""
    u = wall.rng.uniform
    half, low = u(0.2, 0.8), u(0.3 if surface is Surface.MIRROR else 0.8, 1.3)
    height = 1.15 * half if surface is Surface.SCREEN else u(0.5, 1.4)
    x, y = (centre - half, centre + half), (low, low + height)
    wall.add(surface, x, y, (0, 0.02))
    bar = log_uniform(wall.rng, 0.004, 0.08)
    wall.border(Surface.LEAF, x, y, (0, 0.03), bar, bar)


def random_wall(rng: np.random.Generator, layout: str, door: str | None = None) -> Wall:
    """One of `LAYOUTS`, centred on x = 0. `door` makes the middle door `open` or `closed`."""
    wall, flat = Wall(rng), [Surface.PICTURE, Surface.SCREEN, Surface.NOTICE]
    if layout in ('window', 'cabinet'):
        _window(wall, cabinet=layout == 'cabinet')
    elif layout in ('mirror', 'picture'):
        _hanging(wall, Surface.MIRROR if layout == 'mirror' else Surface(int(rng.choice(flat))), 0)
    else:
        _bays(wall, layout, door)
    for edge, side in zip(wall.opening[0], (-1, 1), strict=True):
        if wall.chance(0.3):
            clear = rng.uniform(0.9, 1.5) + 0.8 * (not edge)
            _hanging(wall, Surface(int(rng.choice(flat))), edge + side * clear)
    return wall


def build_masonry(wall: Wall, camera_x: float, *, room: bool) -> None:
    """Add the wall around the opening and, for a whole `room`, floors, ceiling and side walls."""
    (left, right), (low, high) = wall.opening
    u, everywhere = wall.rng.uniform, (-_FAR, _FAR)
    z, ceiling = (-u(0.08, 0.3), 0.0), max(high, 2.3) + u(0.02, 0.9)
    skirting = u(0.05, 0.15) * wall.chance(0.5)
    for x in ((-_FAR, left), (right, _FAR)):
        wall.add(Surface.WALL, x, (-1, _FAR), z)
        wall.add(Surface.LEAF, x, (0, skirting), (0, 0.012))
    wall.add(Surface.WALL, (left, right), (high, _FAR), z)
    if low > 0:
        wall.add(Surface.WALL, (left, right), (-1, low), z)
    if not room:
        return
    wall.add(Surface.FLOOR, everywhere, (-1, 0), (-0.05, _FAR))
    wall.add(Surface.CEILING, everywhere, (ceiling, _FAR), (0, _FAR))
    if low == 0:
        beyond = Surface.FLOOR if wall.chance(0.5) else Surface.FAR_FLOOR
        wall.add(beyond, everywhere, (-1, 0), (-log_uniform(wall.rng, 0.5, 9), -0.05))
    for edge, side in ((min(left, camera_x - 0.3), -1), (max(right, camera_x + 0.3), 1)):
        if wall.chance(0.3):
            start = edge + side * (log_uniform(wall.rng, 0.05, 1.5) + 0.9 * (left == right))
            wall.add(Surface.WALL, (start, start + side), (0, _FAR), (0, u(0.3, 6)))
