"""Predicting rows by a pipeline that was fitted, and made all its choices, without them."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.data.splits import Split, assign_folds, holdout
from trainers.dataset import Dataset
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions

log = logging.getLogger(__name__)

FEW_ROWS = 1000  # Up to so many, every row is validated in folds. Beyond, a fifth is enough.
FOLDS = 5
_MIN_UNITS = 20


class Learner(Protocol):
    """A pipeline, or a search among pipelines."""

    @property
    def best(self) -> Pipeline: ...
    def again(self) -> Self: ...
    def fit(self, train: Dataset, ships: bool = True) -> Self: ...


def cross_fit(learner: Learner, data: Dataset, split: Split) -> Predictions:
    """Predict each fold by a fresh copy of the learner that has seen none of it."""
    folds = [
        learner.again().fit(data.take(inside), ships=False).best.predict(data.take(held))
        for inside, held in split.folds("Validating")
    ]
    return joined(folds, data, split)


def joined(folds: Sequence[Predictions], data: Dataset, split: Split) -> Predictions:
    """Those of the held-out rows, in their order."""
    decided = [np.fromiter(each.decided, object, len(each)) for each in folds]
    outputs, seen = ([getattr(each, name) for each in folds] for name in ("outputs", "seen"))
    whole: list[Any] = list(map(split.in_order, (outputs, decided, seen)))
    pairs = data.pairs.take(split.held)
    return Predictions(folds[0].task, pairs, whole[0], whole[1].tolist(), whole[2], len(folds))


def usual_split(pairs: Pairs, seed: int, slow: bool = False, folds: int = FOLDS) -> Split:
    """All the folds where rows are few, and one holdout where they are many or a fit is slow.

    A few large units, such as blocks, get a holdout too. Each fold's model would have a level of
    its own, opposite to the fold's, and joining their predictions would make a score far too low.
    """
    if len(pairs) <= FEW_ROWS and not slow:
        split = assign_folds(pairs, min(folds, len(pairs)), seed, scored=True)
        if split.units.max() + 1 >= min(_MIN_UNITS, len(pairs) / 2):
            return split
    return holdout(pairs, 1 / FOLDS, seed, scored=True)


def given_folds(pairs: Pairs, count: int, seed: int) -> Split:
    if not 2 <= count <= len(pairs):
        raise UsageError(f"--cv is {count}; give from 2 to {len(pairs)} folds, at most one a row.")
    if len(split := assign_folds(pairs, count, seed, scored=True)) < count:
        log.warning("By %s, the rows make only %d folds.", split.by, len(split))
    return split


def cost_of(split: Split | None) -> float:
    """What cross-fitting takes, where a fit to all the rows takes 1."""
    return 0.0 if split is None else float(len(split) - split.held.mean())
