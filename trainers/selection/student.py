"""Fitting a student: heads over cached vectors first, and fine-tuning where they fall short."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trainers.data.pairs import Pairs
from trainers.data.splits import Split, holdout
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection.cross_fit import FOLDS, usual_split
from trainers.selection.search import Search, Trial, mean
from trainers.steps.scope import Scope
from trainers.tasks import Task
from trainers.tasks.other import WithOther

log = logging.getLogger(__name__)

# What compares a student's answers with its teacher's, in each task.
AGREEMENT = {"class": "accuracy", "multilabel": "micro_f1", "score": "spearman"}
FINE_TUNING = {"pool": "mean", "epochs": 4, "learning_rate": 1e-4, "dropout": 0, "validation": 0.05}
MIN_HELD_OUT = 20
_MAX_HELD_OUT = 1000
_SCOPE_ROWS = 4000  # Their vectors take 3 MB at a width of 384.


class Student(NamedTuple):
    pipeline: Pipeline
    trainer: str
    candidates: list[dict[str, Any]]  # Each one's agreement on the rows that chose among them.


def heads(task: Task, paired: bool, directed: bool) -> dict[str, dict[str, Any]]:
    """Each trainer's settings. Their features need only vectors, so a student can be exported."""
    linear = mlp = ["vector"]
    if paired:
        summaries = ["cosine", "standard", *["learned", "topic", "projected"] * (not task.classes)]
        mlp = [*summaries, "diff", "product"]
        linear = mlp if task.classes else summaries
    usual = {"directed": False}  # That setting would add a feature of the words.
    return {
        "linear": usual | {"features": linear + ["delta"] * directed},
        "mlp": usual | {"features": mlp + ["delta"] * directed, "epochs": 20},
    }


def hold_out(pairs: Pairs, eligible: np.ndarray, share: float, seed: int) -> Split | None:
    """A share of the eligible rows that are linked to no others; None if those are too few."""
    if eligible.sum() * share < MIN_HELD_OUT:
        return None
    split = holdout(pairs, min(share, _MAX_HELD_OUT / eligible.sum()), seed, scored=True)
    held = split.held & ~np.isin(split.units, split.units[~eligible])
    return replace(split, parts=held - 1) if held.sum() >= MIN_HELD_OUT / 2 else None


def match_scope(student: Pipeline, train: Dataset, teacher: Predictions) -> None:
    """Give it the cut for "none of these" at which it rejects as many new rows as the teacher.

    At the teacher's own coverage, it would reject that share again of the rows that were accepted.
    """
    task, seed = student.task, student.resources.seed
    assert isinstance(task, WithOther)
    if (split := hold_out(train.pairs, ~teacher.seen, 0.25, seed)) is None:
        return
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~split.held))
    kept = others[np.argsort(~teacher.seen[others], kind="stable")[:_SCOPE_ROWS]]
    scope = Scope.fit([space.id for space in student.spaces], {}, train.take(kept), task, seed)
    accepted = np.mean([answer != task.other for answer in teacher.take(split.held).decided])
    student.scope = scope.cut_by(train.take(split.held), float(accepted))


def fit_student(
    heads: Sequence[Trial],
    fine_tuned: Pipeline | None,
    train: Dataset,
    split: Split | None,
    min_agreement: float,
) -> Student:
    """`split` has rows that are new to the teacher. Without it, only the heads are compared."""
    metric, seed = METRICS[train.task.metric], heads[0].pipelines[0].resources.seed
    search = Search(heads, metric, FOLDS, split or usual_split(train.pairs, seed)).fit(train)
    candidates = [x.trial.about | {"agreement": mean(metric, x.result)} for x in search.ranked]
    student = Student(search.best, search.ranked[0].trial.about["trainer"], candidates)
    if split is None or (reached := candidates[0]["agreement"] or 0) >= min_agreement:
        return student
    if fine_tuned is None:
        log.info(
            "The head's agreement is %.3f, under --min-agreement %g. A student with --other or "
            "a static encoder cannot be fine-tuned; more unlabelled texts may help.",
            *(reached, min_agreement),
        )
        return student
    log.info(
        "The head's agreement is %.3f, under --min-agreement %g, so the encoder is fine-tuned.",
        *(reached, min_agreement),
    )
    # It is kept as it is, since a second fit with the held-out rows would double the time.
    predictions = fine_tuned.fit(train.take(~split.held), ships=False).predict(
        train.take(split.held)
    )
    agreement = predictions.take(~predictions.seen).score(metric)
    candidates.append({"trainer": "siamese", "agreement": agreement})
    return Student(fine_tuned, "siamese", candidates) if (agreement or 0) > reached else student
