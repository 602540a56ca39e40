"""`evaluate`: a file of predictions, an array or a run, against labelled data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.files import PathLike
from embedcache.tables import Reader
from trainers.data.classes import class_name, class_names, in_order, names_in
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    Data,
    check_labelling,
    read_pairs,
    read_rows,
    take_reader,
    to_pairs,
)
from trainers.evaluation import predictions as files
from trainers.evaluation.weighted import System, choose_metric
from trainers.experiments.baselines import cosines_of
from trainers.experiments.held_out import HeldOut
from trainers.runs import RUN_FILE
from trainers.scoring import Scorer
from trainers.tasks import CLASS_TASKS, task_of


def evaluate(
    predictions: Any,
    data: Data,
    *,
    reader: Reader | None = None,
    target: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    threshold: float | None = None,
    shards: PathLike | None = None,
    model: Any = None,
    device: str = "auto",
    **columns: Any,
) -> dict[str, Any]:
    """Score a run, a `Scorer`, a file from `predict`, a submission or an array, against labels.

    A file's rows are joined by id where both sides have one, else by texts, else by order. An array
    is in the data's order, and holds scores, classes, or a column of probabilities for each class
    by name. `threshold`, `shards`, `model` and `device` are for a run, as in `Scorer.load`.
    `metric` gets the interval and the baseline; it defaults to a run's own.
    """
    reader, is_path = take_reader(reader, columns, only=True), _is_path(predictions)
    if is_path and _is_path(data) and str(predictions) == "-" == str(data):
        raise UsageError("only one of the two can be standard input; name a file for the other.")
    if is_path and Path(predictions, RUN_FILE).exists():
        predictions = Scorer.load(
            predictions, shards, model=model, device=device, threshold=threshold
        )
    elif threshold is not None:
        raise UsageError("these predictions are already made; give --threshold with a run.")
    if isinstance(predictions, Scorer):
        return _of_run(predictions, data, reader, target, task, metric)
    if is_path:
        system, pairs = _of_file(predictions, data, reader, target, task)
    else:
        pairs = read_pairs(data, reader, target, task=task)
        system = _of_array(predictions, pairs)
    return HeldOut.of(pairs, system).scores(choose_metric(metric, system.task, pairs), None)


def _of_run(
    scorer: Scorer,
    data: Data,
    reader: Reader,
    target: str | None,
    task: str | None,
    metric: str | None,
) -> dict[str, Any]:
    own, run = scorer._trainer.task, scorer._run
    if task not in (None, own.name):
        raise UsageError(f"the run's task is {own.name}; drop --task.")
    reader = scorer._reader(reader, data, labels=True)
    check_labelling(target, task)
    found = read_rows(data, reader, True)  # Only then is it known which of the run's flags fit.
    target = target or _target_of(scorer, reader)
    parts = [
        rows if isinstance(rows, Pairs) else to_pairs(rows, name, reader, target, True, own.name)
        for name, rows in found
    ]
    pairs = read_pairs(parts, reader, target, task=own.name)
    own.warn_of_unseen(pairs, "the data")
    metric = choose_metric(metric, own, pairs) if metric else run.metric([*run.metrics, ""][0])
    blocks = [(scorer._trainer.predict(x), cosines_of(x)) for x in scorer._blocks(pairs, None)]
    outputs, cosines = (
        None if each[0] is None else np.concatenate(each) for each in zip(*blocks, strict=True)
    )
    return HeldOut.of(pairs, System(own, outputs)).scores(metric, cosines)


def _of_file(
    predictions: PathLike, data: Data, reader: Reader, target: str | None, task: str | None
) -> tuple[System, Pairs]:
    lines, decimal = files.read_lines(predictions, reader.options), reader.options.decimal
    if task is None and target is None and files.holds_classes(lines):
        task = "class"
    pairs = read_pairs(data, reader, target, task=task)
    lines = files.join(lines, pairs, str(predictions))
    if task is None and pairs.task == "class" and files.holds_scores(lines):  # Such as yes and no.
        pairs = read_pairs(pairs, reader, task="score")
    if pairs.task == "score":
        return System(task_of(pairs), files.scores_in(lines, decimal)), pairs
    shares = files.probabilities_in(lines, decimal)
    return _of_classes(files.classes_in(lines, pairs.task), shares, pairs), pairs


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _target_of(scorer: Scorer, reader: Reader) -> str | None:
    """Votes make the labels that the run was trained on."""
    options = reader.options
    listed = (options.raters or options.votes) and not options.label
    return scorer._run.target if listed or options.rater else None


def _of_array(values: Any, pairs: Pairs) -> System:
    wrong = InputError(f"give one finite prediction for each of the {len(pairs)} pairs.")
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
        return System(task_of(pairs), scores)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f":
        names = _classes_of(pairs)
        if values.shape[1] != len(names) or not np.isfinite(values).all():
            raise InputError(
                f"give finite probabilities for each of the data's {len(names)} classes, in the "
                "order of their names; or give the predicted classes, or the Scorer."
            )
        return System(CLASS_TASKS[pairs.task](names).at(None), values)
    read: Any = class_name if pairs.task == "class" else class_names
    cells = values.tolist() if hasattr(values, "tolist") else values
    return _of_classes(list(map(read, cells)), {}, pairs)


def _classes_of(pairs: Pairs) -> tuple[str, ...]:
    return tuple(in_order(name for label in pairs.labels for name in names_in(label)))


def _of_classes(decided: list[Any], shares: dict[str, np.ndarray], pairs: Pairs) -> System:
    task = CLASS_TASKS[pairs.task](tuple(shares) or _classes_of(pairs))
    named = [name for label in decided for name in names_in(label)]
    if named and not task.marks(named).any():
        raise InputError(
            f"no prediction, such as {named[0][:40]!r}, is one of the classes, such as "
            f"{task.classes[0][:40]!r}; check --label and --task."
        )
    task.warn_of_unseen(pairs, "the data")
    return System(task, np.stack([*shares.values()], 1) if shares else None, decided)
