"""What one space says about a pair. Tables are read in blocks, and never copied whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_BLOCK_ROWS = 512
_CACHED_ROWS = 128
_MIN_GROUP_TEXTS = 100


def moments(
    table: np.ndarray, rows: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each dimension's mean and spread by group. The last row, and a small group's, are of all."""
    whole = _moments(table, rows)
    masks = [groups == number for number in range(count)]
    own = [
        _moments(table, rows[mask]) if _MIN_GROUP_TEXTS <= mask.sum() < len(mask) else whole
        for mask in masks
    ]
    means, spreads = map(np.array, zip(*own, whole, strict=True))
    return means, np.maximum(spreads, spreads.mean() / 100 + 1e-12)


def _moments(table: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    blocks = _split(rows, _CACHED_ROWS)
    mean = np.float32(sum(table[at].sum(axis=0, dtype=float) for at in blocks) / len(rows))
    rests = (table[at] - mean for at in blocks)
    squares = sum(np.einsum("ij,ij->j", rest, rest) for rest in rests)
    return np.asarray(mean), np.sqrt(squares / len(rows))


def _split(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def unit(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays zero, so its cosine to anything is 0."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[:, None]


def joined_units(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Several spaces' vectors side by side, so that a dot product is their mean cosine."""
    return np.hstack([unit(each) for each in tables]) / np.float32(len(tables) ** 0.5)


@dataclass(frozen=True)
class PairedVectors:
    """A single text is paired with itself.

    With `scaling`, which is each pair's group and each group's means and spreads, the vectors are
    standardised as they are read, and then brought to a mean square of 1.
    """

    vectors: np.ndarray
    sides: np.ndarray
    scaling: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @property
    def two(self) -> bool:
        return self.sides.shape[1] == 2

    def blocks(
        self, rows: np.ndarray | None = None, size: int = _BLOCK_ROWS
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some pairs' positions, with their first and second vectors."""
        for at in _split(np.arange(len(self.sides)) if rows is None else rows, size):
            sides = [self._read(at, side) for side in range(self.sides.shape[1])]
            yield at, sides[0], sides[-1]

    def _read(self, at: np.ndarray, side: int) -> np.ndarray:
        block = self.vectors[self.sides[at, side]]
        if self.scaling is not None:
            groups, means, spreads = self.scaling
            own = groups[at] if np.ptp(groups[at]) else groups[at[0]]
            block -= means[own]
            block /= spreads[own]
            squares = np.einsum("ij,ij->i", block, block) / block.shape[1]
            block /= np.maximum(np.sqrt(squares), 1e-13)[:, None]
        return block

    def dots(self) -> np.ndarray:
        """Return (pairs, 1)."""
        return self._each(lambda u, v: np.einsum("ij,ij->i", u, v))

    def cosines(self) -> np.ndarray:
        """Return (pairs, 1)."""
        return self._each(lambda u, v: np.einsum("ij,ij->i", unit(u), unit(v)))

    def _each(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """In blocks small enough that their temporaries stay in the processor's cache."""
        values = [function(u, v) for _, u, v in self.blocks(size=_CACHED_ROWS)]
        return np.concatenate(values)[:, None]
