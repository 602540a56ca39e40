"""Fitting a learner to all the training rows, and scoring it on rows that had no part in it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from embedcache import InputError
from trainers import pacing
from trainers.data.splits import Split
from trainers.dataset import Dataset
from trainers.metrics import Metric
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection import baselines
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
    baseline: Pipeline | None  # For single texts.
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
    learner: Learner,
    data: Mapping[str, Dataset],
    split: Split | None,
    metric: Metric,
    keep_leaks: bool,
) -> Validated:
    """`data` has the training rows, and any dev and test rows. `split` stands in for dev rows."""
    train, parts = data["train"], {}
    phases = pacing.steps(range(2), "Training", (1, cost_of(split)))
    next(phases)
    pipeline = fit(learner, train)
    baseline = None if train.pairs.paired else baselines.tf_idf_for(pipeline.task, metric).fit(train)
    next(phases)
    if split and not (predictions := cross_fit(learner, train, split)).seen.all():
        held = _as_read_by(pipeline, train).take(split.held)
        plain = cross_fit(baseline, train, split) if baseline else None
        parts["dev"] = score(predictions, held, metric, plain, "the dev rows", folds=split)
        parts["dev"].scores.update(_origin(split, parts["dev"].scores))
    for name in [name for name in data if name != "train"]:
        pipeline.warn_of_unknown_groups(data[name].pairs)
        predictions = pipeline.predict(data[name])
        plain = baseline.predict(data[name]) if baseline else None
        held = _as_read_by(pipeline, data[name])
        parts[name] = score(predictions, held, metric, plain, f"the {name} set", keep_leaks)
        parts[name].scores.update({"split_by": "given"} if name == "dev" else {})
    return Validated(pipeline, baseline, parts)


def score(
    predictions: Predictions,
    data: Dataset,
    metric: Metric,
    tf_idf: Predictions | None = None,
    name: str = "the data",
    keep_leaks: bool = False,
    folds: Split | None = None,
) -> Scored:
    """Score the rows that the model never saw, beside the best baseline. `data` has the rows."""
    seen = predictions.seen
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
    predictions = (predictions.keeping_leaks() if keep_leaks else predictions).take(kept)
    task, joined = predictions.task, None
    task.warn_of_unseen(predictions.pairs, name)
    if folds and len(folds) > 1 and kept.all():
        joined = replace(folds, parts=folds.parts[folds.held])
    plain = list(baselines.plain_baselines(task, data.take(kept), joined))
    if tf_idf is not None:  # It was trained on no more than the model was.
        plain.append(
            (baselines.TF_IDF, (tf_idf.keeping_leaks() if keep_leaks else tf_idf).take(kept))
        )
    units = units_of(predictions.pairs)
    scores = assess(predictions, metric, plain, units)
    return Scored(
        predictions, units.units, scores | ({"seen": int(seen.sum())} if seen.any() else {})
    )


def _as_read_by(pipeline: Pipeline, data: Dataset) -> Dataset:
    """The cosine that a model is set against is of its own spaces."""
    own = [space.id for space in pipeline.spaces if space.id in data.tables]
    return replace(data, tables={name: data.tables[name] for name in own})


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
