"""Labels for classes that are given by name, and a sheet of what was taken for each."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.geometry.segments import extents, hidden_outline
from ctx_perception.training.data.annotations import Annotations
from ctx_perception.training.data.labelled import UNKNOWN, LabelledFrame, Segment
from ctx_perception.training.labelling import (
    Annotation,
    coco_entries,
    coco_file,
    confirmed,
    outlined,
    select,
)

# Scores of OWL-ViT: the least of a class's best box, and the range of the least that is taken.
_PRESENT, _SURE = 0.1, (0.08, 0.3)
_OF_THE_BEST = 0.55  # of a class's best scores: what is taken. Down to half of that is ignored.
_TILE, _ACROSS, _ROWS = 128, 10, 2  # the sheet's pixels and tiles for each class

Finder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Outliner = Callable[[np.ndarray, list[np.ndarray]], list[np.ndarray]]


def find_by_name(
    frames: Sequence[Frame], classes: list[str], finder: Finder
) -> list[list[Annotation]]:
    """Each frame's boxes. How sure one must be goes by how sure the best of its class are.

    `finder` scores `classes` first, and then any rivals: the classes that are known already.
    """
    found = []
    for frame in tqdm(frames, 'finding', unit='frame', mininterval=5):
        boxes, table = finder(frame.rgb)
        found.append(select(boxes, _discounted(table, len(classes)), classes, _SURE[0] / 2))
    sure = {}
    for name in classes:
        scores = sorted((a.score for own in found for a in own if a.label == name), reverse=True)
        if not scores or scores[0] < _PRESENT:
            raise InputError(
                f'the teacher found no {name!r} in {len(frames)} frames: check that the recording '
                'shows one clearly, try another word for it, or give --labels'
            )
        sure[name] = float(np.clip(_OF_THE_BEST * np.mean(scores[:3]), *_SURE))
    return [confirmed([a for a in own if a.score > sure[a.label] / 2], sure) for own in found]


def _discounted(scores: np.ndarray, classes: int) -> np.ndarray:
    """The first columns, lowered where a later one is higher: a bed is a little like a towel."""
    own, rivals = np.hsplit(scores, [classes])
    return np.asarray(own * np.minimum(own / rivals.max(1, keepdims=True, initial=1e-6), 1))


def outline(
    frames: Sequence[Frame], found: list[list[Annotation]], classes: list[str], outliner: Outliner
) -> dict[str, Any]:
    """The boxes with masks, as a COCO file's contents."""
    images = {}
    for frame, own in zip(
        tqdm(frames, 'outlining', unit='frame', mininterval=5), found, strict=True
    ):
        objects = [a for a in own if not a.crowd]
        masks = outliner(frame.rgb, [a.box for a in objects]) if objects else []
        own = [a for a in own if a.crowd] + list(map(outlined, objects, masks))
        images[f'{frame.name}.jpg'] = frame.camera.size, coco_entries(own, classes)
    return coco_file(images, classes)


def annotated(frame: Frame, annotations: Annotations, classes: list[str]) -> LabelledFrame:
    """The frame with its objects of `classes`, the later ones over the earlier."""
    ids, labels = np.zeros(frame.depth.shape, np.uint16), []
    for name, crowd, mask in annotations.objects(frame):
        if name in classes:
            labels.append(UNKNOWN if crowd else name)
            ids[mask & (ids == 0) if crowd else mask] = len(labels)
    hidden = hidden_outline(ids, frame.depth, len(labels) + 1)[1:]
    segments = [
        Segment(label, thing=label != UNKNOWN, clear=bool(share < 0.12))
        for label, share in zip(labels, hidden, strict=True)
    ]
    return LabelledFrame(frame, ids, [Segment(), *segments])


def sheet(frames: Sequence[LabelledFrame], classes: list[str]) -> np.ndarray:
    """For each class, its name and count over a spread of its objects, with their frames' names."""
    bands = []
    for name in classes:
        objects = [(f, n) for f in frames for n, s in enumerate(f.segments) if s.label == name]
        band = np.zeros((_ROWS * _TILE + 32, _ACROSS * _TILE, 3), np.uint8)
        cv2.putText(band, f'{name}: {len(objects)}', (6, 23), 0, 0.7, (255, 255, 255), 2)
        count = min(len(objects), _ROWS * _ACROSS)
        for place, index in enumerate(np.linspace(0, len(objects) - 1, count).astype(int)):
            top, left = np.multiply(divmod(place, _ACROSS), _TILE) + (32, 0)
            band[top : top + _TILE, left : left + _TILE] = _tile(*objects[index])
        bands.append(band)
    return np.vstack(bands)


def _tile(labelled: LabelledFrame, number: int) -> np.ndarray:
    low, high = extents(labelled.ids, len(labelled.segments))[number, :4].reshape(2, 2)
    scale = _TILE / max(1.3 * max(high - low), 48)
    view = np.column_stack([scale * np.eye(2), _TILE / 2 - scale * (low + high) / 2])
    tile, mask = (
        cv2.warpAffine(layer, view, (_TILE, _TILE))
        for layer in (labelled.frame.rgb, np.uint8(labelled.ids == number))
    )
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    tile[-16:] //= 4
    cv2.putText(tile, labelled.frame.name[-14:], (3, _TILE - 4), 0, 0.4, (255, 255, 255))
    return cv2.drawContours(tile, contours, -1, (0, 255, 0))
