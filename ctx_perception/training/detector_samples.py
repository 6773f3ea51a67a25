"""Random training examples for the voting network."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np

from ctx_perception.compiled import kernel
from ctx_perception.detection import features
from ctx_perception.frame import Frame, resize_colour, resize_nearest
from ctx_perception.network import input_size
from ctx_perception.simulation.cutouts import Cutout, extents
from ctx_perception.simulation.noise import log_uniform
from ctx_perception.simulation.sensor import Sensor
from ctx_perception.training.photometry import disturb
from ctx_perception.training.scenes import IGNORED, Scene, Segment, cutouts, paste

CROP = (448, 320)
CONTEXT_CLASSES = 48
_SMALL_AREA = 5000  # pixels; a smaller cutout is something that stands on a table
_TOPS = {'table', 'desk', 'counter', 'coffee table', 'night stand', 'dresser', 'kitchen island'}


class DetectorSamples:
    """Crops with pasted occluders and small objects, seen by a random sensor."""

    def __init__(self, scenes: list[Scene]) -> None:
        self._scenes = scenes
        self._occluders = [cutout for scene in scenes for cutout in cutouts(scene)]
        by_label: dict[int, list[tuple[Cutout, Segment]]] = {}
        for cutout, segment in self._occluders:
            if segment.label and cutout.mask.sum() < _SMALL_AREA:
                by_label.setdefault(segment.label, []).append((cutout, segment))
        self._small = list(by_label.values())
        names = Counter(s.context for scene in scenes for s in scene.segments if s.context)
        common = names.most_common(CONTEXT_CLASSES - 1)
        self._contexts = {name: index for index, (name, _) in enumerate(common, 1)} | {'': IGNORED}

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        original = self._scenes[rng.integers(len(self._scenes))]
        frame = replace(original.frame, rgb=original.frame.rgb.copy())
        scene = Scene(frame, original.ids.copy(), list(original.segments))
        boxes = extents(scene.ids, len(scene.segments))
        if self._small and rng.random() < 0.5:
            self._lay_table(scene, boxes, rng)
        if self._occluders and rng.random() < 0.4:
            self._occlude(scene, boxes, rng)
        size = input_size(frame.camera.size, features.INPUT_PIXELS)
        zoom = log_uniform(rng, 0.7, 1.35) if rng.random() < 0.8 else log_uniform(rng, 1.3, 2.4)
        view = _view(frame.camera.size, zoom * size[0] / frame.camera.width, rng)
        rgb = cv2.warpAffine(frame.rgb, view, CROP, borderValue=(114, 114, 114))
        ids, before = (
            cv2.warpAffine(labels, view, CROP, flags=cv2.INTER_NEAREST)
            for labels in (scene.ids, original.ids)
        )
        return {
            'rgb': disturb(rgb, rng),
            'geometry': _geometry(frame, size, view, zoom, rng),
            **self._targets(scene, ids, before, len(original.segments)),
        }

    def _lay_table(self, scene: Scene, boxes: np.ndarray, rng: np.random.Generator) -> None:
        tops = [
            i for i, s in enumerate(scene.segments) if s.context in _TOPS and boxes[i, 4] > 2000
        ]
        for _ in range(rng.integers(2, 8) if tops else 0):
            top = rng.choice(tops)
            x, y = rng.uniform(boxes[top, :2], boxes[top, 2:4] - 1).astype(int)
            distance = float(scene.frame.depth[y, x])
            if scene.ids[y, x] == top and np.isfinite(distance):
                kind = self._small[rng.integers(len(self._small))]
                cutout, segment = kind[rng.integers(len(kind))]
                scale = min(cutout.distance / distance, 2.5)
                scale *= rng.uniform(0.9, 1.4)
                centre = np.array([x, y - 0.45 * scale * len(cutout.mask)])
                paste(scene, cutout, segment, centre, scale, distance - 0.03)

    def _occlude(self, scene: Scene, boxes: np.ndarray, rng: np.random.Generator) -> None:
        clear = [
            number
            for number, segment in enumerate(scene.segments[: len(boxes)])
            if segment.label > 0 and segment.clear and boxes[number, 4] > 400
        ]
        for number in rng.permutation(clear)[:2]:
            low, high = boxes[number, :2], boxes[number, 2:4]
            left, top, right, bottom = boxes[number, :4].astype(int)
            window = np.s_[top:bottom:3, left:right:3]
            depths = scene.frame.depth[window][scene.ids[window] == number]
            depths = depths[np.isfinite(depths)]
            if depths.size:
                cutout, segment = self._occluders[rng.integers(len(self._occluders))]
                scale = np.sqrt(np.prod(high - low) / cutout.mask.size) * rng.uniform(0.7, 1.3)
                centre = low + (high - low) * rng.uniform((-0.1, 0.4), (1.1, 1.1))
                distance = np.quantile(depths, 0.1) * rng.uniform(0.6, 0.92)
                if scale > 2.5 or scale < 0.4:  # too far from its own size to pass as its class
                    segment = Segment(IGNORED) if segment.label else Segment()
                paste(scene, cutout, segment, centre, scale, distance)

    def _targets(
        self, scene: Scene, ids: np.ndarray, before: np.ndarray, originals: int
    ) -> dict[str, np.ndarray]:
        count = len(scene.segments)
        visible, whole = extents(ids, count), extents(before, count)
        whole[originals:] = visible[originals:]
        labels = np.array([s.label for s in scene.segments])
        labels[(labels > 0) & (visible[:, 4] < 30)] = IGNORED
        small = (labels > 0) & (visible[:, 4] < 600)
        cells = _cell_owners(ids, np.where(small, 2.5, 1.0))
        shares = np.bincount(cells.ravel(), minlength=count)
        clear = np.array([s.clear for s in scene.segments]) & (whole[:, 4] > 0)
        return {
            'label': labels[cells],
            'context': np.array([self._contexts.get(s.context, 0) for s in scene.segments])[cells],
            'visible': visible[cells, :4],
            'whole': whole[cells, :4],
            'fraction': np.minimum(visible[:, 4] / np.maximum(whole[:, 4], 1), 1)[cells],
            'clear': clear[cells],
            'weight': (1 / np.sqrt(np.maximum(shares, 2)))[cells].astype(np.float32),
        }


def _view(size: tuple[int, int], scale: float, rng: np.random.Generator) -> np.ndarray:
    """A random 2x3 map from the frame to the crop."""
    scales = scale * np.exp(rng.normal(0, 0.06, 2)) * (rng.choice([-1, 1]), 1)
    turn = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 3), 1)[:, :2]
    linear = turn * scales
    slack = np.abs(np.abs(scales) * size - CROP) / 2 + 8
    offset = np.array(CROP) / 2 - linear @ size / 2 + rng.uniform(-slack, slack)
    return np.column_stack([linear, offset])


def _geometry(
    frame: Frame, size: tuple[int, int], view: np.ndarray, zoom: float, rng: np.random.Generator
) -> np.ndarray:
    stride = features.GEOMETRY_STRIDE
    grid = CROP[0] // stride, CROP[1] // stride
    if rng.random() < 0.06:  # colour alone
        return np.zeros((features.GEOMETRY_CHANNELS, *grid[::-1]), np.float32)
    coarse = size[0] // stride, size[1] // stride
    depth, rgb = resize_nearest(frame.depth, coarse), resize_colour(frame.rgb, coarse)
    if rng.random() < 0.5:
        sensor, shrink = Sensor.random(rng), coarse[0] / 640
        sensor = replace(sensor, baseline=sensor.baseline * shrink, grain=1.5, wobble=0.3,
                         noise=sensor.noise / 3, edge_loss=0.7 * sensor.edge_loss)  # fmt: skip
        depth = sensor.measure(depth, rgb, rng)
        depth[depth > rng.uniform(3, 12)] = np.nan
    small = Frame(rgb, depth * np.float32(rng.uniform(0.9, 1.1)), frame.camera.resized(*coarse))
    channels = features.geometry_input(
        features.surface_for(small, size), frame.camera.resized(*size).fx
    )
    channels[features.PIXEL_SIZE] -= 2 * np.log(zoom) * channels[features.MEASURED]
    channels[features.SIDEWAYS] *= np.sign(view[0, 0])
    step = np.array(frame.camera.size) / coarse
    offset = (view[:, :2] @ (step - 1) / 2 + view[:, 2] - (stride - 1) / 2) / stride
    warp = np.column_stack([view[:, :2] * step / stride, offset])
    return np.stack([cv2.warpAffine(c, warp, grid, flags=cv2.INTER_NEAREST) for c in channels])


@kernel
def _cell_owners(ids: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """The segment with the most pixels, times its priority, in each voting cell."""
    stride = features.VOTE_STRIDE
    owners = np.zeros((ids.shape[0] // stride, ids.shape[1] // stride), np.int64)
    tally = np.zeros(len(priority))
    for row in range(owners.shape[0]):
        for column in range(owners.shape[1]):
            tally[:] = 0
            for y in range(row * stride, (row + 1) * stride):
                for x in range(column * stride, (column + 1) * stride):
                    tally[ids[y, x]] += priority[ids[y, x]]
            owners[row, column] = tally.argmax()
    return owners
