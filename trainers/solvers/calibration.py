"""From held-out outputs to calibrated probabilities, for one model or a stack of several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainers.solvers import logistic
from trainers.solvers.links import Link

_BIAS_PENALTY = 4.0  # A normal prior on each class's bias, with a deviation of a half.
_MIN_SLOPE = 1e-3  # At 0, all rows would get one probability, and lose their order.
_MIXING_PENALTY = 10.0
_ROWS_PER_ENTRY = 40  # With fewer for each entry of the matrix, it would overfit.


class Calibration(NamedTuple):
    slopes: np.ndarray  # one for each model, all above 0
    bias: np.ndarray  # one for each class
    loss: float


def fit(
    link: Link, columns: Sequence[np.ndarray], truth: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Temperature scaling with a bias for each class; for two classes, Platt scaling.

    Each of `columns` is a model's raw outputs, (rows, classes), on rows that it never saw.
    """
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
        outputs = link.probabilities(x @ slopes + bias + shared)
        errors, shrink = weights[:, None] * (outputs - truth), _BIAS_PENALTY / count * bias
        loss = weights @ link.losses(outputs, truth) + shrink @ bias / 2
        return loss, np.r_[errors.sum(), errors.sum(axis=0) + shrink, np.tensordot(errors, x)]

    start = np.r_[np.zeros(width + 1), np.full(len(columns), 1 / len(columns))]
    bounds = [(None, None)] * (width + 1) + [(_MIN_SLOPE, None)] * len(columns)
    found = logistic.minimise(cost, start, bounds=bounds, tol=1e-7)
    slopes = found.x[width + 1 :] / spreads
    return Calibration(slopes, found.x[0] + found.x[1 : width + 1] - slopes @ means, found.fun)


def fit_mixing(
    link: Link, logits: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Matrix scaling, shrunk towards no change. It learns which classes lie close, as grades do."""
    count, width = truth.shape
    if width < 3 or count < _ROWS_PER_ENTRY * width**2:
        return None
    x, unchanged = mixing_inputs(logits), np.eye(width + 1, width)
    return logistic.fit(link, x, truth, weights, _MIXING_PENALTY / count, centre=unchanged)


def mixing_inputs(logits: np.ndarray) -> np.ndarray:
    return np.c_[logits - logits.mean(axis=1, keepdims=True), np.ones(len(logits))]
