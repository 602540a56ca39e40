"""The kernel between rows and landmarks, over dense and sparse blocks of features."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from trainers.features.bags import squared_lengths

_BLOCK_ROWS = 1024
_COMMON = 1 / 40  # A sparse column in more rows than this is multiplied faster as a dense one.


class Term:
    """A block of the landmarks' features: a linear kernel, or a part of the RBF's distance."""

    def __init__(self, landmarks: Any, weight: float, linear: bool) -> None:
        self.linear, self.dtype, self.weight = linear, landmarks.dtype, weight
        self.squares, self.dense, self._rare = _squares(landmarks), landmarks, None
        if not isinstance(landmarks, np.ndarray):
            used = np.bincount(landmarks.indices, minlength=landmarks.shape[1])
            self._common = used > _COMMON * landmarks.shape[0]
            self.dense = landmarks[:, self._common].toarray()
            self._rare = landmarks[:, ~self._common].T.tocsr()

    def against(self, rows: Any) -> np.ndarray:
        """Return (rows, landmarks): the weighted dot products, or squared distances."""
        rows = rows.astype(self.dtype)
        if self.linear:
            return self._dots(rows * self.weight)
        distances = self._dots(rows * (-2 * self.weight))
        distances += self.weight * _squares(rows)[:, None]
        distances += self.weight * self.squares
        return distances

    def _dots(self, rows: Any) -> np.ndarray:
        if self._rare is None:
            return rows @ self.dense.T
        dots = (rows[:, ~self._common] @ self._rare).toarray()
        dots += rows[:, self._common].toarray() @ self.dense.T
        return dots


class PairTerm(Term):
    """Two pairs are alike if each text of one is like a text of the other, in either order."""

    def __init__(self, landmarks: Any, weight: float, linear: bool) -> None:
        self.linear, self.dtype, self.weight = linear, landmarks.dtype, weight
        self._sides = [Term(each, 1.0, True) for each in _halves(landmarks)]

    def against(self, rows: Any) -> np.ndarray:
        (first, second), (one, other) = self._sides, _halves(rows)
        straight = first.against(one) * second.against(other)
        return self.weight * (straight + first.against(other) * second.against(one))


def _halves(block: Any) -> tuple[Any, Any]:
    return block[:, : block.shape[1] // 2], block[:, block.shape[1] // 2 :]


def blocks(
    terms: list[tuple[Term, Any]], groups: np.ndarray, owners: np.ndarray, group_distance: float
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the kernel for some rows at a time. Each term comes with the rows' block for it."""
    apart = np.result_type(np.float32, *(term.dtype for term, _ in terms)).type(-group_distance)
    for start in range(0, len(groups), _BLOCK_ROWS):
        at = slice(start, start + _BLOCK_ROWS)
        kernel = (groups[at, None] != owners) * apart
        for term, rows in terms:
            if not term.linear:
                kernel -= term.against(rows[at])
        np.exp(kernel, out=kernel)
        for term, rows in terms:
            if term.linear:
                kernel += term.against(rows[at])
        yield at, kernel


def variance(block: Any) -> float:
    """The sum of the columns' variances, which is half the mean squared distance between rows."""
    mean = np.asarray(block.mean(axis=0)).ravel()
    return float(max(0.0, _squares(block).mean() - mean @ mean))


def _squares(block: Any) -> np.ndarray:
    dense = isinstance(block, np.ndarray)
    return np.einsum("ij,ij->i", block, block) if dense else squared_lengths(block)
