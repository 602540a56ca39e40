"""`train`: from labelled rows and cached vectors to a run."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

from embedcache import UsageError
from embedcache.files import Output
from trainers import pacing
from trainers.api import budgeting
from trainers.api.experiment import Experiment
from trainers.api.options import Train, verb
from trainers.api.preparing import Training
from trainers.data.pairs import among
from trainers.data.reading import is_given
from trainers.data.splits import Split, holdout
from trainers.explaining.neighbours import write_labelled
from trainers.models.base import write_state
from trainers.pipeline import Pipeline
from trainers.runs.held_out import HeldOut, write_baseline
from trainers.runs.record import Run
from trainers.selection.cross_fit import FOLDS, cost_of, given_folds, usual_split
from trainers.selection.validation import Validated, validate

log = logging.getLogger(__name__)


@verb(Train)
def train(options: Train) -> dict[str, Any]:
    """Train, score the dev and test rows, save the run, and return a report of it.

    The data are paths, DataFrames or lists of dicts; keywords such as `text` and `label` name their
    columns. `space`, `model` and `Cache`'s keywords pick the spaces. `out` defaults to a folder in
    runs/. `task` is as in `read_pairs`.

    Without `dev`, the dev score comes from cross-validation; `cv` asks for so many folds of all the
    rows. `metric` gets the interval and the baseline. Training rows that duplicate a dev or test
    row are dropped, unless `drop_leaks` is False. The run records `command`, or else this call.

    `classes` lists the classes' names, or maps them to descriptions, or is a table of `name` and
    `description`. Without `train`, they alone make the model. `other` is the answer for a row that
    fits no class, and `coverage` the share of the rest that get a class (0.95).
    """
    if options.cv is not None and is_given(options.dev):
        raise UsageError("give --dev or --cv, not both.")
    experiment = Training.of(options, "train")
    with checkpoints(experiment):
        pipeline = experiment.pipeline_with()
        split = dev_split(experiment, pipeline, options.cv)
        pipeline = budgeting.plan(pipeline, experiment.data["train"], 1 + cost_of(split))
        experiment.auxiliary = pipeline.resources.auxiliary
        with pacing.progress(options.progress):
            validated = validate(pipeline, experiment.data, split, not options.drop_leaks)
        return save(experiment, validated, experiment.output, about(experiment))


def dev_split(
    experiment: Experiment, pipeline: Pipeline, cv: int | None, folds: int = FOLDS
) -> Split | None:
    """The training rows that give the dev score, if any are to."""
    pairs = experiment.rows["train"]
    share, seed = pipeline.settings.holdout, pipeline.resources.seed
    if not pairs or "dev" in experiment.rows or (share == 0 and cv is None):
        return None
    if cv is not None:
        split = given_folds(pairs, cv, seed)
    else:
        split = (
            holdout(pairs, share, seed, scored=True)
            if share
            else usual_split(pairs, seed, pipeline.slow or experiment.plans_fine_tuning, folds)
        )
    if among(pairs, experiment.encoders_seen)[split.held].all():
        return None
    if experiment.task.learnable(pairs, split).mean() < 0.5:
        log.warning(
            "There is no dev score: most rows are the only ones of their class, so a model of the "
            "others cannot predict them. Add rows, or give --dev."
        )
        return None
    split.warn("The dev rows are split")
    return split


def about(experiment: Training, changes: Sequence[str] = ()) -> dict[str, Any]:
    changed = sorted({*experiment.changes, *changes})
    return {
        "trainer": experiment.trainer,
        "preset": experiment.options.preset,
        "changed": changed,
    }


def describe(experiment: Experiment, pipeline: Pipeline, **fields: Any) -> Run:
    """The record of a fitted pipeline. `fields` name its trainer, and whatever else is known."""
    return Run(
        settings=asdict(pipeline.settings),
        seed=pipeline.resources.seed,
        spaces=pipeline.spaces,
        shards=str(experiment.shards),
        task=pipeline.task.name,
        curves=pipeline.model.curves,
        tried=pipeline.tried,
        untried=pipeline.untried,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - experiment.started, 2),
        **pipeline.task.record() | experiment.record() | fields,
    )


def save(
    experiment: Experiment, validated: Validated, output: Output, fields: dict[str, Any]
) -> dict[str, Any]:
    """Write the run, and return its report."""
    from trainers.reports.plots import save_plots

    pipeline, parts = validated.pipeline, validated.parts
    experiment.frozen.clear()
    if pipeline.untried:
        log.info("The budget left no time for %d of the candidates.", pipeline.untried)
    held = {
        name: HeldOut.of(x.predictions, x.units, experiment.keeps_texts(x.predictions.pairs))
        for name, x in parts.items()
    }
    metrics = {name: part.scores for name, part in parts.items()}
    rows = {name: part.predictions.pairs.digest for name, part in parts.items()}
    run = describe(experiment, pipeline, metrics=metrics, rows=rows, **fields)
    with output.writing() as draft:
        write_state(draft, *pipeline.state(draft))
        for name, each in held.items():
            each.write(draft, name)
        if validated.baseline:
            write_baseline(draft, validated.baseline)
        write_labelled(draft, experiment.labelled, pipeline.vector_spaces)
        save_plots(draft, run, held)
        run.write(draft)
    return {
        "run": str(output.path),
        "trainer": run.trainer,
        "task": run.task,
        "signature": run.signature,
        "spaces": [each.id for each in run.spaces],
        "pairs": len(experiment.rows["train"]),
        "leaks": experiment.leaks,
        "truncated": run.truncated,
        **({"classes": list(run.classes), "threshold": run.threshold} if run.classes else {}),
        **(
            {"thresholds": dict(zip(run.classes, run.thresholds, strict=True))}
            if run.thresholds
            else {}
        ),
        **({"fields": {each["name"]: each["kind"] for each in run.fields}} if run.fields else {}),
        **({"other": run.other, "coverage": run.coverage} if run.other else {}),
        **({"names": True} if pipeline.names else {}),
        **({"positive": run.positive} if run.positive else {}),
        **({"chosen": pipeline.chosen} if pipeline.chosen else {}),
        **metrics,
        **({"tried": pipeline.tried} if pipeline.tried else {}),
        "seconds": round(time.monotonic() - experiment.started, 2),
    }


@contextmanager
def checkpoints(experiment: Training) -> Iterator[None]:
    decisive = experiment.settings(), experiment.options.seed, experiment.rows["train"].digest
    with checkpoint_folder(experiment.output, repr(decisive)) as experiment.checkpoints:
        yield


@contextmanager
def checkpoint_folder(output: Output, decisive: str) -> Iterator[Path]:
    """Give fine-tuning a folder beside the run, which is kept until the run has been saved."""
    run = output.path.resolve()
    folder = run.with_name(f"{run.name}-{sha256(decisive.encode()).hexdigest()[:8]}.checkpoint")
    try:
        yield folder
    except BaseException:
        if folder.exists():
            log.warning("The same command resumes from %s. Delete it to start afresh.", folder)
        raise
    shutil.rmtree(folder, ignore_errors=True)
