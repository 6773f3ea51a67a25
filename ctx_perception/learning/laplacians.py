"""The graphs over which MDBoost measures variance, each as a product with its Laplacian.

Every graph is scaled to a mean degree of 1, so that one weight suits them all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ctx_perception.learning.kernel_machine import squared_distances
from ctx_perception.learning.neighbours import neighbours

Laplacian = Callable[[np.ndarray], np.ndarray]

MOST_ROWS = {'dense': 10_000, 'knn': 200_000}
_TAIL = 0.3  # of the margins' variance in a `knn` graph, which is taken over all rows alike


class Graph(NamedTuple):
    """Which rows should agree. `MDBoost` describes the fields."""

    kind: str | None = None
    smoothness: float = 0.0
    neighbours: int = 10
    width: float = 1.0

    def bend(self, rows: np.ndarray, signs: np.ndarray) -> Laplacian:
        """The product with the matrix of both of equation 6.8's quadratic terms, on the outputs."""
        if not self.kind:
            return lambda outputs: signs * complete(signs * outputs)
        if len(rows) > (most := MOST_ROWS[self.kind]):
            raise ValueError(f'the {self.kind} graph takes {most} rows, not {len(rows)}')
        spans, known = np.ptp(rows, axis=0), np.flatnonzero(signs)
        points = rows / np.where(spans, spans, 1).astype(np.float64)
        of_all, own = self._laplacian(points), signs[known]
        of_known = of_all if len(known) == len(rows) else self._laplacian(points[known])
        weight, tail = self.smoothness * len(known) / len(rows), _TAIL * (self.kind == 'knn')

        def product(outputs: np.ndarray) -> np.ndarray:
            margins = own * outputs[known]
            bent = weight * of_all(outputs) if weight else np.zeros(len(outputs))
            bent[known] += own * ((1 - tail) * of_known(margins) + tail * complete(margins))
            return bent

        return product

    def _laplacian(self, points: np.ndarray) -> Laplacian:
        if self.kind == 'dense':
            return dense(points, self.width)
        return nearest_neighbours(points, self.width, self.neighbours)


def complete(values: np.ndarray) -> np.ndarray:
    """Equation 6.2's matrix: every two rows are joined alike."""
    return np.asarray((values - values.mean()) * (len(values) / max(len(values) - 1, 1)))


def dense(rows: np.ndarray, width: float) -> Laplacian:
    """The heat kernel between all rows. Its `t` is `width` times their total variance."""
    rows = rows - rows.mean(0)
    weights = squared_distances(rows, rows)
    weights *= -1 / (width * rows.var(0).sum() + 1e-12)
    np.exp(weights, out=weights)
    np.fill_diagonal(weights, 0)
    return _of_weights(weights)


def nearest_neighbours(rows: np.ndarray, width: float, count: int) -> Laplacian:
    """The heat kernel between each row and its `count` nearest, whose mean distance sets `t`."""
    rows = rows - rows.mean(0)
    others, distances = neighbours(rows, rows, min(count + 1, len(rows)))
    own = np.broadcast_to(np.arange(len(rows))[:, None], others.shape)
    heat = np.exp(-distances.astype(np.float64) / (width * distances.mean() + 1e-12))
    heat[own == others] = 0
    weights = sparse.csr_matrix((heat.ravel(), (own.ravel(), others.ravel())), (len(rows),) * 2)
    return _of_weights(weights.maximum(weights.T))


def _of_weights(weights: Any) -> Laplacian:
    degrees = np.asarray(weights.sum(1)).ravel()
    scale = 1 / (degrees.mean() + 1e-12)
    return lambda values: scale * (degrees * values - weights @ values)
