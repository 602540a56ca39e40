"""Argilla's records, flat or nested, of versions 1 and 2. Only submitted responses count."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from embedcache.tables.layouts.export import Export, objects_in, texts_among, with_answers
from embedcache.tables.lists import as_items, parsed
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table, as_string, is_blank

_FLAT = ".responses.users"


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    columns = {*table.columns}
    if columns >= {"annotation", "annotation_agent", "status"}:
        if not labels:
            return None
        return Export(with_answers(table, _validated)[0], {"annotation": {"label": "annotation"}})
    nested = isinstance(table.first.get("fields"), dict) and "responses" in columns
    flat = [name.removesuffix(_FLAT) for name in table.columns if name.endswith(_FLAT)]
    listed = [name for name in table.columns if f"{name}-suggestion" in columns]
    if not (nested or flat or listed):
        return None
    texts = texts_among(table.columns, "fields.")
    if not labels:
        return Export(table, texts=texts)

    def answers(record: Record) -> Record:
        cells: Record = {}
        for question, response in _responses(record, flat, listed):
            status = as_string(response.get("status") or "submitted").strip().casefold()
            vote = response.get("value") if status == "submitted" else NoAnswer(status[:40])
            cells.setdefault(f"{question}.responses", []).append(vote)
            cells.setdefault(question + _FLAT, []).append(response.get("user_id") or "unnamed")
        return cells

    table, added = with_answers(table, answers)
    questions = [name.removesuffix(_FLAT) for name in added if name.endswith(_FLAT)]
    return Export(
        table, {x: {"votes": f"{x}.responses", "rater": x + _FLAT} for x in questions}, texts
    )


def _responses(record: Record, flat: list[str], listed: list[str]) -> Iterator[tuple[str, Any]]:
    """Each response's question, and its `value`, `user_id` and `status`."""
    for question in flat:
        values, users, states = (
            as_items(record.get(f"{question}.responses{end}")) for end in ("", ".users", ".status")
        )
        for value, user, status in zip(values, users, states or [None] * len(values), strict=True):
            yield question, {"value": value, "user_id": user, "status": status}
    for question in listed:
        yield from ((question, response) for response in objects_in(record.get(question)))
    if isinstance(responses := parsed(record.get("responses")), dict):
        yield from ((question, x) for question, own in responses.items() for x in own or ())
    elif isinstance(responses, list):
        for response in responses:
            yield from ((name, response | x) for name, x in (response.get("values") or {}).items())


def _validated(record: Record) -> Record:
    """Version 1's text classification has one annotation a record."""
    status, label = as_string(record.get("status")).lower(), record.get("annotation")
    if is_blank(label):
        return {"annotation": NoAnswer()}
    return {"annotation": NoAnswer(status) if status in ("discarded", "edited") else label}
