"""Features that are learned from the labels, a number for each space and class."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from trainers.data.pairs import Pairs
from trainers.features import projection, ridge
from trainers.features.ridge import Sums
from trainers.features.vectors import PairedVectors
from trainers.validation import assign_folds, out_of_fold

_FOLDS = 4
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

    def __init__(
        self, pairs: Pairs, targets: np.ndarray, groups: np.ndarray, weights: np.ndarray, seed: int
    ) -> None:
        targets = targets.reshape(len(pairs), -1)
        if pairs.task == "class" and targets.shape[1] == 2:
            targets = targets[:, 1:]
        self._targets = dict.fromkeys(JOINS, targets)
        # Disagreement peaks in the middle of the scale, so similarity is learned from the votes.
        if pairs.target == "disagreement":
            self._targets["learned"] = np.array([[sum(cast) / len(cast)] for cast in pairs.votes])
        self._weights = weights
        self._groups = groups[:, None] == np.unique(groups)
        self._folds = assign_folds(pairs, _FOLDS, seed).parts
        self._penalties = (_PENALTY,) if pairs.paired else _TEXT_PENALTIES

    def fit_projection(
        self, texts: PairedVectors, sides: np.ndarray, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Similarity is the label, or the class, that goes most with the cosine, or against it."""
        targets = self._targets["learned"]
        slopes = (cosines - cosines.mean())[:, 0] @ targets
        best = np.abs(slopes).argmax()
        rising = targets[:, best] * np.sign(slopes[best])
        similarity = (rising - rising.min()) / (np.ptp(rising) or 1)
        return projection.fit(texts, sides, similarity, self._weights, self._folds)

    def fit(
        self, name: str, paired: PairedVectors, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and each row's values under weights that never saw its fold."""
        known = np.hstack([cosines, cosines**2, self._groups], dtype=float)
        target = self._targets[name]
        line, intercept = ridge.fit(known, target, self._weights, 1e-3)
        spread = target.std(axis=0)
        residuals = (target - known @ line - intercept) / np.where(spread, spread, 1)
        solver = ridge.conjugate_gradients if target.shape[1] == 1 else np.linalg.solve

        def sums_of(fold: int) -> Sums:
            blocks = paired.blocks(np.flatnonzero(self._folds == fold))
            sums = (
                Sums.of(JOINS[name](u, v), residuals[i], self._weights[i]) for i, u, v in blocks
            )
            return reduce(Sums.plus, sums)

        sums = list(map(sums_of, range(self._folds.max() + 1)))
        total = reduce(Sums.plus, sums)

        def trial(penalty: float) -> tuple[np.ndarray, np.ndarray]:
            fitted = []

            def fit_predict(_: np.ndarray, held: np.ndarray) -> np.ndarray:
                others = total.minus(sums[self._folds[held][0]])
                fitted.append(others.solve(penalty * others.weight + len(total.x), solver)[0])
                return project(name, paired, fitted[-1], np.flatnonzero(held))

            held_out = out_of_fold(self._folds, fit_predict)
            return np.mean(fitted, axis=0), held_out

        return min(map(trial, self._penalties), key=lambda x: np.square(x[1] - residuals).sum())
