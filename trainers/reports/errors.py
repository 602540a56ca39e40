"""Where a run errs: its charts, its confusions, and its scores on slices of the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from trainers.predictions import Predictions
from trainers.reports import plots, wording
from trainers.solvers.thresholds import precision_recall
from trainers.tasks import Classes
from trainers.tasks.other import WithOther

_SHOWN_CLASSES = 10
_MIN_BAND = 15  # rows
_MAX_BANDS = 5


def charts(held: Predictions, part: str) -> Iterator[tuple[str, str]]:
    """Each chart's caption and SVG."""
    task = held.task
    if not isinstance(task, Classes):
        yield "Predictions against labels. On the line, they agree.", plots.predictions(held, part)
        return
    wider = task.with_unseen(held.pairs.labels)
    truth, predicted = wider.marks(held.pairs.labels), wider.marks(held.decided)
    yield _confusion(wider, truth, predicted)
    if isinstance(task, WithOther) and 0 < truth[:, -1].sum() < len(truth):
        yield _rejection(task, held.outputs, truth, predicted)
    shares = np.pad(held.outputs, [(0, 0), (0, len(wider.classes) - len(task.classes))])
    shares, truth, predicted = (
        each[:, task.thresholded].ravel() for each in (shares, truth, predicted)
    )
    if truth.any():
        recall, precision, _ = precision_recall(shares, truth)
        hits = (truth & predicted).sum()
        point = (hits / truth.sum(), hits / predicted.sum()) if predicted.any() else None
        which = (
            f"of {task.positive!r}" if task.positive else "over all the classes (micro-averaged)"
        )
        area = np.diff(recall, prepend=0) @ precision
        caption = f"Precision and recall {which}. The average precision is {area:.3f}."
        yield caption, plots.precision_recall(recall, precision, point)
    yield "Calibration. On the line, a probability is right.", plots.calibration(held, part)


def _rejection(
    task: WithOther, outputs: np.ndarray, truth: np.ndarray, predicted: np.ndarray
) -> tuple[str, str]:
    """Rows are turned away one after another, the furthest first."""
    outside, order = truth[:, -1], np.argsort(-outputs[:, -1], kind="stable")
    right = truth[np.arange(len(truth)), outputs[:, :-1].argmax(axis=1)]
    recall = np.r_[0, outside[order].cumsum()] / outside.sum()
    accuracy = (right.sum() - np.r_[0, right[order].cumsum()]) / (~outside).sum()
    point = predicted[outside, -1].mean(), (truth & predicted)[~outside].any(axis=1).mean()
    caption = (
        f"In-scope accuracy against the recall of {task.other!r}, as the cut moves. A lower "
        "--coverage moves it to the right."
    )
    return caption, plots.rejection(recall, accuracy, point)


def _confusion(task: Classes, truth: np.ndarray, predicted: np.ndarray) -> tuple[str, str]:
    caption, shown = "Confusion matrix", np.arange(len(task.classes))
    if cut := len(shown) > _SHOWN_CLASSES + 1:
        errors = (truth != predicted).sum(axis=0)
        shown = np.sort(np.argsort(-errors, kind="stable")[:_SHOWN_CLASSES])
        caption += f" of the {len(shown)} classes with most errors, among {len(task.classes):,}"
    names, has, said = [task.classes[n] for n in shown], truth[:, shown], predicted[:, shown]
    if not task.exclusive:
        counts = np.stack([has & said, has & ~said, ~has & said], axis=2).sum(axis=0)
        columns, axes = ["found", "missed", "false alarm"], ["", "class"]
        return caption + ".", plots.confusion(counts, names, columns, axes)
    counts = has.T.astype(int) @ (np.c_[said, ~said.any(axis=1)] if cut else said)
    columns = [*names, "(others)"] if cut else names
    return caption + ".", plots.confusion(counts, names, columns, ["prediction", "label"])


def confusions(held: Predictions) -> list[list[Any]]:
    """The commonest mistakes, where there are too many classes for the matrix to show them."""
    task = held.task
    if task.name != "class" or len(task.classes) <= _SHOWN_CLASSES + 1:
        return []
    couples = zip(held.pairs.labels, held.decided, strict=True)
    wrong = Counter(compress(couples, held.wrong))
    return [[*couple, count] for couple, count in wrong.most_common(_SHOWN_CLASSES)]


def class_rows(classes: dict[str, Any]) -> list[list[Any]]:
    """The worst first."""
    return [
        [name, own["n"], *(wording.figure(own[key]) for key in ("precision", "recall", "f1"))]
        for name, own in sorted(classes.items(), key=lambda item: item[1]["f1"])
    ]


def length_bands(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """The rows in up to five bands of about equal size, by their length."""
    count = min(_MAX_BANDS, max(2, len(lengths) // _MIN_BAND))
    edges = np.quantile(lengths, np.arange(1, count) / count, method="lower")
    band = np.searchsorted(np.unique(edges), lengths)
    found = [np.flatnonzero(band == number) for number in np.unique(band)]
    return {f"{lengths[rows].min()}–{lengths[rows].max()}": rows for rows in found}
