"""What one space says about a pair."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_BLOCK_ROWS = 2048
_MIN_GROUP_TEXTS = 100


def moments(vectors: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each dimension's mean and spread by group. The last row, and a small group's, are of all."""
    chosen = [groups == number for number in range(count)]
    parts = [vectors[mask] if mask.sum() >= _MIN_GROUP_TEXTS else vectors for mask in chosen]
    means = np.array([part.mean(axis=0) for part in (*parts, vectors)])
    spreads = np.array([part.std(axis=0) for part in (*parts, vectors)])
    return means, np.maximum(spreads, spreads.mean() / 100 + 1e-12)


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
        return np.concatenate([np.einsum("ij,ij->i", u, v) for _, u, v in self.blocks()])[:, None]

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vectors[self.sides[:, 0]], self.vectors[self.sides[:, 1]]
