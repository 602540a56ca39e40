"""What one space says about a pair."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

_BLOCK_ROWS = 512
_CACHED_ROWS = 128
_MIN_GROUP_TEXTS = 100


def moments(vectors: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each dimension's mean and spread by group. The last row, and a small group's, are of all."""
    whole = _moments(vectors)
    masks = [groups == number for number in range(count)]
    own = [
        _moments(vectors[mask]) if _MIN_GROUP_TEXTS <= mask.sum() < len(mask) else whole
        for mask in masks
    ]
    means, spreads = map(np.array, zip(*own, whole, strict=True))
    return means, np.maximum(spreads, spreads.mean() / 100 + 1e-12)


def _moments(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = vectors.mean(axis=0)
    rests = (vectors[at] - mean for at in _slices(len(vectors)))
    squares = sum(np.einsum("ij,ij->j", rest, rest) for rest in rests)
    return mean, np.sqrt(squares / len(vectors))


def standardise(
    vectors: np.ndarray, groups: np.ndarray, means: np.ndarray, spreads: np.ndarray
) -> None:
    """In place, by each one's group; then bring each to a mean square of 1."""
    for at in _slices(len(vectors)):
        block = (vectors[at] - means[groups[at]]) / spreads[groups[at]]
        vectors[at] = unit(block) * np.float32(vectors.shape[1] ** 0.5)


def _slices(count: int) -> Iterator[slice]:
    """Blocks small enough that their temporaries stay in the processor's cache."""
    return (slice(start, start + _CACHED_ROWS) for start in range(0, count, _CACHED_ROWS))


def unit(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays zero, so its cosine to anything is 0."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[:, None]


@dataclass(frozen=True)
class PairedVectors:
    vectors: np.ndarray
    sides: np.ndarray

    def blocks(
        self, rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some pairs' positions, with their first and second vectors."""
        rows = np.arange(len(self.sides)) if rows is None else rows
        for start in range(0, len(rows), _BLOCK_ROWS):
            at = rows[start : start + _BLOCK_ROWS]
            yield at, self.vectors[self.sides[at, 0]], self.vectors[self.sides[at, 1]]

    def dots(self) -> np.ndarray:
        """Return (pairs, 1)."""
        return self._each(lambda u, v: np.einsum("ij,ij->i", u, v))

    def cosines(self) -> np.ndarray:
        """Return (pairs, 1)."""
        return self._each(lambda u, v: np.einsum("ij,ij->i", unit(u), unit(v)))

    def _each(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        blocks = (self.vectors[self.sides[at].T] for at in _slices(len(self.sides)))
        return np.concatenate([function(u, v) for u, v in blocks])[:, None]

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vectors[self.sides[:, 0]], self.vectors[self.sides[:, 1]]
