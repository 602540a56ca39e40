"""A teacher's rows: reading those with and without labels, and labelling them for a student."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from embedcache import InputError
from embedcache.tables import Reader, Row
from trainers.data.classes import listed, names_in
from trainers.data.pairs import Pairs, is_missing
from trainers.data.reading import Data, check_one_scale, read_pairs, read_rows, to_pairs
from trainers.data.votes.weighting import WeightedRow
from trainers.predictions import Predictions
from trainers.runs.loading import OpenRun
from trainers.tasks import Classes, Scores, Task
from trainers.tasks.other import WithOther

log = logging.getLogger(__name__)


def read_for(
    teacher: OpenRun, data: Data, reader: Reader, target: str | None, labels: bool | None
) -> Pairs:
    """Labelled as the teacher's were. Unless `labels` are required, any row may have none."""
    task, reader = teacher.pipeline.task, teacher.reader(reader, data, labels=True)
    found: list[Row] = []
    sets: list[tuple[str, Pairs]] = []
    for name, source in read_rows(data, reader, labels):
        rows = source.rows if isinstance(source, Pairs) else source
        if not rows:
            raise InputError(f"{name} holds no usable rows; check that it is the right file.")
        teacher.check_rows(Pairs(rows))
        if labelled := [row for row in rows if labels or _has_label(row)]:
            if isinstance(source, Pairs):
                part = read_pairs(replace(source, rows=labelled), reader, target, task=task.name)
            else:  # Votes make the labels that the teacher was trained on.
                voted = reader.options.rater or labelled[0].label is None
                rule = target or (teacher.run.target if voted else None)
                part = to_pairs(labelled, name, reader, rule, True, task.name)
            found += part.rows
            sets.append((name, part))
        unlabelled = [] if labels else [row for row in rows if not _has_label(row)]
        found += [replace(row, label=None, ratings=None) for row in unlabelled]
    if not found:
        raise InputError("no data was given; name a file of texts.")
    check_one_scale(sets)
    return Pairs(found)


def _has_label(row: Row) -> bool:
    return not all(map(is_missing, (row.label, *(row.ratings or ()))))


def has_labels(pairs: Pairs) -> np.ndarray:
    return np.array([row.label is not None for row in pairs.rows], bool)


def check_labels(task: Task, pairs: Pairs) -> None:
    """A student has its teacher's classes or scale, and can learn no other label."""
    labelled = pairs.take(has_labels(pairs))
    if isinstance(task, WithOther):  # It has an answer for any other label.
        return task.warn_of_unseen(labelled, "the data")
    for row in labelled.rows:
        if isinstance(task, Scores):
            slack = (task.scale.high - task.scale.low) / 2
            fits = task.scale.low - slack <= row.label <= task.scale.high + slack
            known = f"scale, {task.scale.low:g} to {task.scale.high:g}"
        else:
            assert isinstance(task, Classes)
            fits = task.marks([row.label]).sum() >= len(names_in(row.label))
            known = f"classes ({listed(task.classes)})"
        if not fits:
            raise InputError(
                f"{row.place}: the label {str(row.label)[:40]!r} does not fit the teacher's "
                f"{known}; correct it, or leave it blank for the teacher to fill in."
            )


def predict(teacher: OpenRun, pairs: Pairs) -> Predictions:
    """The teacher's predictions, which know the rows that it has seen."""
    pipeline = teacher.pipeline
    outputs = np.concatenate(list(map(pipeline.outputs, teacher.blocks(pairs))))
    if (seen := teacher.seen(pairs)) is None:
        log.warning("This older run cannot tell which rows it was trained on, so all are scored.")
        seen = np.zeros(len(pairs), bool)
    return Predictions(pipeline.task, pairs, outputs, pipeline.task.decide(outputs), seen)


def answers(predictions: Predictions) -> Pairs:
    """The rows as a student reads them, each labelled with the teacher's answer."""
    labels = (tuple(x) if isinstance(x, list) else x for x in predictions.decided)
    rows = zip(predictions.pairs.rows, labels, strict=True)
    return Pairs([_texts_alone(row, label) for row, label in rows])


def soft_labelled(predictions: Predictions) -> Pairs:
    """As `answers`, with the teacher's probabilities. A row with a true label keeps that."""
    task, given = predictions.task, predictions.pairs
    rows, known = answers(predictions).rows, np.flatnonzero(has_labels(given))
    for at in known.tolist():
        rows[at] = _texts_alone(rows[at], given.rows[at].label)
    if not isinstance(task, Classes):
        return Pairs(rows)
    shares = predictions.outputs.copy()
    shares[known] = task.vote_shares(given.take(known))
    if isinstance(task, WithOther):  # The model learns which class it is, given that it is one.
        shares[:, -1] = 0
        shares[~task.has_class(Pairs(rows))] = np.eye(len(task.classes))[-1]
        shares /= shares.sum(axis=1, keepdims=True)
    return Pairs(
        [
            WeightedRow(**vars(row), shares=dict(zip(task.classes, own, strict=True)))
            for row, own in zip(rows, shares.tolist(), strict=True)
        ]
    )


def _texts_alone(row: Row, label: Any) -> Row:
    return Row(row.texts, row.place, row.id, block=row.block, label=label, cells=row.cells)


def without_fields(pairs: Pairs) -> Pairs:
    return Pairs([replace(row, fields={}) for row in pairs.rows], pairs.target)
