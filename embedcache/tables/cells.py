"""From a table's records to rows of texts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Span, Text, fault_of
from embedcache.tables.columns import Columns
from embedcache.tables.rows import ReadOptions, Reject, Row, Table, as_items, as_string, is_blank
from embedcache.tables.shapes import flatten

_OFFSETS = re.compile(r"[^\w-]*(\d{1,9})\s*[-:,]\s*(\d{1,9})[^\w-]*")


def to_text(cell: Any, column: str, offsets: str | None = None) -> Text:
    """Raises InputError with a reason that lacks only its place."""
    if isinstance(cell, Span):
        return cell
    if is_blank(cell):
        raise InputError(f"the text in {column!r} is empty")
    if isinstance(cell, bool) or not isinstance(cell, str | int | float) or cell != cell:
        raise InputError(f"{column!r} holds {str(cell)[:40]}, which is not stored as text")
    if fault := fault_of(text := as_string(cell)):
        raise InputError(f"in {column!r}, {fault.partition(';')[0]}")
    if offsets is None:
        return text
    if not (match := _OFFSETS.fullmatch(offsets)):
        raise InputError(f"the target's offsets are {offsets[:40]!r}, not start:end (see --span)")
    try:
        return Span(text, int(match[1]), int(match[2]))
    except InputError as error:
        raise InputError(str(error).partition(";")[0]) from None


def to_rows(table: Table, columns: Columns, options: ReadOptions, reject: Reject) -> Iterator[Row]:
    nested = any("." in column for column in table.columns)
    kept = table.layout.columns if table.layout and table.layout.assembled else None
    abstain = {"", *(value.strip().casefold() for value in options.abstain)}
    for place, record in table.records:
        cells = flatten(record) if nested else record
        try:
            texts = _texts(cells, columns)
        except InputError as error:
            reject(place, str(error))
            continue
        id, group, block = (
            None if column is None else as_string(cells.get(column)).strip()
            for column in (columns.id, columns.group, columns.block)
        )
        label = columns.label and ("" if is_blank(x := cells.get(columns.label)) else x)
        votes = [cells.get(column) for column in columns.raters]
        if columns.votes:
            votes = as_items(cells.get(columns.votes))
        elif not votes and isinstance(cells.get("judgments"), list):
            votes = cells["judgments"]
        ratings = tuple(_rating(cell, abstain) for cell in votes) or None
        record = {name: record[name] for name in kept if name in record} if kept else record
        yield Row(texts, place, id, group, block, label, ratings, columns.scale, record)


def _texts(cells: dict[str, Any], columns: Columns) -> tuple[Text, ...]:
    if not columns.joined:
        spans = [":".join(as_string(cells.get(name)) for name in span) for span in columns.spans]
        offsets: list[Any] = spans or [None] * len(columns.texts)
        return tuple(map(to_text, map(cells.get, columns.texts), columns.texts, offsets))
    [column] = columns.texts
    for divider in ("\r\n", "\n", "\t", "\\n"):
        if len(halves := as_string(cells.get(column)).split(divider)) == 2:
            return tuple(to_text(half, column) for half in halves)
    raise InputError(f"{column!r} should hold two sentences, separated by one line break or tab")


def _rating(cell: Any, abstain: set[str]) -> Any:
    spelt = as_string(cell).strip().casefold()
    return None if spelt in abstain or re.sub(r"(?<=.)[.,]0+$", "", spelt) in abstain else cell
