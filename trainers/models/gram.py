"""The kernel between rows, over dense and sparse blocks of features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from trainers.features.bags import squared_lengths

_BLOCK_ROWS = 1024
_COMMON = 1 / 40  # A sparse column in more rows than this is multiplied faster as a dense one.


class Term(NamedTuple):
    """One block of features. It adds to the RBF's squared distance, or is a linear kernel."""

    rows: Any
    marks: Any
    weight: float
    linear: bool = False


def variance(block: Any) -> float:
    """The sum of the columns' variances, which is half the mean squared distance between rows."""
    mean = np.asarray(block.mean(axis=0)).ravel()
    return float(max(0.0, _squares(block).mean() - mean @ mean))


def _squares(block: Any) -> np.ndarray:
    dense = isinstance(block, np.ndarray)
    return np.einsum("ij,ij->i", block, block) if dense else squared_lengths(block)


def blocks(
    terms: list[Term], groups: np.ndarray, owners: np.ndarray, group_distance: float, dtype: Any
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the kernel between some rows at a time and all the landmarks."""
    products = [_Product(term.marks, dtype) for term in terms]
    for start in range(0, len(groups), _BLOCK_ROWS):
        at = slice(start, start + _BLOCK_ROWS)
        kernel = (groups[at, None] != owners) * dtype(-group_distance)
        for term, product in zip(terms, products, strict=True):
            if not term.linear:
                kernel -= product.distances(term.rows[at].astype(dtype), term.weight)
        np.exp(kernel, out=kernel)
        for term, product in zip(terms, products, strict=True):
            if term.linear:
                kernel += product.dots(term.rows[at].astype(dtype) * dtype(term.weight))
        yield at, kernel


class _Product:
    def __init__(self, marks: Any, dtype: Any) -> None:
        marks = marks.astype(dtype, copy=False)
        self._squares, self._dense, self._rare = _squares(marks), marks, None
        if not isinstance(marks, np.ndarray):
            used = np.bincount(marks.indices, minlength=marks.shape[1])
            self._common = used > _COMMON * marks.shape[0]
            self._dense, self._rare = (
                marks[:, self._common].toarray(),
                marks[:, ~self._common].T.tocsr(),
            )

    def dots(self, rows: Any) -> np.ndarray:
        if self._rare is None:
            return rows @ self._dense.T
        dots = (rows[:, ~self._common] @ self._rare).toarray()
        dots += rows[:, self._common].toarray() @ self._dense.T
        return dots

    def distances(self, rows: Any, weight: float) -> np.ndarray:
        """Squared, and times the weight."""
        distances = self.dots(rows * (-2 * weight))
        distances += weight * _squares(rows)[:, None]
        distances += weight * self._squares
        return distances
