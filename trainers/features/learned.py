"""Features that are learnt from the labels, one number for each space."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from trainers.data.pairs import Pairs
from trainers.features import ridge
from trainers.features.ridge import Sums
from trainers.features.vectors import PairedVectors
from trainers.validation import assign_folds

_FOLDS = 4
_PENALTY = 3.0  # times the total weight; the inputs have about unit variance

# `learned` weighs each dimension's share in the cosine. `topic` weighs what the pair is about,
# since some words and subjects draw higher or more divided votes than others.
JOINS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "learned": np.multiply,
    "topic": lambda u, v: (u + v) / 2,
}


def taught(
    name: str, paired: PairedVectors, weights: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    return np.concatenate([JOINS[name](u, v) @ weights for _, u, v in paired.blocks(rows)])


class Teacher:
    """Fits a ridge to what the plain cosine leaves unexplained."""

    def __init__(self, pairs: Pairs, groups: np.ndarray, weights: np.ndarray, seed: int) -> None:
        # Disagreement peaks in the middle of the scale, so similarity is learnt from the votes.
        divided = pairs.target == "disagreement"
        similarity = np.array([sum(v) / len(v) for v in pairs.votes]) if divided else pairs.labels
        self._targets = {"learned": similarity, "topic": pairs.labels}
        self._weights = weights
        self._groups = groups[:, None] == np.unique(groups)
        fold = assign_folds(pairs, _FOLDS, seed).parts
        self._parts = [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]

    def teach(
        self, name: str, paired: PairedVectors, cosines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and each pair's value under weights that never saw its fold."""
        known = np.hstack([cosines, cosines**2, self._groups], dtype=float)
        target = self._targets[name]
        line, intercept = ridge.fit(known, target, self._weights, 1e-3)
        rest = ((target - known @ line - intercept) / (target.std() or 1))[:, None]

        def sums_of(rows: np.ndarray) -> Sums:
            blocks = paired.blocks(rows)
            return reduce(
                add,
                (Sums.of(JOINS[name](u, v), rest[at], self._weights[at]) for at, u, v in blocks),
            )

        sums = list(map(sums_of, self._parts))
        total = reduce(add, sums)
        held_out, fitted = np.empty((len(rest), 1), np.float32), []
        for rows, own in zip(self._parts, sums, strict=True):
            others = total - own
            penalty = _PENALTY * others.weight + len(total.x)
            fitted.append(others.solve(penalty, ridge.conjugate_gradients)[0])
            held_out[rows] = taught(name, paired, fitted[-1], rows)
        return np.mean(fitted, axis=0), held_out
