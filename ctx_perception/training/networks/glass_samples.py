"""Random training examples for the glassware networks, from labelled frame folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ctx_perception.frame import Frame, resize_colour, resize_nearest, to_metres, to_millimetres
from ctx_perception.geometry.prepared import PreparedFrame
from ctx_perception.geometry.segments import extents
from ctx_perception.glass import features
from ctx_perception.glass.naming import silhouette
from ctx_perception.io.decode.pictures import read_picture
from ctx_perception.io.files import read_json
from ctx_perception.training.data.labels import UNSCORED, labelled_glass
from ctx_perception.training.networks.photometry import disturb
from ctx_perception.training.simulation.canvas import FIRST_PANE
from ctx_perception.training.simulation.numerics import log_uniform, smooth_noise

CROP = (160, 192)
_CELLS = CROP[0] // features.STRIDE, CROP[1] // features.STRIDE
_IDS = 256
_IGNORED = _IDS - 1  # the id of pixels that are not scored

Sample = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Example:
    """A frame. `millimetres` and `elevation`, in pixels and 0 if unknown, are at half resolution.

    `ids` number its glass, and the opaque things that were drawn. They index the tables: `extents`
    (edges and area), `glass`, `labels` (-1 if unknown), `bases` in pixels, and `traits`.
    """

    rgb: np.ndarray
    ids: np.ndarray
    millimetres: np.ndarray
    elevation: np.ndarray
    rays: np.ndarray
    focal: float
    up: np.ndarray
    extents: np.ndarray
    glass: np.ndarray
    labels: np.ndarray
    bases: np.ndarray
    traits: np.ndarray


def _example(folder: Path, frame: Frame, mask: np.ndarray) -> _Example:
    half, focal = (frame.camera.width // 2, frame.camera.height // 2), frame.camera.fx

    def optional(layer: str) -> np.ndarray:
        file = folder / layer / f'{frame.name}.png'
        return read_picture(file) if file.exists() else np.zeros_like(mask)

    file = folder / 'objects' / f'{frame.name}.json'
    described: dict[str, Any] = (
        read_json(file) if file.exists() else {'up': PreparedFrame(frame).up}
    )
    ids = optional('objects') if file.exists() else _instances(mask, optional('instances'))
    ids = np.where((ids == 0) & (mask == UNSCORED), _IGNORED, ids.clip(0, _IGNORED)).astype('u1')
    elevation = np.float32(focal) * optional('elevation') / np.maximum(optional('true_depth'), 1)
    table = extents(ids.astype(np.uint16), _IDS).astype(np.float32)
    table[[0, _IGNORED], 4] = 0
    return _Example(
        frame.rgb,
        ids,
        to_millimetres(resize_nearest(frame.depth, half)),
        np.ceil(resize_nearest(elevation, half)).astype(np.uint16),
        frame.camera.rays,
        focal,
        np.array(described['up']),
        table,
        *_tables(table[:, 4] > 0, described.get('objects'), focal),
    )


def _instances(mask: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The given ids less the panes; without any, each connected piece of glass is one vessel."""
    if given.any():
        return given * (given < FIRST_PANE)
    return cv2.connectedComponents((mask == 255).view(np.uint8))[1]


def _tables(
    shown: np.ndarray, records: list[dict[str, Any]] | None, focal: float
) -> tuple[np.ndarray, ...]:
    glass, labels = shown & (records is None), np.full(_IDS, -1)
    bases, traits = np.zeros(_IDS, np.float32), np.zeros((_IDS, 3), np.float32)
    for number, record in enumerate(records or [], 1):
        if record['glass'] and shown[number]:
            glass[number], labels[number] = True, features.LABELS.index(record['label'])
            lowest = min(record['elevations']) - record['lying'] * max(record['radii'])
            bases[number] = max(lowest, 0) * focal / record['ends'][0][2]
            traits[number] = record['lying'], record['box'], record['open'][1]
    return glass, labels, bases, traits


