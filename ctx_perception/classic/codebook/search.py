"""The multi-scale search: Hough maps give seeds, and each seed's votes give its score."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.special import expit

from ctx_perception.classic.codebook.model import ASPECTS, ClassicModel, Entries
from ctx_perception.classic.codebook.patches import CELL
from ctx_perception.detection import masks, votes
from ctx_perception.detection.view import View
from ctx_perception.detection.votes import AMODAL, COLUMNS, FAR, LAYER, VISIBLE, WEIGHT, Instance
from ctx_perception.errors import InputError
from ctx_perception.runtime.kernels import kernel

PIXELS = 640 * 480
_SEEDS = 8  # for each pose
_MOST_VOTES = 8000  # for one seed
_NEAR = 0.25  # of the size, by which a vote may miss its seed
_SUPPRESSION = 4  # a power: scores saturate, even those of repeats from other pyramid levels
_GLOBAL_MASK = 2.0  # its say in the visibility, in deviations of the local masks

Seed = tuple[int, int, int, int]


class Hypothesis(NamedTuple):
    """A pose, its box in the image, its local masks, and the activations of the entries for it."""

    pose: int
    box: np.ndarray
    masks: np.ndarray
    entries: np.ndarray
    activations: np.ndarray


@kernel
def hough_maps(words: np.ndarray, entries: Entries) -> np.ndarray:
    """(2, rows, columns, poses) weighted votes for centres: of the nearer layers, and the far."""
    (rows, columns, layers), poses = words.shape, len(entries.sizes)
    starts, _, kinds, offsets, weights = entries
    maps = np.zeros((2, rows, columns, poses), np.float32)
    for y in range(rows):
        for x in range(columns):
            for slot in range(layers * poses):
                pose = slot % poses
                key = words[y, x, slot // poses] * poses + pose
                for entry in range(starts[key], starts[key + 1]):
                    across, down = x + 0.5 + offsets[entry, 0], y + 0.5 + offsets[entry, 1]
                    if 0 <= across < columns and 0 <= down < rows:
                        far = int(kinds[entry] == FAR)
                        maps[far, int(down), int(across), pose] += weights[entry]
    return maps


@kernel
def _gather(
    words: np.ndarray, entries: Entries, pose: int, row: int, column: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The votes that land near a cell, in cells, their entries, and a seed of the pose's size."""
    (rows, columns, layers), (starts, sizes, kinds, offsets, weights) = words.shape, entries
    table, owners = np.empty((_MOST_VOTES, COLUMNS), np.float32), np.empty(_MOST_VOTES, np.int64)
    width, height, count = sizes[pose, 0], sizes[pose, 1], 0
    for y in range(max(row - int(height), 0), min(row + int(height) + 1, rows)):
        for x in range(max(column - int(width), 0), min(column + int(width) + 1, columns)):
            for layer in range(layers):
                key = words[y, x, layer] * len(sizes) + pose
                for entry in range(starts[key], starts[key + 1]):
                    across, down = x + offsets[entry, 0], y + offsets[entry, 1]
                    miss = max(abs(across - column) / width, abs(down - row) / height)
                    if miss < _NEAR * (1.5 if kinds[entry] == FAR else 1) and count < _MOST_VOTES:
                        vote, owners[count], count = table[count], entry, count + 1
                        vote[0], vote[1] = x + 0.5, y + 0.5
                        vote[LAYER], vote[WEIGHT] = kinds[entry], weights[entry]
                        _set_box(
                            vote, across + 0.5, down + 0.5, offsets[entry, 2], offsets[entry, 3]
                        )
    seed = np.zeros(COLUMNS, np.float32)
    _set_box(seed, column + 0.5, row + 0.5, width, height)
    return table[:count], owners[:count], seed


@kernel
def _set_box(vote: np.ndarray, x: float, y: float, width: float, height: float) -> None:
    for at in (VISIBLE, AMODAL):
        vote[at], vote[at + 1] = x - width / 2, y - height / 2
        vote[at + 2], vote[at + 3] = x + width / 2, y + height / 2
    vote[votes.FRACTION] = 1


def seeds(words: list[np.ndarray], entries: Entries) -> list[Seed]:
    """Pose, level, row and column of the highest local maxima of each pose's maps."""
    found = []
    for level, grid in enumerate(words):
        near, far = hough_maps(grid, entries)
        blurred = cv2.GaussianBlur(near, (0, 0), 0.9) + cv2.GaussianBlur(far, (0, 0), 2.7)
        heights = blurred.reshape(near.shape)
        highest = cv2.dilate(heights, np.ones((5, 5), np.uint8)).reshape(near.shape)
        peaks = (heights == highest) & (heights > 0)
        rows, columns, labels = np.nonzero(peaks)
        found.append(
            np.column_stack([heights[peaks], labels, np.full_like(rows, level), rows, columns])
        )
    table = np.vstack(found)
    table = table[np.argsort(-table[:, 0], kind='stable'), 1:].astype(int)
    return [
        tuple(s) for c in np.unique(table[:, 0]) for s in table[table[:, 0] == c][:_SEEDS].tolist()
    ]


