"""Linear classifiers whose weights may be held non-negative."""

from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def fit_linear(
    rows: Any,
    positive: np.ndarray,
    loss: Literal['logistic', 'margin'],
    penalty: np.ndarray | float,
    signed: int,
    emphasis: np.ndarray | float = 1.0,
    prior: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Weights for dense or sparse `rows`, of which only the last `signed` may be negative.

    `margin` is the squared hinge. `penalty` multiplies half the squared distance from `prior`.
    """
    signs, count = np.where(positive, 1.0, -1.0), rows.shape[1]

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins, shift = signs * (rows @ weights), weights - prior
        if loss == 'logistic':
            losses, slopes = np.logaddexp(0, -margins), -expit(-margins)
        else:
            slopes = np.minimum(margins - 1, 0)
            losses = slopes**2 / 2
        total = np.sum(emphasis * losses) + np.sum(penalty * shift**2) / 2
        return float(total), rows.T @ (emphasis * slopes * signs) + penalty * shift

    bounds = [(0.0, np.inf)] * (count - signed) + [(-np.inf, np.inf)] * signed
    start = np.zeros(count) + prior
    return np.asarray(
        minimize(
            cost, start, jac=True, method='L-BFGS-B', bounds=bounds, options={'maxiter': 300}
        ).x
    )