@dataclass(frozen=True)
class _Cut:
    """A window of a frame at even pixels, which is mirrored if `side` is -1."""

    corner: np.ndarray
    extent: np.ndarray
    side: int

    def __call__(self, layer: np.ndarray, size: tuple[int, int], step: int = 1) -> np.ndarray:
        """The window of a layer with a cell for each `step` pixels. Only labels are not blended."""
        (left, top), (right, bottom) = self.corner // step, (self.corner + self.extent) // step
        part = layer[top:bottom, left:right]
        if layer.ndim == 3 and layer.dtype == np.uint8:
            part = resize_colour(np.ascontiguousarray(part), size)
        else:
            part = resize_nearest(part, size) if layer.ndim == 2 else cv2.resize(part, size)
        return cv2.flip(part, 1) if self.side < 0 else part


class GlassSamples:
    """Zoomed, mirrored and disturbed parts of frames."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._examples = [_example(f, *pair) for f in folders for pair in labelled_glass(f)]
        self._chances = np.array([0.2 + np.sqrt(e.glass.sum()) for e in self._examples])
        self._chances /= self._chances.sum()

    def __len__(self) -> int:
        return len(self._examples)

    def view(
        self, index: int, size: tuple[int, int], cells: tuple[int, int], rng: np.random.Generator
    ) -> Sample:
        """Most of a frame: `rgb` at `size`, and `glass` and `weight` on `cells`."""
        example = self._examples[index]
        whole = np.array(example.ids.shape[::-1])
        extent = min(whole / size) * (1 - 0.35 * rng.random() ** 3) * rng.uniform(0.92, 1, 2) * size
        extent = extent.astype(int)
        cut = _Cut(rng.integers(0, whole - extent + 1), extent, int(rng.choice([-1, 1])))
        ids = cut(example.ids, size)
        # Small vessels count for more than their pixels.
        weights = 1 + example.glass * np.minimum(60 / np.sqrt(example.extents[:, 4] + 1), 2)
        weights[_IGNORED] = 0
        return {
            'rgb': disturb(_wired(cut(example.rgb, size), example.glass[ids], rng), rng),
            'glass': _shrunk(example.glass[ids], cells),
            'weight': _shrunk(weights[ids], cells),
        }

    def silhouettes(self) -> Iterator[tuple[np.ndarray, int]]:
        """Each vessel of known class, rounded off as a network outlines it, and that class."""
        for example in self._examples:
            for number in np.flatnonzero((example.labels >= 0) & (example.extents[:, 4] > 300)):
                left, top, right, bottom = example.extents[number, :4].astype(int)
                own = np.pad(example.ids[top:bottom, left:right] == number, 4).astype(np.float32)
                rounded = cv2.GaussianBlur(own, (0, 0), 1.5) > 0.35
                x, y, width, height = cv2.boundingRect(rounded.view(np.uint8))
                pixels = rounded[y : y + height, x : x + width]
                yield silhouette(pixels, example.up), example.labels[number]

    def crop(self, rng: np.random.Generator) -> Sample:
        """A crop around a vessel, as the outline network takes it, with its targets."""
        example = self._examples[rng.choice(len(self), p=self._chances)]
        cut = _around_a_thing(example, rng)
        zoom, ids = CROP[0] / cut.extent[0], cut(example.ids, CROP)
        rgb, depth = cut(example.rgb, CROP), to_metres(cut(example.millimetres, _CELLS, 2))
        _lose_readings(depth, resize_nearest(rgb, _CELLS), rng)
        geometry = features.geometry_input(depth, CROP, example.focal * zoom)
        prompt, prompted = _prompt(resize_nearest(ids, _CELLS), example.glass, rng)
        up = (example.up + rng.normal(0, 0.03, 3)) * (rng.random() > 0.06)
        guide = features.guide_input(prompt, cut(example.rays, _CELLS), up)
        guide[1] *= cut.side
        wanted = ids * (example.glass | prompted)[ids]
        return _instance_targets(example, cut, wanted) | {
            'rgb': disturb(_veiled(rgb, rng) if rng.random() < 0.2 else rgb, rng),
            'geometry': np.vstack([geometry * (rng.random() > 0.2), guide]),
            'glass': _shrunk(wanted > 0, (CROP[0] // 2, CROP[1] // 2)),
            'scored': ids[::2, ::2] != _IGNORED,
            'clear': _shrunk(example.glass[ids], _CELLS),
            'elevation': cut(example.elevation, _CELLS, 2) * np.float32(zoom),
        }


def _shrunk(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _around_a_thing(example: _Example, rng: np.random.Generator) -> _Cut:
    whole, areas = np.array(example.ids.shape[::-1]), example.extents[:, 4]
    chances = (areas > 60) * (example.glass + 0.1)
    zoom, centre = 1.0, rng.uniform(0, whole)
    if chances.any():
        *edges, area = example.extents[rng.choice(_IDS, p=chances / chances.sum())]
        zoom = np.clip(log_uniform(rng, 30, 85) / np.sqrt(area), 0.5, 1.4) * rng.uniform(1, 1.2)
        centre = np.reshape(edges, (2, 2)).mean(0)
    extent = (np.divide(CROP, max(zoom, *(CROP / whole))) // 2).astype(int) * 2
    corner = np.clip(centre - extent * rng.uniform(0.3, 0.7, 2), 0, whole - extent)
    return _Cut((corner // 2).astype(int) * 2, extent, int(rng.choice([-1, 1])))


def _instance_targets(example: _Example, cut: _Cut, wanted: np.ndarray) -> Sample:
    """For each cell: `seam`, and its instance's `box`, `base`, `traits`, and a `weight`."""
    halves, zoom = wanted[::2, ::2].copy(), np.divide(CROP, cut.extent)
    seams = cv2.dilate(halves, np.ones((3, 3), 'u1')) != cv2.erode(halves, np.ones((2, 2), 'u1'))
    ids = resize_nearest(wanted, _CELLS)
    ids = np.where(ids, ids, halves[::2, ::2])  # so that thin things have some cells
    boxes = (example.extents[:, :4].reshape(-1, 2, 2) - cut.corner) * zoom
    if cut.side < 0:
        boxes[..., 0] = CROP[0] - boxes[:, ::-1, 0]
    boxes = boxes.clip(0, CROP).reshape(-1, 4).astype(np.float32)
    weights = 50 / np.sqrt(np.maximum(example.extents[:, 4] * zoom.prod(), 400))
    return {
        'seam': _shrunk(seams, _CELLS),
        'box': boxes[ids].transpose(2, 0, 1),
        'base': example.bases[ids] * np.float32(zoom[0]),
        'traits': example.traits[ids].transpose(2, 0, 1),
        'weight': (weights[ids] * (ids > 0)).astype(np.float32),
        'described': example.labels[ids] >= 0,
    }


