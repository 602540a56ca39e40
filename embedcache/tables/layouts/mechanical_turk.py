"""Mechanical Turk's batch results: an assignment a row. Rejected ones do not count."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from embedcache.tables.columns import by_name, plain
from embedcache.tables.layouts.export import Export, Picks, objects_in, texts_among, with_answers
from embedcache.tables.lists import marked
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table, as_string, is_blank

_STANDING = ("approved", "submitted", "pending", "")


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    names = {plain(column): column for column in table.columns}
    if not names.keys() >= {"workerid", "assignmentstatus"}:
        return None
    texts, id = texts_among(table.columns, "input."), names.get("hitid")
    # A column that the user names is an answer too, whatever it has been renamed to.
    named = [names[name] for name in by_name(*options.labels) & names.keys()]
    if not labels:
        return Export(table, texts=texts, id=id)

    def answers(record: Record) -> Record:
        cells = {x: record.get(x) for x in named} | _answers(record, names.get("answertaskanswers"))
        status = as_string(record[names["assignmentstatus"]]).strip().casefold()
        # A reason under Reject is a rejection that has yet to be uploaded.
        status = status if is_blank(record.get(names.get("reject", ""))) else "rejected"
        return cells if status in _STANDING else dict.fromkeys(cells, NoAnswer(status[:40]))

    table, added = with_answers(table, answers)
    questions = {name: {"label": name} for name in added if name.rpartition(".")[0] not in added}
    return Export(table, questions, texts, id, names["workerid"])


def _answers(record: Record, as_json: str | None) -> Record:
    """Crowd elements write either a column for each value, or one cell of JSON."""
    cells = {x: record[x] for x in record if x.lower().startswith("answer.") and x != as_json}
    for form in objects_in(as_json and record.get(as_json)):
        for name, value in form.items():
            inner = value.items() if isinstance(value, dict) else [("", value)]
            cells |= {f"Answer.{name}.{key}".rstrip("."): x for key, x in inner}
    boxes: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, cell in cells.items():
        group, _, option = name.rpartition(".")
        if plain(option) == "labels" and isinstance(cell, str) and not cell.startswith("["):
            cells[name] = cell.split("|") if cell else []
        elif "." in group and plain(option) != "label" and plain(cell) in ("true", "false"):
            boxes[group][option] = cell
    # Radio buttons and check boxes of one name are one question.
    return cells | {group: Picks(marked(own)) for group, own in boxes.items() if len(own) > 1}
