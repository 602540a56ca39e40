"""Label Studio: JSON, with a task a row, and JSON-MIN and CSV, with an annotation a row."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from embedcache.errors import InputError
from embedcache.tables.columns import CLASS_LABELS, ROLES, by_name, plain, usual_texts
from embedcache.tables.known import Layout
from embedcache.tables.layouts.export import (
    Export,
    Picks,
    objects_in,
    texts_among,
    whole,
    with_answers,
)
from embedcache.tables.lists import parsed
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table, as_string, is_blank

log = logging.getLogger(__name__)

_CLASSES = ("choices", "taxonomy")
_SCORES = ("rating", "number")
_OF_TASK = {"id", "data", "annotations", "completions", "predictions", "meta"}
_OF_ANNOTATION = {"id", "annotator", "annotationid"}
_BOOKKEEPING = {*_OF_ANNOTATION, "createdat", "updatedat", "leadtime", "agreement"}


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    if isinstance(table.first.get("data"), dict):
        done = (table.first.get(key) for key in ("annotations", "completions"))
        if any(isinstance(x, list) for x in done) or table.first.keys() <= _OF_TASK:
            return _tasks(table, labels)
    flat = {*map(plain, table.columns)} >= _OF_ANNOTATION
    return _annotations(table, options, labels) if flat else None


def _tasks(table: Table, labels: bool) -> Export:
    shown = [name.removeprefix("data.") for name in table.columns if name.startswith("data.")]

    records = (
        (place, task["data"] | task if isinstance(task.get("data"), dict) else task)
        for place, task in table.records
    )
    table = replace(table, columns=list(dict.fromkeys([*shown, *table.columns])), records=records)
    if not labels:
        return Export(table, texts=texts_among(shown))
    table, tasks = whole(table)
    questions: dict[str, bool] = {}  # Whether each is answered with classes
    for task in tasks:
        with suppress(AttributeError, LookupError, TypeError, ValueError, InputError):
            for annotation in _annotations_of(task):
                questions |= {q: isinstance(x, Picks) for q, x in _results(annotation).items()}

    def answers(task: Record) -> Record:
        votes: Record = {question: {} for question in questions}
        for annotation in _annotations_of(task):
            rater, results = annotation.get("completed_by", "unnamed"), _results(annotation)
            rater = as_string(
                rater.get("email") or rater["id"] if isinstance(rater, dict) else rater
            )
            for question, of_classes in questions.items():
                if annotation.get("was_cancelled") or annotation.get("skipped"):
                    votes[question].setdefault(rater, NoAnswer("cancelled"))
                else:
                    votes[question][rater] = results.get(question, Picks() if of_classes else None)
        return votes

    flags = {question: {"votes": question} for question in questions}
    return Export(with_answers(table, answers)[0], flags, texts_among(shown))


def _annotations_of(task: Record) -> list[Record]:
    return objects_in(task.get("annotations") or task.get("completions"))


def _results(annotation: Record) -> Record:
    """The answers about the whole text. Those about a region of it, and comments, are no labels."""
    values = {
        x.get("from_name"): x.get("value") or {}
        for x in annotation.get("result") or ()
        if "start" not in (x.get("value") or {})
    }
    return {str(name): x for name, value in values.items() if (x := _answer(value)) is not None}


def _answer(value: Record) -> Any:
    for kind in _CLASSES:
        if kind in value:  # A taxonomy's class is its whole path.
            return Picks(" / ".join(x) if isinstance(x, list) else x for x in value[kind])
    if "selected" in value:
        return Picks([value["selected"]])
    return next((value[kind] for kind in _SCORES if kind in value), None)


def _annotations(table: Table, options: ReadOptions, labels: bool) -> Export:
    """These files do not say which columns were shown and which are answers, but by their order."""
    if not labels:
        return Export(table)
    columns = {plain(name): name for name in table.columns}
    table, records = whole(table)
    answered = {name for record in records for name in _after_id(record)}
    nested = {name for name in table.columns if name.rpartition(".")[0] in table.columns}
    taken = by_name(*options.column, options.text_a, options.text_b, *options.fields)
    own = [x for x in table.columns if x not in nested and plain(x) not in _BOOKKEEPING | taken]
    named = [name for name in own if plain(name) in map(plain, options.labels)]
    others = [name for name in own if plain(name) not in usual_texts(own)]
    others = [name for name in others if name in answered] or others
    usual = [name for name in others if plain(name) in (*ROLES["label"], *CLASS_LABELS)]
    questions = [] if len(options.labels) > 1 else named or usual or others
    if not options.labels and len(usual) == 1 < len(others):
        log.info("%s: %r is taken as the answer; --label names another.", table.name, usual[0])
    scores = set()

    def answer(record: Record, question: str) -> Any:
        if is_blank(cell := record.get(question)):
            return NoAnswer() if is_blank(record.get(columns["annotationid"])) else Picks()
        # One choice is written bare, and may be "(a, b)" or "[other]".
        value = parsed(cell) if str(cell).startswith(("{", "[{", '["')) else cell
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0]
        if not isinstance(value, dict):
            return value if isinstance(value, list) else Picks([value])
        if value.keys() & {*_SCORES}:
            scores.add(question)
        found = None if "start" in value else _answer(value)
        return [value] if found is None else found

    table, _ = with_answers(table, lambda record: {x: answer(record, x) for x in questions})
    repeated = len({as_string(record.get(columns["id"])) for record in records}) < len(records)
    table = replace(table, layout=Layout((), tuple(scores)) if scores else None)
    flags = {question: {"label": question} for question in questions}
    return Export(table, flags, rater=columns["annotator"] if repeated else None)


def _after_id(record: Record) -> list[str]:
    """JSON-MIN has the task's data, its id, the answers and then the annotator. CSV is sorted."""
    after = list(dropwhile(lambda name: name != "id", record))
    return after if "annotator" in after else []
