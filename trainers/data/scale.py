"""The scale of the labels, and how a model's raw output is brought onto it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.data.pairs import Pairs

MAX_LEVELS = 11
_MARGIN = 0.02  # The share of the range, at each end, into which overshooting scores are squashed.


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ordinal: bool  # Whether it is a few whole-number levels.

    @staticmethod
    def of(pairs: Pairs) -> Scale:
        """A median of an even number of votes may lie between two levels; the votes give those."""
        values = pairs.labels
        if pairs.target == "median" and not _is_ordinal(values):
            votes = np.concatenate(pairs.votes)
            values = votes if _is_ordinal(votes) else values
        return Scale(float(values.min()), float(values.max()), _is_ordinal(values))

    @property
    def levels(self) -> np.ndarray | None:
        return np.arange(self.low, self.high + 1) if self.ordinal else None

    @property
    def margin(self) -> float:
        return _MARGIN * (self.high - self.low)

    def squash(self, values: np.ndarray) -> np.ndarray:
        """Squash raw scores into the range, keeping their order. Clipping would make ties."""
        margin = self.margin
        inner = values.clip(self.low + margin, self.high - margin)
        squashed = inner + (values - inner) * margin / (margin + np.abs(values - inner) + 1e-300)
        return np.where((values == self.low) | (values == self.high), values, squashed)


def to_levels(predictions: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.floor(predictions + 0.5).clip(levels[0], levels[-1])


def _is_ordinal(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all() and np.ptp(values) < MAX_LEVELS)
