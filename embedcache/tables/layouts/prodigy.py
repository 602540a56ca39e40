"""Prodigy's `db-out`: each row is a question, with an `answer` of accept, reject or ignore."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from embedcache.tables.columns import by_name
from embedcache.tables.layouts.export import Export, Picks, objects_in, whole, with_answers
from embedcache.tables.lists import as_items
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table, as_string

_REASONS = {"reject": "rejected", "ignore": "ignored"}


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    columns = {*table.columns}
    hashed = columns & {"_input_hash", "_task_hash", "_view_id"}
    answered = table.first.get("answer") in ("accept", *_REASONS)
    if not (labels and "answer" in columns and (hashed or answered)):
        return None
    question = next((name for name in ("accept", "label") if name in columns), "answer")
    if by_name(*options.labels) == {"answer"}:
        question = "answer"
    elif question == "answer" and "spans" in columns:
        return None
    table, records = whole(table)
    # With a single label, a rejection is an example of the other class.
    binary = question == "label" and len({as_string(x.get("label")) for x in records}) == 1
    accepted = defaultdict(set)
    for record in records:
        if question == "label" and record.get("answer") == "accept":
            accepted[_input(record), _rater(record)].add(as_string(record.get("label")))
    several = any(len(names) > 1 for names in accepted.values())

    def label(record: Record) -> Any:
        if (answer := record.get("answer")) == "reject" and (binary or question == "answer"):
            return f"not {record['label']}" if binary else answer
        if answer != "accept":
            return NoAnswer(_REASONS.get(as_string(answer), "unlabelled"))
        if question == "accept":
            return _chosen(record)
        return [record[question]] if several else Picks([record[question]])

    table, _ = with_answers(table, lambda x: {question: label(x), "_annotator_id": _rater(x)})
    voted = several or len({(_input(x), _rater(x)) for x in records}) > len({*map(_input, records)})
    return Export(table, {question: {"label": question}}, rater="_annotator_id" if voted else None)


def _chosen(record: Record) -> list[Any]:
    """The choice interface's options. One whose id is a number goes by its text."""
    texts = {x["id"]: x.get("text", x["id"]) for x in objects_in(record.get("options"))}
    names = [texts.get(x, x) if isinstance(x, int) else x for x in as_items(record.get("accept"))]
    config = record.get("config")
    multiple = isinstance(config, dict) and config.get("choice_style") == "multiple"
    return names if multiple else Picks(names)


def _input(record: Record) -> str:
    return as_string(record.get("_input_hash", record.get("text")))


def _rater(record: Record) -> str:
    return as_string(record.get("_annotator_id") or record.get("_session_id") or "unnamed")