def infer(words: list[np.ndarray], entries: Entries, seed: Seed, rounds: int) -> Hypothesis:
    """Algorithm 1 from one seed."""
    pose, level, row, column = seed
    table, owners, start = _gather(words[level], entries, pose, row, column)
    support = np.empty(len(table), np.float32)
    peak, masks = votes.alternate(table, start, rounds, support)
    limits = np.tile(words[0].shape[1::-1], 2) * CELL
    box = (peak[VISIBLE:AMODAL] * limits / np.tile(words[level].shape[1::-1], 2)).clip(0, limits)
    active, slots = np.unique(owners[support > 0], return_inverse=True)
    return Hypothesis(pose, box, masks, active, np.bincount(slots, support[support > 0]))


def activations(hypotheses: list[Hypothesis], entries: int) -> Any:
    """Equation 3.12's first-order terms, as a sparse (hypotheses, entries) matrix."""
    ends = np.cumsum([0, *(len(h.entries) for h in hypotheses)])
    values, columns = (np.concatenate([[], *(h[k] for h in hypotheses)]) for k in (4, 3))
    return sparse.csr_matrix((values, columns.astype(int), ends), (len(hypotheses), entries))


def pair_activations(singles: Any, pairs: np.ndarray) -> Any:
    """Its second-order terms: the geometric mean of the two entries' activations."""
    by_column = singles.tocsc()
    return by_column[:, pairs[:, 0]].multiply(by_column[:, pairs[:, 1]]).sqrt().tocsr()


class ClassicVoter:
    """Runs a classic model."""

    pixels = PIXELS

    def __init__(self, model: ClassicModel) -> None:
        self._model, self.classes = model, model.classes

    @classmethod
    def load(cls, file: Path, *, use_depth: bool) -> 'ClassicVoter':
        """From a model file, which must not need depth unless it will be given some."""
        model = ClassicModel.load(file)
        if len(model.codebooks.shapes) and not use_depth:
            raise InputError(f'{file} needs depth; train one with --colour-only')
        return cls(model)

    def __call__(self, view: View, min_score: float) -> list[Instance]:
        """The objects that score over `min_score`, best first."""
        model = self._model
        words = model.codebooks.words(view)
        found = [infer(words, model.entries, s, model.rounds) for s in seeds(words, model.entries)]
        found = [h for h in found if (h.box[2:] - h.box[:2] > 1).all()]
        singles = activations(found, len(model.entries.weights))
        margins = (
            singles @ model.entries.weights
            + pair_activations(singles, model.pairs) @ model.pair_weights
        )
        slope, offset = model.scaling[[h.pose for h in found]].T
        scores = expit(slope * margins + offset)
        kept: list[Instance] = []
        for index in np.argsort(-scores, kind='stable'):
            hypothesis, score = found[index], float(scores[index])
            label = self.classes[hypothesis.pose // ASPECTS]
            for earlier in (k for k in kept if k.label == label):
                score *= votes.soft_nms_factor(hypothesis.box, earlier.visible) ** _SUPPRESSION
            if score > min_score:
                kept.append(_described(label, score, hypothesis, view))
        return sorted(kept, key=lambda f: -f.score)[:100]


def _described(label: str, score: float, hypothesis: Hypothesis, view: View) -> Instance:
    local = cv2.GaussianBlur(hypothesis.masks, (0, 0), 1.0)
    # Every cell has a word of each layer, so a mask counts only against the box's mean.
    shown = _GLOBAL_MASK + (local - local.mean()) / (local.std() + 1e-9)
    left, top, right, bottom = hypothesis.box / view.stride
    across, down = (right - left) / votes.GRID, (bottom - top) / votes.GRID
    place = np.array([[across, 0, left + across / 2 - 0.5], [0, down, top + down / 2 - 0.5]])
    probability = cv2.warpAffine(shown / _GLOBAL_MASK, place, view.cell_depth.shape[::-1])
    visibility = probability.clip(0, 1) * masks.by_depth(view, hypothesis.box, probability > 1.2)
    fraction = np.mean(shown > masks.VISIBLE * _GLOBAL_MASK)
    return Instance(label, score, hypothesis.box, hypothesis.box, float(fraction), visibility)
