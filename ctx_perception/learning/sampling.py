"""Choosing training examples."""

import numpy as np


def balanced(labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Random indices of up to half of `most` false labels, then as many true ones."""
    return np.concatenate(
        [rng.permutation(np.flatnonzero(labels == side))[: most // 2] for side in (0, 1)]
    )
