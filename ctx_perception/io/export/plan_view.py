"""The world from above, as SVG: what the camera saw, its path, the glass and the objects."""

import base64
import html
import itertools
from collections.abc import Iterator

import cv2
import numpy as np

from ctx_perception.io.export import drawing
from ctx_perception.results import Result, WorldObject

_WIDTH, _HEIGHT = 1000, 620  # of the drawing
_RANGE = 6.0  # metres, beyond which depth is too coarse to draw
_MOST_POINTS, _MOST_POSES = 200_000, 4000
_GRID_STEPS = [base * 10.0**power for power in range(-1, 9) for base in (1, 2, 5)]  # metres
_STYLE = """
.map{font-family:system-ui,sans-serif}.map image{opacity:.5}
.grid{stroke:#0002}.tick{font-size:12px;fill:#555}.path{fill:none;stroke:#000;stroke-width:2}
.start,.end{stroke:#000;stroke-width:2}.start{fill:#fff}
.thing,.glass{fill:currentColor;fill-opacity:.3;stroke:currentColor;stroke-width:2;
stroke-linejoin:round}.glass{stroke:#0072b2;stroke-width:5;fill-opacity:.8}
.name{font-size:13px;text-anchor:middle;stroke:#fff;stroke-width:3;paint-order:stroke}
"""


def css_colour(label: str, glass: str | None) -> str:
    """The colour that a thing has in every picture."""
    return '#{:02x}{:02x}{:02x}'.format(
        *drawing.GLASS_COLOUR if glass else drawing.colour_of(label)
    )


def _coordinates(points: np.ndarray) -> str:
    return ' '.join(f'{x:.1f},{y:.1f}' for x, y in points)


