"""Training the classic detector: codebooks, then non-negative max-margin weights (3.3.2)."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from ctx_perception.classic.codebook import search
from ctx_perception.classic.codebook.codebooks import (
    Example,
    examples_in,
    fold_of,
    frame_of,
    learn_codebooks,
    learn_entries,
    posed,
)
from ctx_perception.classic.codebook.model import ASPECTS, ClassicModel, Codebooks, Entries
from ctx_perception.detection import votes
from ctx_perception.detection.view import View
from ctx_perception.detection.votes import OBJECT
from ctx_perception.frame import resize_nearest
from ctx_perception.geometry.boxes import box_iou
from ctx_perception.geometry.prepared import PreparedFrame
from ctx_perception.geometry.segments import extents
from ctx_perception.learning.classifiers import fit_linear
from ctx_perception.runtime.network import input_size
from ctx_perception.training.data.labelled import LabelledFrame

_PASSES, _RANDOM_SEEDS = 2, 8
_PAIRS = 1500  # for each pose
_PENALTY = 3.0  # for each frame
_CALIBRATING = 6  # one frame in this many is kept for the scores' calibration


class Design(NamedTuple):
    """The parts of the model; each can be left out, as in the thesis's Table 3.1."""

    shapes: bool = True  # words of geometry, which the thesis does not have
    depth: bool = True  # prune by offsets in space, not in the image
    layers: bool = True  # three layers of context, not one
    context: bool = True
    pairs: bool = True
    alternation: bool = True
    blind: bool = True  # weights are learned from entries that other frames made


class _Mined(NamedTuple):
    hypothesis: search.Hypothesis
    overlap: float  # with the nearest object of its class
    calibrating: bool


class Corpus(NamedTuple):
    """Labelled frames as words. The last three fields have each frame, then its mirror image."""

    classes: list[str]
    codebooks: Codebooks
    layers: list[int]
    words: list[list[np.ndarray]]
    examples: list[list[Example]]
    truths: list[list[tuple[int, np.ndarray]]]

    @classmethod
    def of(cls, labelled: Iterable[LabelledFrame], classes: list[str], design: Design) -> 'Corpus':
        """Learn the codebooks, and describe every frame in them."""
        frames = list(map(_working, labelled))
        own = [list(examples_in(frame, classes, layered=design.layers)) for frame in frames]
        views = [View(PreparedFrame(frame.frame), search.PIXELS) for frame in frames]
        books, layers = learn_codebooks(views, own, len(classes), with_shapes=design.shapes)
        corpus = cls(classes, books, layers, [], [], [])
        for index, frame in enumerate(tqdm(frames, 'words', unit='frame', disable=None)):
            twin = frame.mirrored()
            twin_view = View(PreparedFrame(twin.frame), search.PIXELS)
            corpus.words.extend(map(books.words, (views[index], twin_view)))
            twins = list(examples_in(twin, classes, layered=design.layers))
            corpus.examples.extend([own[index], twins])
            corpus.truths.extend([_truth(frame, classes), _truth(twin, classes)])
        return corpus


def fit_classic(corpus: Corpus, design: Design) -> ClassicModel:
    """Learn the entries and their weights."""
    classes, codebooks, layers, words, examples, truths = corpus
    frames = np.array(list(map(frame_of, range(len(words)))))
    spare = (frames % _CALIBRATING == 0) & (frames[-1] >= 10 * _CALIBRATING)
    examples, sizes = posed(examples, len(classes))
    taught = [[] if kept else found for found, kept in zip(examples, spare, strict=True)]
    taught = taught if design.context else [[e.alone() for e in found] for found in taught]
    vocabulary = sum(codebooks.sizes)
    entries, blind = learn_entries(words, taught, layers, sizes, vocabulary, use_depth=design.depth)
    rounds, rng = votes.ROUNDS * design.alternation, np.random.default_rng(0)
    mined: list[_Mined] = []
    for searched in range(_PASSES):  # after the first, each finds what the last one gets wrong
        mined = [m for m in mined if not m.calibrating and m.overlap < 0.5]
        cases = list(zip(words, taught, truths, spare.tolist(), strict=True))
        for index, case in enumerate(tqdm(cases, 'search', unit='frame', disable=None)):
            fair = blind[fold_of(index, len(cases))]._replace(weights=entries.weights)
            known = entries if spare[index] or not design.blind else fair
            seeds = search.seeds(case[0], known) if searched else _anywhere(case[0], sizes, rng)
            mined += _mine(*case, seeds, known, rounds)
        fitted = [
            _fit_pose(p, mined, entries, _PENALTY * len(words), with_pairs=design.pairs)
            for p in range(len(sizes))
        ]
        weights, pairs, pair_weights, scaling = zip(*fitted, strict=True)
        entries = entries._replace(weights=np.array(weights, np.float32).sum(0))
    return ClassicModel(
        classes,
        codebooks,
        entries,
        np.vstack(pairs),
        np.concatenate(pair_weights),
        np.array(scaling),
        rounds,
    )


