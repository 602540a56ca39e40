"""Fitting a learner to all the training rows, and scoring it on rows that had no part in it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from embedcache import InputError
from trainers import pacing
from trainers.data.splits import Split
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection.baselines import NAMES, Named, baseline_for
from trainers.selection.bootstrap import units_of
from trainers.selection.cross_fit import Learner, cost_of, cross_fit
from trainers.selection.rank import assess
from trainers.tasks.classes import UNREACHABLE

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    predictions: Predictions
    units: np.ndarray
    scores: dict[str, Any]


class Validated(NamedTuple):
    pipeline: Pipeline
    baseline: Pipeline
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
    baseline = baseline_for(pipeline.task, train.pairs.paired, pipeline.vector_spaces).fit(train)
    name = NAMES[baseline.kind]
    if split and not (predictions := cross_fit(learner, train, split)).seen.all():
        parts["dev"] = score(
            predictions, [(name, cross_fit(baseline, train, split))], "the dev rows"
        )
        parts["dev"].scores.update(_origin(split, parts["dev"].scores))
    for part in [part for part in data if part != "train"]:
        pipeline.warn_of_unknown_groups(data[part].pairs)
        baselines = [(name, baseline.predict(data[part]))]
        parts[part] = score(pipeline.predict(data[part]), baselines, f"the {part} set", keep_leaks)
        parts[part].scores.update({"split_by": "given"} if part == "dev" else {})
    return Validated(pipeline, baseline, parts)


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
        return (each.keeping_leaks() if keep_leaks else each).take(kept)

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
