"""`evaluate`: a file of predictions, an array or a run, against labelled data."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Set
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
from trainers.data.checks import check_positive
from trainers.data.classes import class_name, class_names, in_order, listed, names_in
from trainers.data.numbers import to_number
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    check_labelling,
    join_one_scale,
    read_pairs,
    read_rows,
    read_sets,
    take_reader,
    to_pairs,
)
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.predictions import Predictions
from trainers.runs.held_out import read_baseline
from trainers.runs.loading import OpenRun
from trainers.runs.record import RUN_FILE
from trainers.scoring import Scorer
from trainers.selection.baselines import NAMES, Named, from_scored_rows
from trainers.selection.validation import score
from trainers.tasks import TASKS, task_of
from trainers.tasks.other import IN_SCOPE, WithOther

log = logging.getLogger(__name__)


@verb(Evaluate)
def evaluate(options: Evaluate) -> dict[str, Any]:
    """Score a run, a `Scorer`, a file from `predict`, a submission or an array, against labels.

    A file's rows are joined by id where both sides have one, else by texts, else by order. An array
    is in the data's order, and holds scores, classes, or a column of probabilities for each class
    by name; `positive` names one of its two classes. `threshold`, `shards`, `model` and `device`
    are for a run, as in `Scorer.load`. The rows that a run was trained on are left out, and counted
    as `seen`. `metric` gets the interval and the baseline; it defaults to a run's own. `other`
    names the predictions' answer for a row that fits no class, whose column is the last.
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
    predictions = (_of_file if _is_path(given) else _of_array)(given, options, reader)
    task = predictions.task.ranked_by(options.metric, predictions.pairs)
    if METRICS[task.metric].of_positive and not (options.positive or _is_path(given)):
        check_positive(predictions.pairs, task.positive)  # A file's columns say which it is.
    data = Dataset.of(task.arranged(predictions.pairs), task)
    predictions = replace(predictions, task=task, pairs=data.pairs)
    return score(predictions, from_scored_rows(data, [])).scores


def _of_run(opened: OpenRun, options: Evaluate, reader: Reader) -> dict[str, Any]:
    task, run = opened.pipeline.task, opened.run
    if options.task not in (None, task.name) or options.positive not in (None, task.positive):
        raise UsageError(f"the run has its own task ({task.name}); drop --task and --positive.")
    if options.other not in (None, run.other):
        raise UsageError("a run has its own answer for none of the classes, or none; drop --other.")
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
    pairs = read_pairs(parts, reader, target, task=task.name)
    task = task.ranked_by(options.metric, pairs)
    before = opened.truncated
    data = replace(opened.dataset(task.arranged(pairs)), task=task)
    warn_of_truncation(opened.truncated - before)
    predictions = replace(opened.pipeline.predict(data), task=task)
    if (seen := opened.seen(pairs)) is None:
        log.warning("This older run cannot tell which rows it was trained on, so all are scored.")
    else:
        predictions = replace(predictions, seen=seen)
    baselines = _baselines(opened, data)
    return score(predictions, baselines, keep_leaks=not options.drop_leaks).scores


def _baselines(opened: OpenRun, data: Dataset) -> Iterable[Named]:
    spaces, task = opened.pipeline.vector_spaces, data.task
    stored = read_baseline(opened.folder, opened.run, spaces)
    lacks_probabilities = stored and task.calibrated and not stored.task.output
    if stored and not (lacks_probabilities and task.metric == task.loss_metric):
        predictions = stored.predict(data)
        return [(NAMES[stored.kind], replace(predictions, task=task))]
    if not data.pairs.paired:
        log.info(
            "No TF-IDF baseline is at hand: `train` keeps one for its metric in the run's folder."
        )
    return from_scored_rows(data, spaces)


def _of_file(path: PathLike, options: Evaluate, reader: Reader) -> Predictions:
    lines = files.read_lines(path, reader.options)
    decimal, task = reader.options.decimal, options.task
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
    if shares and options.other is None and files.has_added(lines[0], IN_SCOPE):
        options = replace(options, other=[*shares][-1])  # As `predict` writes it.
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

    return join_one_scale(read_sets(options.data, reader, options.target, True, task, takes))


def _of_classes(
    pairs: Pairs, names: list[str], outputs: Any, decided: Any, options: Evaluate
) -> Predictions:
    kind: Any = TASKS[pairs.task]
    labels = in_order(name for label in pairs.labels for name in names_in(label))
    task = kind.named(names or labels, options.positive)
    said = [name for label in decided or () for name in names_in(label)]
    if said and not task.marks(said).any():
        raise InputError(
            f"no prediction, such as {said[0][:40]!r}, is one of the classes, such as "
            f"{task.classes[0][:40]!r}; check --label and --task."
        )
    if options.other is not None:
        # A predicted class that no row has would otherwise count as that answer.
        task = WithOther.beside(task.with_unseen(said), options.other, None)
    names = names or list(task.classes)
    if outputs is not None and (outputs.shape[1] != len(names) or not np.isfinite(outputs).all()):
        raise InputError(
            f"give finite probabilities for each of the data's {len(names)} classes, in the "
            f"order {listed(names)}; or give the predicted classes, or the Scorer."
        )
    if options.other is not None and outputs is not None:
        outputs = outputs @ task.marks(names)
    return Predictions.given(task, pairs, outputs, decided)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
