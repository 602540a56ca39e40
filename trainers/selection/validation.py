"""Fitting a learner to all the training rows, and scoring it on rows that had no part in it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from embedcache import InputError
from trainers import pacing
from trainers.data.splits import Split, assign_folds
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection.baselines import NAMES, Named, baseline_for
from trainers.selection.bootstrap import units_of
from trainers.selection.cross_fit import FOLDS, Learner, cost_of, cross_fit, joined
from trainers.selection.rank import assess
from trainers.tasks.classes import UNREACHABLE
from trainers.tasks.other import WithOther

log = logging.getLogger(__name__)

_MIN_CUTTING_ROWS = 20
_ZERO_SHOT_ADVICE = "Describe the classes in a table for --classes, or label a few rows for --train"


class Scored(NamedTuple):
    predictions: Predictions
    units: np.ndarray
    scores: dict[str, Any]


class Validated(NamedTuple):
    pipeline: Pipeline
    baseline: Pipeline | None  # None without training rows.
    parts: dict[str, Scored]


def fit(learner: Learner, train: Dataset) -> Pipeline:
    pipeline = learner.fit(train).best
    wanted, task = getattr(pipeline.settings, "min_precision", None), pipeline.task
    if wanted and (task.threshold == UNREACHABLE or not task.output):
        raise InputError(
            f"no threshold gives a precision of {wanted:g} on held-out rows; lower "
            "--min-precision, add rows, or try another trainer or encoder."
        )
    return pipeline


def validate(
    learner: Learner, data: Mapping[str, Dataset], split: Split | None, keep_leaks: bool
) -> Validated:
    """`data` has the training rows, and any dev and test rows. `split` stands in for dev rows."""
    train, parts = data["train"], {}
    with pacing.part("Training", 1 / (1 + cost_of(split))):
        pipeline = fit(learner, train)
    baseline = None
    if len(train):
        baseline = baseline_for(pipeline.task, train.paired, pipeline.vector_spaces).fit(train)
    if baseline and split and not (predictions := cross_fit(learner, train, split)).seen.all():
        named = NAMES[baseline.kind], cross_fit(baseline, train, split)
        parts["dev"] = score(predictions, [named], "the dev rows")
        parts["dev"].scores.update(_origin(split, parts["dev"].scores))
    for part in [part for part in data if part != "train"]:
        pipeline.warn_of_unknown_groups(data[part].pairs)
        baselines = [(NAMES[baseline.kind], baseline.predict(data[part]))] if baseline else []
        if part == "dev" and pipeline.scope:
            predictions, pipeline = _with_cut_from(data[part], pipeline)
        else:
            predictions = pipeline.predict(data[part])
        parts[part] = score(predictions, baselines, f"the {part} set", keep_leaks)
        if not baseline and "advice" in parts[part].scores:
            parts[part].scores["advice"] = _ZERO_SHOT_ADVICE
        parts[part].scores.update({"split_by": "given"} if part == "dev" else {})
    return Validated(pipeline, baseline, parts)


def _with_cut_from(dev: Dataset, pipeline: Pipeline) -> tuple[Predictions, Pipeline]:
    """The dev rows set the cut for "none of these", so each is predicted with the others' cut."""
    task = pipeline.task
    assert isinstance(task, WithOther)
    if (count := int(task.has_class(dev.pairs).sum())) < _MIN_CUTTING_ROWS:
        if not pipeline.task.groups:  # It had no training rows.
            raise InputError(
                f"{count} dev rows have a class, and the cut for {task.other!r} needs "
                f"{_MIN_CUTTING_ROWS}; add some, or give them as --train."
            )
        log.info("Only %d dev rows have a class, so the training rows set the cut.", count)
        return pipeline.predict(dev), pipeline
    split = assign_folds(dev.pairs, FOLDS, pipeline.resources.seed, scored=True)
    folds = [
        pipeline.cut_by(dev.take(rest)).predict(dev.take(held)) for rest, held in split.folds()
    ]
    return replace(joined(folds, dev, split), folds=1), pipeline.cut_by(dev)


def score(
    predictions: Predictions,
    baselines: Iterable[Named],
    name: str = "the data",
    keep_leaks: bool = False,
) -> Scored:
    """Score the rows that the model never saw, beside the best of `baselines` and a constant."""
    seen, task = predictions.seen, predictions.task
    kept = np.ones(len(seen), bool) if keep_leaks else ~seen
    if not kept.any():
        raise InputError(
            f"all {len(seen):,} rows of {name} had a part in training the model or its encoder, so "
            "their score would mean nothing; give other rows."
        )
    if seen.any():
        outcome = (
            "--keep-leaks scores them, which inflates the score"
            if keep_leaks
            else "they are left out"
        )
        log.warning(
            "%d of the %d rows of %s were trained on; %s.", seen.sum(), len(seen), name, outcome
        )

    def scorable(each: Predictions) -> Predictions:
        each = each.keeping_leaks() if keep_leaks else each
        return (replace(each, task=task) if isinstance(task, WithOther) else each).take(kept)

    predictions = scorable(predictions)
    pairs, metric = predictions.pairs, METRICS[task.metric]
    task.warn_of_unseen(pairs, name)
    label, *constant = task.constant(pairs)
    plain = [(label, Predictions.given(task, pairs, *constant))]
    units = units_of(pairs, metric.within_queries)
    scores = assess(predictions, metric, [*((n, scorable(x)) for n, x in baselines), *plain], units)
    return Scored(
        predictions, units.units, scores | ({"seen": int(seen.sum())} if seen.any() else {})
    )


def _origin(split: Split, scores: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"split_by": split.by} | (
        {"folds": len(split)} if len(split) > 1 else {}
    )
    sizes = np.bincount(split.units)
    if "text" in split.by and "block" not in split.by and 3 * sizes.max() > sizes.sum():
        unlike = (
            f"shared texts link {sizes.max() / sizes.sum():.0%} of the rows into one set, which is "
            "never divided. So the dev rows are unlike the training rows: this score is for texts "
            "that training never saw, and --dev gives one for rows like yours"
        )
        found["reason"] = "; ".join(filter(None, [scores.get("reason"), unlike]))
    return found
