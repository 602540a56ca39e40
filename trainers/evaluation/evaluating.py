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
from trainers.data.pairs import Data, Pairs, read_pairs, take_reader
from trainers.evaluation import metrics
from trainers.evaluation import predictions as files
from trainers.runs import RUN_FILE
from trainers.scoring import Scorer
from trainers.tasks import CLASS_TASKS


def evaluate(
    predictions: Any,
    data: Data,
    *,
    reader: Reader | None = None,
    target: str | None = None,
    task: str | None = None,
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
        own = predictions._trainer.task
        if task not in (None, own.name):
            raise UsageError(f"the run's task is {own.name}; drop --task.")
        pairs = read_pairs(data, reader, target or _target_of(predictions, reader), task=own.name)
        own.warn_of_unseen(pairs, "the data")
        return own.score(predictions._outputs(pairs), pairs)
    if not is_path:
        return _of_array(predictions, read_pairs(data, reader, target, task=task))
    lines, decimal = files.read_lines(predictions, reader.options), reader.options.decimal
    if task is None and target is None and files.holds_classes(lines):
        task = "class"
    pairs = read_pairs(data, reader, target, task=task)
    lines = files.join(lines, pairs, str(predictions))
    if task is None and pairs.task == "class" and files.holds_scores(lines):  # Such as yes and no.
        pairs = read_pairs(pairs, reader, task="score")
    if pairs.task == "score":
        return metrics.score(files.scores_in(lines, decimal), pairs)
    shares = files.probabilities_in(lines, decimal)
    return _of_classes(files.classes_in(lines, pairs.task), shares, pairs)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _target_of(scorer: Scorer, reader: Reader) -> str | None:
    """Votes make the labels that the run was trained on."""
    options = reader.options
    listed = (options.raters or options.votes) and not options.label
    return scorer._run.target if listed or options.rater else None


def _of_array(values: Any, pairs: Pairs) -> dict[str, Any]:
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
        return metrics.score(scores, pairs)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f":
        names = _classes_of(pairs)
        if values.shape[1] != len(names) or not np.isfinite(values).all():
            raise InputError(
                f"give finite probabilities for each of the data's {len(names)} classes, in the "
                "order of their names; or give the predicted classes, or the Scorer."
            )
        return CLASS_TASKS[pairs.task](names).at(None).score(values, pairs)
    read: Any = class_name if pairs.task == "class" else class_names
    cells = values.tolist() if hasattr(values, "tolist") else values
    return _of_classes(list(map(read, cells)), {}, pairs)


def _classes_of(pairs: Pairs) -> tuple[str, ...]:
    return tuple(in_order(name for label in pairs.labels for name in names_in(label)))


def _of_classes(decided: list[Any], shares: dict[str, np.ndarray], pairs: Pairs) -> dict[str, Any]:
    task = CLASS_TASKS[pairs.task](tuple(shares) or _classes_of(pairs))
    named = [name for label in decided for name in names_in(label)]
    if named and not task.marks(named).any():
        raise InputError(
            f"no prediction, such as {named[0][:40]!r}, is one of the classes, such as "
            f"{task.classes[0][:40]!r}; check --label and --task."
        )
    task.warn_of_unseen(pairs, "the data")
    return task.score_decided(decided, np.stack([*shares.values()], 1) if shares else None, pairs)
