"""Features that are learned from the labels, a number for each space and class."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from trainers.data.splits import Split, assign_folds
from trainers.dataset import Dataset
from trainers.features import projection
from trainers.features.vectors import PairedVectors
from trainers.solvers import ridge
from trainers.solvers.ridge import Sums

_FOLDS = 4
_MIN_UNITS = 20  # Fewer cannot show that a feature carries over to new ones.
_PENALTY = 3.0  # times the total weight; the inputs have about unit variance
_TEXT_PENALTIES = (3.0, 0.3, 0.03)  # For single texts, the one with the least held-out error.

# `learned` weighs each dimension's share in the cosine. `topic` weighs what the pair is about,
# since some words and subjects draw higher or more divided votes than others. `direction` weighs
# how the second text differs from the first.
JOINS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "learned": np.multiply,
    "topic": lambda u, v: (u + v) / 2,
    "direction": np.subtract,
}


def project(
    name: str, paired: PairedVectors, weights: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    return np.concatenate([JOINS[name](u, v) @ weights for _, u, v in paired.blocks(rows)])


class LearnedFeature:
    """Ridge regression on the residuals of the plain cosine."""

    def __init__(self, data: Dataset, seed: int) -> None:
        pairs, targets = data.pairs, data.targets.reshape(len(data), -1)
        self._targets = dict.fromkeys(JOINS, targets[:, 1:] if data.task.positive else targets)
        # Disagreement peaks in the middle of the scale, so similarity is learned from the votes.
        if pairs.target == "disagreement":
            self._targets["learned"] = np.array([[sum(cast) / len(cast)] for cast in pairs.votes])
        self._pairs, self._weights, self._seed = pairs, data.weights, seed
        self.split = assign_folds(pairs, _FOLDS, seed)

    def fit_projection(
        self, texts: PairedVectors, sides: np.ndarray, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Similarity is the label, or the class, that goes most with the cosine, or against it."""
        targets = self._targets["learned"]
        slopes = (cosines - cosines.mean())[:, 0] @ targets
        best = np.abs(slopes).argmax()
        rising = targets[:, best] * np.sign(slopes[best])
        similarity = (rising - rising.min()) / (np.ptp(rising) or 1)
        return projection.fit(texts, sides, similarity, self._weights, self.split)

    def fit(
        self, name: str, paired: PairedVectors, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and each row's values under weights that never saw its fold."""
        groups, target = self._pairs.groups, self._targets[name]
        known = np.hstack([cosines, cosines**2, groups[:, None] == np.unique(groups)], dtype=float)
        line, intercept = ridge.fit(known, target, self._weights, 1e-3)
        spread = target.std(axis=0)
        residuals = (target - known @ line - intercept) / np.where(spread, spread, 1)
        weights, held_out = self._fit(name, paired, residuals, self.split)
        gains = np.bincount(self.split.units, (held_out * residuals).sum(axis=1))
        # Values that run against the labels of new blocks would be read backwards on known ones.
        # A single text has no other feature, so it then learns from within the blocks.
        if "block" in self.split.by and not paired.two and not _clearly_positive(gains):
            within = assign_folds(self._pairs, _FOLDS, self._seed, blocks=False)
            weights, held_out = self._fit(name, paired, residuals, within)
            gains = held_out * residuals
        return (weights, held_out) if gains.sum() > 0 else (0 * weights, 0 * held_out)

    def _fit(
        self, name: str, paired: PairedVectors, residuals: np.ndarray, split: Split
    ) -> tuple[np.ndarray, np.ndarray]:
        solver = ridge.conjugate_gradients if residuals.shape[1] == 1 else np.linalg.solve

        def sums_of(rows: np.ndarray) -> Sums:
            blocks, join = paired.blocks(rows), JOINS[name]
            sums = (Sums.of(join(u, v), residuals[at], self._weights[at]) for at, u, v in blocks)
            return reduce(Sums.plus, sums)

        folds = [np.flatnonzero(held) for _, held in split.folds()]
        sums = list(map(sums_of, folds))
        total = reduce(Sums.plus, sums)

        def trial(penalty: float) -> tuple[np.ndarray, np.ndarray]:
            rests = map(total.minus, sums)
            fits = [rest.solve(penalty * rest.weight + len(total.x), solver)[0] for rest in rests]
            values = [project(name, paired, *each) for each in zip(fits, folds, strict=True)]
            return np.mean(fits, axis=0), split.in_order(values)

        penalties = (_PENALTY,) if paired.two else _TEXT_PENALTIES
        return min(map(trial, penalties), key=lambda each: np.square(each[1] - residuals).sum())


def _clearly_positive(gains: np.ndarray) -> bool:
    """Whether the units' mean is two standard errors above 0."""
    return len(gains) >= _MIN_UNITS and bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)