def _prompt(
    ids: np.ndarray, glass: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A blurred, shifted and incomplete map such as the finder gives, and the ids that it marks.

    It marks some opaque things too. The network thus learns to outline whatever it is shown, and
    not only what looks like rendered glass.
    """
    marked = rng.random(_IDS) < 0.2 + 0.65 * glass
    marked[[0, _IGNORED]] = False
    strength = np.where(marked, rng.uniform(0.7, 1, _IDS), rng.uniform(0, 0.3, _IDS) * glass)
    soft = cv2.GaussianBlur(strength[ids].astype(np.float32), (0, 0), rng.uniform(0.6, 2.8))
    rows, columns = (
        places + 0.6 * smooth_noise(rng, ids.shape, 8) + np.float32(5 * rng.uniform(-1, 1) ** 5)
        for places in np.indices(ids.shape, np.float32)
    )
    soft = cv2.remap(soft, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    soft *= 1 + 0.15 * smooth_noise(rng, ids.shape, 5)
    soft += 0.6 * (smooth_noise(rng, ids.shape, rng.uniform(5, 14)) - 1.4).clip(0)
    logits = (soft - rng.uniform(0.25, 0.55)) * rng.uniform(8, 20)
    prompt = ((0.5 + 0.5 * np.tanh(logits / 2)) * (rng.random() > 0.04)).astype(np.float32)
    return prompt, marked & (np.bincount(ids.ravel(), prompt.ravel() - 0.4, _IDS) > 0)


def _wired(rgb: np.ndarray, glass: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Often with coils of cable beside the glass, whose thin loops look like rims."""
    size = np.array(rgb.shape[1::-1])
    drawn = cv2.resize(rgb, 2 * size)
    for _ in range(rng.choice(4, p=[0.6, 0.2, 0.1, 0.1])):
        centre, radius = rng.uniform(0, 2 * size), log_uniform(rng, 15, 110)
        for _ in range(rng.integers(1, 4)):
            turns = np.linspace(0, rng.uniform(3, 22), 200)[:, None]
            loops = np.sin(turns + rng.uniform(0, 7) + (0, rng.uniform(0.7, 2.4)))
            drift = np.sin(
                turns[..., None] * rng.uniform(0.1, 0.8, (2, 2)) + rng.uniform(0, 7, (2, 2))
            )
            path = centre + radius * (loops * rng.uniform(0.3, 1, 2) + 0.4 * drift.sum(2))
            colour = (rng.uniform(0, 255) * rng.random() + rng.normal(0, 25, 3)).clip(0, 255)
            for shade, shift, width in ((1, 0, rng.integers(1, 6)), (rng.uniform(1, 1.8), -1, 1)):
                points = [(path + shift).astype(np.int32)]
                cv2.polylines(drawn, points, False, (shade * colour).tolist(), width, cv2.LINE_AA)
    wires = cv2.resize(drawn, size, interpolation=cv2.INTER_AREA).astype(int)
    wires -= cv2.resize(cv2.resize(rgb, 2 * size), size, interpolation=cv2.INTER_AREA)
    return np.asarray((rgb + wires * ~glass[..., None]).clip(0, 255), np.uint8)


def _veiled(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flare and bloom, which wash a picture out as a pane does, but have no edge."""
    small = cv2.resize(rgb, None, fx=1 / 16, fy=1 / 16, interpolation=cv2.INTER_AREA)
    small = small / np.float32(255)
    bloom = rng.uniform(0, 0.8) * cv2.GaussianBlur(small**4, (0, 0), rng.uniform(0.7, 4))
    flare = 0.6 + 0.5 * smooth_noise(rng, small.shape, rng.uniform(5, 20))
    light = bloom + (flare.clip(0) * rng.uniform(0, 0.3))[..., None] * rng.uniform(0.8, 1.1, 3)
    veil = cv2.resize((255 * light.clip(0, 0.7)).astype(np.uint8), rgb.shape[1::-1])
    return cv2.add(rgb, cv2.multiply(veil, 255 - rgb, scale=1 / 255))


def _lose_readings(depth: np.ndarray, rgb: np.ndarray, rng: np.random.Generator) -> None:
    """Add holes that are not glass: glare, black things, and whatever is too near or too far."""
    if rng.random() < 0.3:
        blobs = smooth_noise(rng, depth.shape, log_uniform(rng, 3, 30))
        depth[blobs > rng.uniform(0.9, 2)] = np.nan
    if rng.random() < 0.3:
        dark = rgb.max(2) < rng.uniform(30, 80)
        depth[dark & (smooth_noise(rng, depth.shape, 3) > rng.uniform(-1, 0.7))] = np.nan
    if rng.random() < 0.15:
        limit = depth.flat[rng.integers(depth.size)]
        lost = depth > limit if rng.random() < 0.6 else depth < limit
        depth[lost & (lost.mean() < 0.4)] = np.nan
