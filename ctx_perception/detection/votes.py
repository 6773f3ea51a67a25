"""Hough voting with visibility: peaks of agreement, traced back to the cells that voted.

As in the thesis's Algorithm 1, each peak alternates between its box and its set of voters.
"""

from typing import NamedTuple

import numpy as np

from ctx_perception.compiled import kernel
from ctx_perception.detection import features

MAX_PEAKS = 100
_LEAST_BELIEF = 0.04  # in a class, for a cell to vote for it
_AGREEMENT = 0.5  # IoU between a vote and the peak that it supports
_SAME_OBJECT = 0.25  # IoU at which a cell starts to count toward the peak's mask
_SCALES = 6
_ROUNDS = 3


class Peaks(NamedTuple):
    """Objects, best first. Boxes are left, top, right, bottom, in the network's input pixels."""

    labels: np.ndarray
    scores: np.ndarray
    visible: np.ndarray
    whole: np.ndarray
    fractions: np.ndarray
    visibility: np.ndarray  # (peaks, rows, columns): how far each cell belongs, 0 to 1


def find_peaks(output: np.ndarray, min_score: float) -> Peaks:
    """The objects in the network's (classes + 10, rows, columns) output."""
    beliefs, votes = output[: -features.VOTE_CHANNELS], output[-features.VOTE_CHANNELS :]
    found = _all_peaks(beliefs, votes, min_score)
    found = found[np.argsort(-found[:, 1], kind='stable')[:MAX_PEAKS]]
    labels, visible = found[:, 0].astype(np.int64), np.ascontiguousarray(found[:, 2:6])
    size = np.tile(visible[:, 2:] - visible[:, :2], 2)
    whole = visible + found[:, 6:10] * size * (-1, -1, 1, 1)
    visibility = _trace_back(beliefs, votes, labels, visible)
    return Peaks(labels, found[:, 1], visible, whole, found[:, 10], visibility)


@kernel
def overlap(a: np.ndarray, b: np.ndarray) -> float:
    """IoU of two boxes given as left, top, right, bottom."""
    across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if across <= 0 or down <= 0:
        return 0.0
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return float(across * down / (areas - across * down))


@kernel
def _cast(votes: np.ndarray, row: int, column: int, vote: np.ndarray) -> None:
    """Write a cell's visible box, cut to the image, then its hidden sides and visible fraction."""
    stride = features.VOTE_STRIDE
    x, y = (column + 0.5) * stride, (row + 0.5) * stride
    vote[0] = max(x - votes[0, row, column], 0)
    vote[1] = max(y - votes[1, row, column], 0)
    vote[2] = min(x + votes[2, row, column], votes.shape[2] * stride)
    vote[3] = min(y + votes[3, row, column], votes.shape[1] * stride)
    for side in range(4, 8):
        vote[side] = votes[side, row, column]
    vote[8] = votes[features.VISIBLE_FRACTION, row, column]


@kernel
def accumulate(boxes: np.ndarray, weights: np.ndarray, width: int, height: int) -> np.ndarray:
    """The total weight in each vote's bin of centre and scale. Bins grow with the scale."""
    columns, rows = width // 8 + 1, height // 8 + 1
    bins, space = np.empty(len(boxes), np.int64), np.zeros(_SCALES * rows * columns, np.float32)
    for i in range(len(boxes)):
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        scale = min(int(np.log2(max((right - left) * (bottom - top) / 256, 1)) / 2), _SCALES - 1)
        x, y = int(left + right) >> (4 + scale), int(top + bottom) >> (4 + scale)
        bins[i] = (scale * rows + y) * columns + x
        space[bins[i]] += weights[i]
    return space[bins]


@kernel
def _settle(cast: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """From one vote, alternate between who agrees and their weighted mean."""
    peak = cast[seed].copy()
    for _ in range(_ROUNDS):
        total, mean = 1e-9, 1e-9 * peak
        for i in range(len(cast)):
            if overlap(cast[i], peak) > _AGREEMENT:
                total += weights[i] ** 2
                for k in range(len(peak)):
                    mean[k] += weights[i] ** 2 * cast[i, k]
        peak = mean / total
    return peak


@kernel
def _all_peaks(beliefs: np.ndarray, votes: np.ndarray, min_score: float) -> np.ndarray:
    """Rows of class, score and the mean vote of each peak."""
    classes, rows, columns = beliefs.shape
    stride = features.VOTE_STRIDE
    found, count = np.empty((classes * MAX_PEAKS, 11)), 0
    for label in range(classes):
        voters = np.argwhere(beliefs[label] > _LEAST_BELIEF)
        if not len(voters):
            continue
        cast, weights = np.empty((len(voters), 9)), np.empty(len(voters))
        for i, (row, column) in enumerate(voters):
            _cast(votes, row, column, cast[i])
            weights[i] = beliefs[label, row, column] * votes[features.QUALITY, row, column]
        support = accumulate(cast, weights, columns * stride, rows * stride)
        spent, first = weights < 0.7 * min_score, count
        for seed in np.argsort(-weights * support**0.1, kind='mergesort'):
            if spent[seed] or count - first == MAX_PEAKS:
                continue
            peak = _settle(cast, weights, seed)
            score = _claim(cast, weights, peak, spent)
            spent[seed] = True
            for earlier in range(first, count):
                score *= _novelty(peak, found[earlier, 2:6])
            if score > min_score:
                found[count, 0], found[count, 1], found[count, 2:] = label, score, peak
                count += 1
    return found[:count]


@kernel
def _claim(cast: np.ndarray, weights: np.ndarray, peak: np.ndarray, spent: np.ndarray) -> float:
    """Spend the votes that agree with a peak, and score it by their strength and number."""
    total = squares = 1e-9
    for i in range(len(cast)):
        agreement = overlap(cast[i], peak)
        if agreement > _AGREEMENT:
            total += weights[i] * agreement
            squares += (weights[i] * agreement) ** 2
            spent[i] = True
    cells = (peak[2] - peak[0]) * (peak[3] - peak[1]) / features.VOTE_STRIDE**2
    return float(np.sqrt(squares / total) * (total / (total + 0.08 * cells + 0.5)))


@kernel
def _novelty(box: np.ndarray, earlier: np.ndarray) -> float:
    """0 for a repeat of an earlier peak, 1 for a box apart from it, and less for a part of it."""
    iou = overlap(box, earlier)
    if iou > _AGREEMENT:
        return 0.0
    area, other = (
        (box[2] - box[0]) * (box[3] - box[1]),
        (earlier[2] - earlier[0]) * (earlier[3] - earlier[1]),
    )
    inside = iou * (area + other) / (1 + iou) / min(area, other)
    return float(1 - 0.5 * inside**2)


@kernel
def _trace_back(
    beliefs: np.ndarray, votes: np.ndarray, labels: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    stride, (_, rows, columns) = features.VOTE_STRIDE, beliefs.shape
    visibility, vote = np.zeros((len(boxes), rows, columns), np.float32), np.empty(9)
    for i in range(len(boxes)):
        left, top, right, bottom = boxes[i] / stride
        for row in range(int(top), min(int(bottom) + 1, rows)):
            for column in range(int(left), min(int(right) + 1, columns)):
                _cast(votes, row, column, vote)
                share = min(overlap(vote, boxes[i]) / _SAME_OBJECT - 0.5, 1.0)
                visibility[i, row, column] = max(share, 0.0) * beliefs[labels[i], row, column]
        visibility[i] /= visibility[i].max() + 1e-9
    return visibility