def _working(labelled: LabelledFrame) -> LabelledFrame:
    size = input_size(labelled.frame.camera.size, search.PIXELS)
    return LabelledFrame(
        labelled.frame.resized(*size), resize_nearest(labelled.ids, size), labelled.segments
    )


def _truth(labelled: LabelledFrame, classes: list[str]) -> list[tuple[int, np.ndarray]]:
    """Each object's class, -1 if that is unknown, and its box."""
    boxes = extents(labelled.ids, len(labelled.segments)).astype(float)
    return [
        (classes.index(s.label) if s.label in classes else -1, box)
        for s, box in zip(labelled.segments, boxes, strict=True)
        if s.label and s.thing and box[4]
    ]


def _anywhere(
    words: list[np.ndarray], sizes: np.ndarray, rng: np.random.Generator
) -> list[search.Seed]:
    poses = np.repeat(np.arange(len(sizes)), _RANDOM_SEEDS)
    levels = rng.integers(len(words), size=len(poses))
    cells = rng.integers(np.array([level.shape[:2] for level in words])[levels])
    return list(map(tuple, np.column_stack([poses, levels, cells]).tolist()))


def _mine(
    words: list[np.ndarray],
    examples: list[Example],
    truth: list[tuple[int, np.ndarray]],
    calibrating: bool,
    seeds: list[search.Seed],
    entries: Entries,
    rounds: int,
) -> list[_Mined]:
    """What is found in a frame from `seeds`, and from each object's centre."""
    centres = [(e.label, e.level, int(e.centre[1]), int(e.centre[0])) for e in examples]
    mined = []
    for seed in [*seeds, *centres]:
        found = search.infer(words, entries, seed, rounds)
        own = (box for label, box in truth if label in (found.pose // ASPECTS, -1))
        fit = max((box_iou(found.box, box) for box in own), default=0.0)
        mined.append(_Mined(found, fit, calibrating))
    return mined


def _fit_pose(
    pose: int, mined: list[_Mined], entries: Entries, penalty: float, *, with_pairs: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, float]]:
    """One pose's weights among all entries, its pairs, their weights, and its scaling."""
    own = [m for m in mined if m.hypothesis.pose == pose]
    columns, weights = np.flatnonzero(entries.poses == pose), np.zeros(len(entries.weights))
    overlaps, calibrating = np.array([m[1:] for m in own]).reshape(-1, 2).T
    right, teaching = overlaps >= 0.5, (calibrating == 0) & ((overlaps >= 0.5) | (overlaps < 0.3))
    if not (right & teaching).any():
        return weights, np.zeros((0, 2), int), np.zeros(0), (0.0, -20.0)
    singles = search.activations([m.hypothesis for m in own], len(weights))
    pairs = _frequent_pairs(singles[right & teaching], columns, entries.layers)
    pairs = pairs[: _PAIRS * with_pairs]
    parts = [
        singles[:, columns],
        0.5 * search.pair_activations(singles, pairs),
        np.ones((len(own), 1)),
    ]
    rows = sparse.hstack(parts, 'csr')
    penalties = np.append(np.full(rows.shape[1] - 1, penalty), 0)
    emphasis = np.where(right, np.sqrt(len(own) / right.sum()), 1)[teaching]
    solution = fit_linear(rows[teaching], right[teaching], 'margin', penalties, 1, emphasis)
    weights[columns] = solution[: len(columns)]
    judged = calibrating > 0 if calibrating.any() else teaching
    margins = np.column_stack([rows[judged] @ solution, np.ones(judged.sum())])
    slope, offset = fit_linear(
        margins, right[judged], 'logistic', 1.0, 1, prior=np.array([2.0, -1.0])
    )
    return weights, pairs, 0.5 * solution[len(columns) : -1], (slope, offset + slope * solution[-1])


def _frequent_pairs(positives: Any, columns: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """Pairs of an object's and a context's entry, those that most often vote together first."""
    own, context = columns[layers[columns] == OBJECT], columns[layers[columns] != OBJECT]
    together = (positives[:, own].T @ positives[:, context]).tocoo()
    order = np.argsort(-together.data, kind='stable')
    return np.column_stack([own[together.row[order]], context[together.col[order]]])
