"""Mechanical Turk's batch results: an assignment a row. Rejected ones do not count."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from embedcache.tables.layouts.export import Export, Picks, objects_in, texts_among, with_answers
from embedcache.tables.lists import marked
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table, as_string, is_blank

_STANDING = ("approved", "submitted", "pending", "")
_JSON = "Answer.taskAnswers"


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    if not {*table.columns} >= {"WorkerId", "AssignmentStatus"}:
        return None
    texts, id = texts_among(table.columns, "Input."), "HITId" if "HITId" in table.columns else None
    if not labels:
        return Export(table, texts=texts, id=id)

    def answers(record: Record) -> Record:
        cells = _answers(record)
        status = as_string(record["AssignmentStatus"]).strip().casefold()
        # A reason under Reject is a rejection that has yet to be uploaded.
        status = status if is_blank(record.get("Reject")) else "rejected"
        return cells if status in _STANDING else dict.fromkeys(cells, NoAnswer(status[:40]))

    table, added = with_answers(table, answers)
    questions = {name: {"label": name} for name in added if name.rpartition(".")[0] not in added}
    return Export(table, questions, texts, id, "WorkerId")


def _answers(record: Record) -> Record:
    """Crowd elements write either a column for each value, or one cell of JSON."""
    cells = {name: x for name, x in record.items() if name.startswith("Answer.") and name != _JSON}
    for form in objects_in(record.get(_JSON)):
        for name, value in form.items():
            inner = value.items() if isinstance(value, dict) else [("", value)]
            cells |= {f"Answer.{name}.{key}".rstrip("."): x for key, x in inner}
    boxes: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, cell in cells.items():
        group, _, option = name.rpartition(".")
        if option == "labels" and isinstance(cell, str) and not cell.startswith("["):
            cells[name] = cell.split("|") if cell else []
        elif (
            group != "Answer" and option != "label" and as_string(cell).lower() in ("true", "false")
        ):
            boxes[group][option] = cell
    # Radio buttons and check boxes of one name are one question.
    return cells | {group: Picks(marked(own)) for group, own in boxes.items() if len(own) > 1}
