"""Label transfer from the nearest examples under a learned diagonal metric (section 5.2.2)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ctx_perception.learning.neighbours import neighbours
from ctx_perception.learning.sampling import balanced

NEIGHBOURS = 10
_PAIRS = 20000


def learn_metric(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Non-negative weights whose sum of squared differences is 0 for like labels, 1 for unlike."""
    one, other = np.random.default_rng(0).integers(len(labels), size=(2, _PAIRS))
    spread = features.std(0) + 1e-3
    steps = (features[one] - features[other]) / spread
    differences = np.minimum(steps**2, 9).astype(np.float64)
    unlike = (labels[one] != labels[other]).astype(np.float64)
    # Centring takes the intercept out; the Cholesky factor makes the problem square.
    differences -= differences.mean(0)
    factor = np.linalg.cholesky(differences.T @ differences + 0.3 * _PAIRS * np.eye(len(spread)))
    weights, _ = nnls(factor.T, np.linalg.solve(factor, differences.T @ (unlike - unlike.mean())))
    return (weights + 1e-9) / (weights + 1e-9).sum() / spread**2


class Manifold(NamedTuple):
    """Examples, already multiplied by `scale`, with their labels."""

    scale: np.ndarray
    examples: np.ndarray
    labels: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, size: int) -> 'Manifold':
        """Keep up to `size` examples, half of each boolean label."""
        chosen = balanced(labels, size, np.random.default_rng(0))
        scale = np.sqrt(learn_metric(features[chosen], labels[chosen])).astype(np.float32)
        return cls(scale, features[chosen] * scale, labels[chosen])

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """The probability of a true label for each row, by equation 5.1."""
        return self.transfer(features)[0]

    def transfer(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That probability, and the squared distance to the nearest example."""
        used = self.examples.std(0) > 1e-3  # the metric gives most features no weight
        voters, distances = neighbours(
            (features * self.scale)[:, used],
            self.examples[:, used],
            min(NEIGHBOURS, len(self.labels)),
        )
        weights = np.exp(distances[:, :1] - distances, dtype=np.float64)
        return (weights * self.labels[voters]).sum(1) / weights.sum(1), distances[:, 0]
