"""Features that are learned from the labels, one number for each space."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from trainers.data.pairs import Pairs
from trainers.features import ridge
from trainers.features.ridge import Sums
from trainers.features.vectors import PairedVectors
from trainers.validation import assign_folds, out_of_fold

_FOLDS = 4
_PENALTY = 3.0  # times the total weight; the inputs have about unit variance

# `learned` weighs each dimension's share in the cosine. `topic` weighs what the pair is about,
# since some words and subjects draw higher or more divided votes than others.
JOINS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "learned": np.multiply,
    "topic": lambda u, v: (u + v) / 2,
}


def project(
    name: str, paired: PairedVectors, weights: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    return np.concatenate([JOINS[name](u, v) @ weights for _, u, v in paired.blocks(rows)])


class LearnedFeature:
    """Ridge regression on the residuals of the plain cosine."""

    def __init__(self, pairs: Pairs, groups: np.ndarray, weights: np.ndarray, seed: int) -> None:
        # Disagreement peaks in the middle of the scale, so similarity is learned from the votes.
        by_votes = pairs.target == "disagreement"
        similarity = np.array([sum(v) / len(v) for v in pairs.votes]) if by_votes else pairs.labels
        self._targets = {"learned": similarity, "topic": pairs.labels}
        self._weights = weights
        self._groups = groups[:, None] == np.unique(groups)
        self._folds = assign_folds(pairs, _FOLDS, seed).parts

    def fit(
        self, name: str, paired: PairedVectors, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and each pair's value under weights that never saw its fold."""
        known = np.hstack([cosines, cosines**2, self._groups], dtype=float)
        target = self._targets[name]
        line, intercept = ridge.fit(known, target, self._weights, 1e-3)
        residuals = ((target - known @ line - intercept) / (target.std() or 1))[:, None]

        def sums_of(fold: int) -> Sums:
            blocks = paired.blocks(np.flatnonzero(self._folds == fold))
            sums = (
                Sums.of(JOINS[name](u, v), residuals[i], self._weights[i]) for i, u, v in blocks
            )
            return reduce(Sums.plus, sums)

        sums = list(map(sums_of, range(self._folds.max() + 1)))
        total, fitted = reduce(Sums.plus, sums), []

        def fit_predict(_: np.ndarray, held: np.ndarray) -> np.ndarray:
            others = total.minus(sums[self._folds[held][0]])
            penalty = _PENALTY * others.weight + len(total.x)
            fitted.append(others.solve(penalty, ridge.conjugate_gradients)[0])
            return project(name, paired, fitted[-1], np.flatnonzero(held))

        held_out = out_of_fold(self._folds, fit_predict)
        return np.mean(fitted, axis=0), held_out
