"""Whether a row fits any class, by how near it lies to the training rows.

A classifier's top probability is a poor sign of that, since it only says which class is nearest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainers.data.splits import assign_folds
from trainers.dataset import Dataset
from trainers.features.extraction import Arrays
from trainers.features.vectors import joined_units, unit
from trainers.solvers.links import Sigmoid
from trainers.steps.names import Names
from trainers.tasks.other import WithOther

# An example of "none of these" counts against a row once it is within this of the nearest row.
EXAMPLE_MARGIN, EXAMPLE_WEIGHT = 0.1, 2.0
MAX_ROWS = 10_000
_KEPT_ROWS = 20  # A sample has so many of every class, however rare, if there is room.
_FOLDS = 20  # A fold lacks few of the rows, so its nearness is close to that of a new row.
_BLOCK_ROWS = 1024
_SLOPE = 3.0  # The logits for each standard deviation of the nearness.


@dataclass(frozen=True, eq=False)
class Scope:
    """`in_scope` is the sigmoid of `slope * (nearness - cut)`.

    A row's nearness is its cosine to the nearest of `rows`, plus that to the nearest of the
    classes' `centres`, less a penalty where one of `others` is about as near as any of `rows`.
    """

    spaces: Sequence[str]
    arrays: Arrays

    @staticmethod
    def fit(
        spaces: Sequence[str], names: Names, train: Dataset, task: WithOther, seed: int
    ) -> Scope:
        """A class without examples has its name in their place."""
        if len(train) > MAX_ROWS:
            train = train.take(_sample(task.marks(train.pairs.labels).argmax(axis=1), seed))
        marks = task.marks(train.pairs.labels)
        x = joined_units([train.tables[space][train.sides[:, 0]] for space in spaces])
        lacking = ~marks[:, :-1].any(axis=0)
        named = joined_units([names[space][lacking] for space in spaces]) if names else x[:0]
        named = named[named.any(axis=1)]

        def of_rows(rows: np.ndarray) -> Scope:
            inside = rows & ~marks[:, -1]
            sums = marks[inside].T.astype(np.float32) @ x[inside]
            arrays = {"rows": np.r_[x[inside], named], "others": x[rows & marks[:, -1]]}
            arrays = {name: each.astype(np.float16) for name, each in arrays.items()}
            return Scope(spaces, arrays | {"centres": np.r_[unit(sums[sums.any(axis=1)]), named]})

        whole = of_rows(np.ones(len(x), bool))
        if not len(x):
            return whole
        split = assign_folds(train.pairs, min(_FOLDS, len(x)), seed)
        nearness = split.out_of_fold(lambda rest, held: of_rows(rest)._nearness(x[held]))
        # The only row of its class is as far from the others as one that fits no class.
        inside, typical = ~marks[:, -1], task.learnable(train.pairs, split)
        return whole._cut(nearness[inside & (typical | ~typical[inside].any())], task.coverage)

    def cut_by(self, inside: Dataset, coverage: float) -> Scope:
        """With the cut that covers that share of these in-scope rows, none of them trained on."""
        return self._cut(self.nearness(inside), coverage)

    def _cut(self, nearness: np.ndarray, coverage: float) -> Scope:
        # A new row lies above the k-th lowest of n with a chance of 1 - k / (n + 1).
        cut = np.quantile(nearness, 1 - coverage, method="weibull")
        slope = _SLOPE / max(nearness.std(), 0.01)
        return Scope(
            self.spaces, self.arrays | {"cut": np.array([cut]), "slope": np.array([slope])}
        )

    def in_scope(self, data: Dataset) -> np.ndarray:
        logits = self.arrays["slope"] * (self.nearness(data) - self.arrays["cut"])
        return Sigmoid().probabilities(logits)

    def nearness(self, data: Dataset) -> np.ndarray:
        return self._nearness(joined_units([data.tables[x][data.sides[:, 0]] for x in self.spaces]))

    def _nearness(self, x: np.ndarray) -> np.ndarray:
        row, centre, other = (_nearest(x, each) for each in self._references)
        return row + centre - EXAMPLE_WEIGHT * np.maximum(0, other - row + EXAMPLE_MARGIN)

    @cached_property
    def _references(self) -> list[np.ndarray]:
        return [self.arrays[name].astype(np.float32) for name in ("rows", "centres", "others")]


def _sample(classes: np.ndarray, seed: int) -> np.ndarray:
    order, turns = np.random.default_rng(seed).permutation(len(classes)), np.zeros(len(classes))
    for each in np.unique(classes):
        own = classes[order] == each
        turns[own] = np.arange(own.sum()).clip(max=_KEPT_ROWS)
    return order[np.argsort(turns, kind="stable")[:MAX_ROWS]]


def _nearest(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    blocks = np.array_split(x, len(x) // _BLOCK_ROWS + 1)
    return np.concatenate([(each @ rows.T).max(axis=1, initial=-1) for each in blocks], dtype=float)
