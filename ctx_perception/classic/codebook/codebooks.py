"""Learning the words of each layer, and the entries that say what they vote for (3.2.2)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctx_perception.classic.codebook import patches
from ctx_perception.classic.codebook.model import ASPECTS, Codebooks, Entries
from ctx_perception.detection.view import View
from ctx_perception.detection.vote_maps import CONTEXT_REACH
from ctx_perception.detection.votes import LAYERS, NEAR, OBJECT, layer_of
from ctx_perception.errors import InputError
from ctx_perception.frame import resize_nearest
from ctx_perception.geometry.segments import extents
from ctx_perception.runtime.extras import from_extra
from ctx_perception.training.data.labelled import LabelledFrame

_OBJECT_WORDS, _CONTEXT_WORDS = 400, 800
_SHARING = 3  # classes' worth of words in the one codebook that all classes' objects share
_CLUSTERED_FRAMES = 250
_SMALLEST_CLUSTER = 20
_FOR_A_POSE = 60  # examples
_PLACES = 5  # across an object and its context
_KEPT = 0.75
FOLDS, _RUN = 8, 6  # frames come into a fold in runs, since neighbours show the same room
_NOWHERE = 1e6  # the offset of an entry that does not vote
_OBJECT_CELLS = 7.0  # across an object at the level that it is learned on


class Example(NamedTuple):
    """An object and the patches around it, on the level at which it has its usual size.

    Attributes:
        cells: each patch's index in that level.
        offsets: (patches, 4), as in `Entries`.
        places: (patches, 3) metres from the object's centre to each patch.
    """

    label: int
    level: int
    centre: np.ndarray
    cells: np.ndarray
    layers: np.ndarray
    offsets: np.ndarray
    places: np.ndarray

    def alone(self) -> 'Example':
        """Without its context."""
        own = self.layers == OBJECT
        return Example(*self[:3], *(values[own] for values in self[3:]))


def examples_in(labelled: LabelledFrame, classes: list[str], *, layered: bool) -> Iterator[Example]:
    """Unless `layered`, all context is one layer."""
    frame, boxes = labelled.frame, extents(labelled.ids, len(labelled.segments))
    for number, segment in enumerate(labelled.segments):
        if segment.label not in classes or boxes[number, 4] < 100:
            continue
        side = np.sqrt(np.prod(boxes[number, 2:4] - boxes[number, :2])) / patches.CELL
        level = int(np.clip(round(2 * np.log2(side / _OBJECT_CELLS)), 0, patches.LEVELS - 1))
        grid = patches.grid(frame.camera.size, level)
        low, high = boxes[number, :4].reshape(2, 2) * grid / frame.camera.size
        centres = np.indices(grid[::-1])[::-1].reshape(2, -1).T + 0.5
        reach = (0.5 + CONTEXT_REACH) * (high - low) + 1
        cells = np.flatnonzero((abs(centres - (low + high) / 2) < reach).all(1))
        own = resize_nearest(labelled.ids, grid).ravel()[cells] == number
        if own.any():
            depth = resize_nearest(frame.depth, grid).ravel()[cells]
            layers = layer_of(depth, own) if layered else np.where(own, OBJECT, NEAR)
            rays = frame.camera.resized(*grid).rays.reshape(-1, 2)[cells]
            points = (
                np.column_stack([rays, np.ones(len(rays))])
                * np.where(np.isinf(depth), np.nan, depth)[:, None]
            )
            measured = points[own & np.isfinite(depth)]
            places = points - (measured.mean(0) if len(measured) else np.nan)
            offsets = np.column_stack(
                [(low + high) / 2 - centres[cells], np.tile(high - low, (len(cells), 1))]
            )
            yield Example(
                classes.index(segment.label),
                level,
                (low + high) / 2,
                cells,
                layers,
                offsets,
                places,
            )


def _cluster(rows: np.ndarray, count: int) -> np.ndarray:
    means = from_extra('sklearn.cluster', 'learn').MiniBatchKMeans(
        min(count, max(len(rows) // _SMALLEST_CLUSTER, 1)),
        init='random',
        n_init=1,
        batch_size=4096,
        max_iter=12,
        random_state=0,
    )
    return np.asarray(means.fit(rows).cluster_centers_, np.float32)


def learn_codebooks(
    views: list[View], examples: list[list[Example]], classes: int, *, with_shapes: bool
) -> tuple[Codebooks, list[int]]:
    """The codebooks, and the layer of each of their slots. A layer without patches gets none."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation([i for i, found in enumerate(examples) if found])[:_CLUSTERED_FRAMES]
    if not len(chosen):
        raise InputError('the annotations hold no object of 100 pixels or more')
    levels = [level for i in chosen[:20] for level in patches.pyramid(views[i].rgb)]
    textons = [
        _cluster(
            np.vstack([v.responses[k].reshape(-1, v.responses[k].shape[-1])[::7] for v in levels]),
            count,
        )
        for k, count in enumerate(patches.TEXTONS)
    ]
    pools: dict[int, list[np.ndarray]] = {}
    forms = []
    for index in chosen:
        levels = list(patches.pyramid(views[index].rgb))
        shapes = list(patches.shapes(views[index].geometry()))
        forms += [shapes[example.level][example.cells[::2]] for example in examples[index]]
        for number in {example.level for example in examples[index]}:
            hog, texture = levels[number].hog(), levels[number].textons(textons)
            for example in (e for e in examples[index] if e.level == number):
                for layer in np.unique(example.layers).tolist():
                    rows = (texture if layer else hog)[example.cells[example.layers == layer]]
                    # Interest points: of an object's patches, those with the most gradient.
                    order = rng.permutation(len(rows)) if layer else np.argsort(-rows.sum(1))
                    pools.setdefault(layer, []).append(rows[order[:50]])
    sizes = {
        layer: _CONTEXT_WORDS if layer else _OBJECT_WORDS * min(classes, _SHARING)
        for layer in sorted(pools)
    }
    looks = [_cluster(np.vstack(pools[layer]), size) for layer, size in sizes.items()]
    words = _cluster(np.vstack(forms), _OBJECT_WORDS) if with_shapes else forms[0][:0]
    return Codebooks(textons, looks, words), list(sizes) * (1 + with_shapes)


