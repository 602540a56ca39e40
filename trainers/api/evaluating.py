"""`evaluate`: a file of predictions, an array or a run, against labelled data."""

from __future__ import annotations

import logging
import os
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.files import PathLike
from embedcache.tables import Reader
from trainers.api.options import Evaluate, verb
from trainers.api.vectors import warn_of_truncation
from trainers.data import prediction_files as files
from trainers.data.classes import class_name, class_names, in_order, names_in
from trainers.data.numbers import to_number
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    check_labelling,
    join,
    read_pairs,
    read_rows,
    read_sets,
    take_reader,
    to_pairs,
)
from trainers.dataset import Dataset
from trainers.metrics import METRICS, choose_metric
from trainers.predictions import Predictions
from trainers.runs.held_out import read_baseline
from trainers.runs.loading import OpenRun
from trainers.runs.record import RUN_FILE
from trainers.scorer import Scorer
from trainers.selection.validation import score
from trainers.tasks import TASKS, task_of

log = logging.getLogger(__name__)


@verb(Evaluate)
def evaluate(options: Evaluate) -> dict[str, Any]:
    """Score a run, a `Scorer`, a file from `predict`, a submission or an array, against labels.

    A file's rows are joined by id where both sides have one, else by texts, else by order. An array
    is in the data's order, and holds scores, classes, or a column of probabilities for each class
    by name; `positive` names one of its two classes. `threshold`, `shards`, `model` and `device`
    are for a run, as in `Scorer.load`. The rows that a run was trained on are left out, and counted
    as `seen`. `metric` gets the interval and the baseline; it defaults to a run's own.
    """
    given, reader = options.predictions, take_reader(options.reader, options.flags, only=True)
    if _is_path(given) and _is_path(options.data) and str(given) == "-" == str(options.data):
        raise UsageError("only one of the two can be standard input; name a file for the other.")
    if _is_path(given) and Path(given, RUN_FILE).exists():
        how: Any = {name: getattr(options, name) for name in ("model", "device", "threshold")}
        given = Scorer.load(given, options.shards, **how)
    elif options.threshold is not None:
        raise UsageError("these predictions are already made; give --threshold with a run.")
    if isinstance(given, Scorer):
        return _of_run(given.opened, options, reader)
    predictions = (
        _of_file(given, options, reader) if _is_path(given) else _of_array(given, options, reader)
    )
    task, pairs = predictions.task, predictions.pairs
    metric = choose_metric(options.metric or task.metric, task.kinds(pairs))
    return score(predictions, Dataset.of(pairs, task), metric).scores


def _of_run(opened: OpenRun, options: Evaluate, reader: Reader) -> dict[str, Any]:
    task, run = opened.pipeline.task, opened.run
    if options.task not in (None, task.name) or options.positive not in (None, task.positive):
        raise UsageError(f"the run has its own task ({task.name}); drop --task and --positive.")
    reader = opened.reader(reader, options.data, labels=True)
    check_labelling(options.target, options.task)
    found = read_rows(options.data, reader, True)  # Only then is it known which flags fit.
    # Votes make the labels that the run was trained on.
    first = [rows[0] for _, rows in found if isinstance(rows, list) and rows]
    voted = reader.options.rater or any(row.label is None for row in first)
    target = options.target or (run.target if voted else None)
    parts = [
        rows if isinstance(rows, Pairs) else to_pairs(rows, name, reader, target, True, task.name)
        for name, rows in found
    ]
    before, data = (
        opened.truncated,
        opened.dataset(read_pairs(parts, reader, target, task=task.name)),
    )
    warn_of_truncation(opened.truncated - before)
    predictions, baseline = opened.pipeline.predict(data), read_baseline(opened.folder, run)
    if (seen := opened.seen(data.pairs)) is None:
        log.warning("This older run cannot tell which rows it was trained on, so all are scored.")
    else:
        predictions = replace(predictions, seen=seen)
    metric = METRICS[run.metric([*run.metrics, ""][0])]
    metric = choose_metric(options.metric, task.kinds(data.pairs)) if options.metric else metric
    if baseline and metric.name == task.loss_metric and task.calibrated and not baseline.task.output:
        baseline = None  # It has no probabilities to set against the run's.
    plain = baseline.predict(data) if baseline else None
    return score(predictions, data, metric, plain, keep_leaks=not options.drop_leaks).scores


def _of_file(path: PathLike, options: Evaluate, reader: Reader) -> Predictions:
    lines, decimal, task = (
        files.read_lines(path, reader.options),
        reader.options.decimal,
        options.task,
    )
    if task is None and options.target is None and files.holds_classes(lines):
        task = "class"
    pairs = _labels(options, reader, task, [line.value for line in lines])
    lines = files.join(lines, pairs, str(path))
    if task is None and pairs.task == "class" and files.holds_scores(lines, pairs):
        pairs = read_pairs(pairs, reader, task="score")
    if pairs.task == "score":
        return Predictions.given(task_of(pairs), pairs, files.scores_in(lines, decimal))
    shares = files.probabilities_in(lines, decimal)
    outputs = np.stack([*shares.values()], 1) if shares else None
    return _of_classes(pairs, [*shares], outputs, files.classes_in(lines, pairs.task), options)


def _of_array(values: Any, options: Evaluate, reader: Reader) -> Predictions:
    is_table = isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f"
    cells = values.tolist() if hasattr(values, "tolist") else values
    pairs = _labels(options, reader, options.task, None if is_table else cells)
    wrong = InputError(f"give one finite prediction for each of the {len(pairs)} rows.")
    if len(values) != len(pairs):
        raise wrong
    if pairs.task == "score":
        try:
            scores = np.asarray(values, float)
        except ValueError:
            raise UsageError(
                "the labels are scores, and the predictions are not; see task=."
            ) from None
        if scores.ndim != 1 or not np.isfinite(scores).all():
            raise wrong
        return Predictions.given(task_of(pairs), pairs, scores)
    if is_table:
        return _of_classes(pairs, [], values, None, options)
    read: Any = class_name if pairs.task == "class" else class_names
    return _of_classes(pairs, [], None, list(map(read, cells)), options)


def _labels(options: Evaluate, reader: Reader, task: str | None, values: Any) -> Pairs:
    """Whole numbers are scores beside predictions with fractions, and classes beside a table."""
    metric = METRICS.get(options.metric or "")
    fractions = values is not None and any((to_number(x, "") or 0) % 1 for x in values)

    def takes(kinds: Set[str]) -> bool:
        if fractions or values is None:
            return ("score" in kinds) == fractions
        return metric is None or bool(metric.kinds & kinds)

    return join(read_sets(options.data, reader, options.target, True, task, takes), True)


def _of_classes(
    pairs: Pairs, names: list[str], outputs: Any, decided: Any, options: Evaluate
) -> Predictions:
    kind: Any = TASKS[pairs.task]
    names = names or in_order(name for label in pairs.labels for name in names_in(label))
    if outputs is not None and (outputs.shape[1] != len(names) or not np.isfinite(outputs).all()):
        raise InputError(
            f"give finite probabilities for each of the data's {len(names)} classes, in the "
            "order of their names; or give the predicted classes, or the Scorer."
        )
    task, said = (
        kind.named(names, options.positive),
        [n for x in decided or () for n in names_in(x)],
    )
    if said and not task.marks(said).any():
        raise InputError(
            f"no prediction, such as {said[0][:40]!r}, is one of the classes, such as "
            f"{names[0][:40]!r}; check --label and --task."
        )
    return Predictions.given(task, pairs, outputs, decided)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
