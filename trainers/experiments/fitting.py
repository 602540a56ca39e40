"""Fitting a trainer, with a holdout or in folds."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.evaluation.weighted import System
from trainers.features.inputs import Inputs
from trainers.models.base import Context, Trainer
from trainers.validation import Split, assign_folds, holdout, out_of_fold

log = logging.getLogger(__name__)


class Validation(NamedTuple):
    """Predictions for the training rows that `rows` marks, from fits without them."""

    rows: np.ndarray
    system: System
    split: Split
    reason: str | None = None  # Why their score is flattering, if it is.

    def choosing(self, count: int) -> Validation:
        """As the predictions of the best of so many."""
        reason = f"these folds chose the best of {count} trials, which flatters its score a little"
        return self._replace(reason=reason) if count > 1 else self


def fit(
    kind: type[Trainer],
    settings: Any,
    context: Context,
    train: Inputs,
    dev: Inputs | None,
    validate: bool = True,
) -> tuple[Trainer, Validation | None]:
    """Return the fitted trainer and, with no `dev`, its predictions for any held-out rows."""
    trainer = kind(settings, context)
    if dev is None and settings.holdout and (validate or trainer.watches_dev):
        split = holdout(train.pairs, settings.holdout, context.seed)
        held = train.take(split.parts == 1)
        trainer.fit(train.take(split.parts == 0), held)
        system = System(trainer.task, trainer.predict(held))
        if not trainer.watches_dev:
            trainer = kind(settings, context)
            trainer.fit(train, None)
        return trainer, Validation(split.parts == 1, system, split)
    trainer.fit(train, dev)
    if dev is None and trainer.out_of_fold:
        scores, split = trainer.out_of_fold
        outputs = trainer.finish(scores, train.pairs.take(split.parts >= 0))
        reason = None
        if getattr(settings, "min_precision", None):
            reason = "these rows chose the threshold, which flatters the precision"
        return trainer, Validation(split.parts >= 0, System(trainer.task, outputs), split, reason)
    return trainer, None


def make_folds(pairs: Pairs, count: int, seed: int) -> Split:
    if not 2 <= count <= len(pairs):
        raise UsageError(f"--cv is {count}; give from 2 to {len(pairs)} folds, at most one a row.")
    split = assign_folds(pairs, count, seed)
    split.warn("The folds are split")
    if (made := split.parts.max() + 1) < count:
        log.warning("By %s, the rows make only %d folds.", split.by, made)
    return split


def cross_validate(
    kind: type[Trainer], settings: Any, context: Context, inputs: Inputs, folds: np.ndarray
) -> System:
    """Predict each fold by a model that has seen none of it, nor have its features or threshold.

    Rows in fold -1 are only trained on.
    """
    context, decided = replace(context, checkpoint=None), dict[int, Any]()

    def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
        context.check_time()
        trainer, _ = fit(kind, settings, context, inputs.take(inside), None, validate=False)
        outputs = trainer.predict(inputs.take(held))
        if trainer.task.classes:
            rows = np.flatnonzero(held).tolist()
            decided.update(zip(rows, trainer.task.decide(outputs), strict=True))
        return outputs

    outputs = out_of_fold(folds, fit_predict)
    return System(context.task, outputs, [decided[row] for row in sorted(decided)] or None)