def posed(examples: list[list[Example]], classes: int) -> tuple[list[list[Example]], np.ndarray]:
    """The examples with poses in place of classes, and each pose's mean size."""
    labels = np.array([e.label for found in examples for e in found], int)
    sizes = np.log([e.offsets[0, 2:] for found in examples for e in found])
    poses, means = ASPECTS * labels, np.ones((ASPECTS * classes, 2), np.float32)
    for label in np.unique(labels):
        aspects = sizes[labels == label] @ (1, -1)
        count = int(np.clip(len(aspects) // _FOR_A_POSE, 1, ASPECTS))
        limits = np.quantile(aspects, np.arange(1, count) / count)
        poses[labels == label] += np.digitize(aspects, limits)
    for pose in np.unique(poses):
        means[pose] = np.exp(sizes[poses == pose].mean(0))
    numbers = iter(poses.tolist())
    return [[e._replace(label=next(numbers)) for e in found] for found in examples], means


def learn_entries(
    words: list[list[np.ndarray]],
    examples: list[list[Example]],
    layers: list[int],
    sizes: np.ndarray,
    vocabulary: int,
    *,
    use_depth: bool,
) -> tuple[Entries, list[Entries]]:
    """Group each word's patches by their place, and drop the quarter whose offsets vary most.

    A weight starts as the log of how much commoner its word is in that place than anywhere.
    Also returned is the same table as it would be without each of `FOLDS` folds of the frames.
    """
    keys, kinds, offsets, places, folds = _members(words, examples, layers, len(sizes))
    share = (offsets[:, :2] / offsets[:, 2:] / (1 + 2 * CONTEXT_REACH) + 0.5).clip(0, 0.999)
    keys = keys * _PLACES**2 + (share * _PLACES).astype(int) @ (1, _PLACES)
    order = np.argsort(keys, kind='stable')
    unique, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    (word, pose), layer = divmod(unique // _PLACES**2, len(sizes)), kinds[order[starts]]
    spread = _variances((places if use_depth else offsets[:, :2])[order], starts)
    spread *= counts / np.maximum(counts - 1, 1)
    plenty = np.count_nonzero(counts > 1) > len(counts) / 8
    fewest = 2 if plenty else 1
    groups, kept = pose * LAYERS + layer, counts >= fewest
    for group in np.unique(groups[kept]):
        members = kept & (groups == group)
        kept[members] = spread[members] <= np.quantile(spread[members], _KEPT)
    samples = (np.bincount(w[0][::2, ::2].ravel(), minlength=vocabulary) for w in words)
    everywhere = sum(samples, np.ones(vocabulary))
    ratios = counts / np.bincount(groups, counts)[groups] * _PLACES**2
    ratios *= everywhere.sum() / len(layers) / everywhere[word]
    entries = Entries(
        np.searchsorted(unique[kept] // _PLACES**2, np.arange(vocabulary * len(sizes) + 1)),
        sizes,
        layer[kept].astype(np.int32),
        (np.add.reduceat(offsets[order], starts) / counts[:, None])[kept].astype(np.float32),
        np.log(ratios[kept]).clip(0.01).astype(np.float32),
    )
    blind = []
    for fold in range(FOLDS):
        others = (folds[order] != fold)[:, None]
        members = np.add.reduceat(others * 1, starts)[kept]
        means = np.add.reduceat(offsets[order] * others, starts)[kept] / np.maximum(members, 1)
        blind.append(
            entries._replace(offsets=np.where(members < fewest, _NOWHERE, means).astype(np.float32))
        )
    return entries, blind


def frame_of(index: int) -> int:
    """The frame of a corpus's item: each frame is followed by its mirror image."""
    return index // 2


def fold_of(index: int, count: int) -> int:
    """The fold of one of `count` items. A frame and its mirror image share one."""
    return frame_of(index) // min(_RUN, frame_of(count) // FOLDS + 1) % FOLDS


def _members(
    words: list[list[np.ndarray]], examples: list[list[Example]], layers: list[int], poses: int
) -> tuple[np.ndarray, ...]:
    """Each patch's word and pose as one key, its layer, offsets, place and fold."""
    rows = []
    for index, (levels, found) in enumerate(zip(words, examples, strict=True)):
        for example in found:
            members, slots = np.nonzero(example.layers[:, None] == layers)
            word = levels[example.level].reshape(-1, len(layers))[example.cells[members], slots]
            rest = (values[members] for values in (example.layers, example.offsets, example.places))
            folds = np.full(len(word), fold_of(index, len(words)))
            rows.append((word.astype(np.int64) * poses + example.label, *rest, folds))
    return tuple(np.concatenate(column) for column in zip(*rows, strict=True))


def _variances(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of the finite rows in each run."""
    finite = np.isfinite(values).all(1, keepdims=True)
    values, counts = np.where(finite, values, 0), np.maximum(np.add.reduceat(finite * 1, starts), 1)
    means, squares = (np.add.reduceat(v, starts) / counts for v in (values, values**2))
    return np.asarray((squares - means**2).sum(1))
