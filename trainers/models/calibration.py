"""From held-out outputs to calibrated probabilities, for one model or a stack of several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainers.models import logistic
from trainers.tasks import Classes

_BIAS_PENALTY = 4.0  # A normal prior on each class's bias, with a deviation of a half.
_MIXING_PENALTY = 10.0
_ROWS_PER_ENTRY = 40  # With fewer for each entry of the matrix, it would flatter the dev score.


class Calibration(NamedTuple):
    slopes: np.ndarray  # one for each model, none below 0
    bias: np.ndarray  # one for each class
    loss: float


def fit(
    task: Classes, columns: Sequence[np.ndarray], truth: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Temperature scaling with a bias for each class; for two classes, Platt scaling.

    Each of `columns` is a model's raw outputs, (rows, classes), on rows that it never saw.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    count, width = truth.shape
    means = np.array([column.mean() for column in columns])
    spreads = np.array([column.std() or 1.0 for column in columns])
    x = (np.stack(columns, axis=2) - means) / spreads
    # As Platt does, soften the labels a little, or a few rows that are all right give certainty.
    smoothing = 2 / (count + 2)
    truth = (1 - smoothing) * truth + smoothing * truth.mean()
    weights = weights / weights.sum()

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shared, bias, slopes = flat[0], flat[1 : width + 1], flat[width + 1 :]
        outputs = task.link(x @ slopes + bias + shared)
        errors, shrink = weights[:, None] * (outputs - truth), _BIAS_PENALTY / count * bias
        loss = weights @ task.losses(outputs, truth) + shrink @ bias / 2
        return loss, np.r_[errors.sum(), errors.sum(axis=0) + shrink, np.tensordot(errors, x)]

    start = np.r_[np.zeros(width + 1), np.full(len(columns), 1 / len(columns))]
    bounds = [(None, None)] * (width + 1) + [(0, None)] * len(columns)
    with threadpool_limits(1):  # NumPy's and SciPy's threads fight over such small products.
        found = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    slopes = found.x[width + 1 :] / spreads
    return Calibration(slopes, found.x[0] + found.x[1 : width + 1] - slopes @ means, found.fun)


def fit_mixing(
    task: Classes, logits: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Matrix scaling, shrunk towards no change. It learns which classes lie close, as grades do."""
    count, width = truth.shape
    if width < 3 or count < _ROWS_PER_ENTRY * width**2 or task.name != "class":
        return None
    x, unchanged = mixing_inputs(logits), np.eye(width + 1, width)
    return logistic.fit(task, x, truth, weights, _MIXING_PENALTY / count, centre=unchanged)


def mixing_inputs(logits: np.ndarray) -> np.ndarray:
    return np.c_[logits - logits.mean(axis=1, keepdims=True), np.ones(len(logits))]