class PlanView:
    """Gathers a recording's points and poses in bounded memory."""

    def __init__(self) -> None:
        self.frame, self._cell = '', 0.005
        self._points: list[np.ndarray] = []  # rows of x, y, z, red, green, blue
        self._path: list[np.ndarray] = []

    def add(self, result: Result) -> None:
        """Take in a frame whose world knows the camera's pose."""
        frame, world = result.frame, result.world
        if world is None or world.pose is None:
            return
        if world.frame != self.frame:
            self.frame, self._points, self._path = world.frame, [], []
        self._path = self._path[:: 1 + len(self._path) // _MOST_POSES] + [world.pose[:2, 3]]
        # Another pixel of each block in every frame, so that a still camera fills its picture in.
        step = max(frame.camera.width // 64, 1)
        some = np.s_[7 * len(self._path) // step % step :: step, 7 * len(self._path) % step :: step]
        depth = (result.inpainted or frame).depth[some]
        z = depth[near := depth < _RANGE, None]
        points = np.hstack([frame.camera.rays[some][near] * z, z]) @ world.pose[:3, :3].T
        rows = np.hstack([points + world.pose[:3, 3], frame.rgb[some][near]])
        self._points.append(rows[points[:, 2] < 0.3])  # a ceiling would hide the rest
        if sum(map(len, self._points)) > 2 * _MOST_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keep the newest point of each cell, in cells that grow with the area."""
        rows = np.vstack(self._points)[::-1]
        while True:
            cells = np.floor(rows[:, :2] / self._cell) @ (1, 1j)
            rows = rows[np.sort(np.unique(cells, return_index=True)[1])]
            if len(rows) <= _MOST_POINTS:
                break
            self._cell *= 1.5
        self._points = [rows[::-1]]

    def svg(self, things: list[WorldObject]) -> str:
        """The map, whose objects link to `#object-ID`; empty if no frame had a pose."""
        if not self._path:
            return ''
        rows, path = np.vstack(self._points), np.array(self._path)
        shown = [path, *(thing.box_3d.corners[:, :2] for thing in things)]
        shown += [np.percentile(rows[:, :2], (3, 97), axis=0)] if len(rows) else []
        low, high = np.vstack(shown).min(0), np.vstack(shown).max(0)
        scale = 0.86 * float(min((_WIDTH, _HEIGHT) / np.maximum(high - low, 0.5)))

        def place(points: np.ndarray) -> np.ndarray:
            return (points[..., :2] - (low + high) / 2) * (scale, -scale) + (
                _WIDTH / 2,
                _HEIGHT / 2,
            )

        start, end = place(path[0]), place(path[-1])
        parts = [
            _backdrop(place(rows), rows),
            *_grid(place(np.zeros(2)), scale),
            f'<polyline class="path" points="{_coordinates(place(path))}"/>',
            f'<circle class="start" cx="{start[0]:.1f}" cy="{start[1]:.1f}" r="5"/>',
            f'<circle class="end" cx="{end[0]:.1f}" cy="{end[1]:.1f}" r="5"/>',
            *_footprints(things, [place(thing.box_3d.corners) for thing in things]),
        ]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="map" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            f'aria-label="Map from above"><style>{_STYLE}</style>'
            f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
        )


def _backdrop(places: np.ndarray, rows: np.ndarray) -> str:
    """The points as a picture, with the highest on top."""
    picture = np.zeros((_HEIGHT // 4, _WIDTH // 4, 4), np.uint8)
    order = np.argsort(rows[:, 2])
    x, y = np.floor(places[order] / 4).astype(int).T
    inside = (x >= 0) & (x < picture.shape[1]) & (y >= 0) & (y < picture.shape[0])
    picture[y[inside], x[inside]] = np.insert(rows[order][inside, :2:-1], 3, 255, axis=1)
    coded = base64.b64encode(cv2.imencode('.png', picture)[1]).decode()
    return f'<image width="{_WIDTH}" height="{_HEIGHT}" href="data:image/png;base64,{coded}"/>'


def _grid(origin: np.ndarray, scale: float) -> Iterator[str]:
    step = next((step for step in _GRID_STEPS if step * scale > 80), 1e15)
    for axis, length in enumerate((_WIDTH, _HEIGHT)):
        for index in itertools.count(int((40 - origin[axis]) // (step * scale)) + 1):
            if (at := origin[axis] + index * step * scale) > length - 40:
                break
            if axis:
                yield f'<path class="grid" d="M0 {at:.1f}H{_WIDTH}"/>'
                yield f'<text class="tick" x="4" y="{at - 4:.1f}">y {-index * step:g}</text>'
            else:
                yield f'<path class="grid" d="M{at:.1f} 0V{_HEIGHT}"/>'
                yield f'<text class="tick" x="{at + 4:.1f}" y="14">x {index * step:g}</text>'


def _footprints(things: list[WorldObject], corners: list[np.ndarray]) -> Iterator[str]:
    """Each thing's outline, the smallest on top; then its name, where no other name is."""
    hulls = [cv2.convexHull(points.astype(np.float32))[:, 0] for points in corners]
    names = []
    taken: list[tuple[float, float, int]] = []
    for thing, hull in sorted(
        zip(things, hulls, strict=True), key=lambda pair: -cv2.contourArea(pair[1])
    ):
        name, colour = (
            html.escape(f'{thing.label} {thing.id}'),
            css_colour(thing.label, thing.glass),
        )
        link, kind = (
            f'<a href="#object-{thing.id}"><title>{name}</title>',
            'glass' if thing.glass else 'thing',
        )
        yield f'{link}<polygon class="{kind}" color="{colour}" points="{_coordinates(hull)}"/></a>'
        names.append((not thing.glass, hull[:, 0].mean(), hull[:, 1].min() - 6, link, name))
    for _, x, y, link, name in sorted(names):
        if all(abs(x - u) > 4 * len(name) + reach or abs(y - v) > 15 for u, v, reach in taken):
            taken.append((x, y, 4 * len(name)))
            yield f'{link}<text class="name" x="{x:.1f}" y="{y:.1f}">{name}</text></a>'
