"""Weighted ridge regression from running sums, so that wide inputs never sit in memory whole."""

from __future__ import annotations

from collections.abc import Callable
from operator import add, sub
from typing import NamedTuple

import numpy as np

Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Sums(NamedTuple):
    """The sufficient statistics of some rows. They add and subtract, which makes folds cheap."""

    weight: float
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray

    @staticmethod
    def of(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Sums:
        """`y` is (rows, targets)."""
        root = np.sqrt(weights).astype(x.dtype)[:, None]
        x, y = x * root, y.astype(x.dtype) * root
        return Sums(float(weights.sum()), (root.T @ x)[0], (root.T @ y)[0], x.T @ x, x.T @ y)

    def plus(self, other: Sums) -> Sums:
        return Sums(*map(add, self, other))

    def minus(self, other: Sums) -> Sums:
        return Sums(*map(sub, self, other))

    def solve(
        self, penalty: float | np.ndarray, solver: Solver = np.linalg.solve
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (features, targets) and the unpenalised intercepts."""
        mean = self.x / self.weight
        gram = self.xx - np.outer(self.x, mean)
        gram[np.diag_indices_from(gram)] += penalty
        coefficients = solver(gram, self.xy - np.outer(mean, self.y))
        return coefficients, self.y / self.weight - mean @ coefficients


def conjugate_gradients(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For one target. Under a heavy penalty, a dozen steps do what a factorisation would."""
    from scipy.sparse.linalg import cg

    found, unfinished = cg(gram, right[:, 0], rtol=1e-6, maxiter=100)
    return np.linalg.solve(gram, right) if unfinished else found[:, None]


def fit(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, penalty: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the intercept, for one target or for columns of them."""
    centre = np.average(y, axis=0, weights=weights)
    coefficients, intercept = Sums.of(x, (y - centre).reshape(len(y), -1), weights).solve(penalty)
    return coefficients.reshape(-1, *y.shape[1:]), intercept + centre


def fit_line(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slope and intercept that bring values to the labels, or to each column of them."""
    if labels.ndim == 2:
        return np.stack([fit_line(values, column, weights) for column in labels.T], axis=1)
    variance, covariance = np.cov(values, labels, bias=True, aweights=weights)[0]
    slope = covariance / variance if np.ptp(values) else 0.0
    return np.array([slope, np.average(labels - slope * values, weights=weights)])


def apply_line(line: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.multiply.outer(values, line[0]) + line[1]
