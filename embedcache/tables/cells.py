"""From a table's records to rows of texts."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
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
            votes, raters = _votes(cells, columns)
        except InputError as error:
            reject(place, str(error))
            continue
        id, group, block = (
            None if column is None else as_string(cells.get(column)).strip()
            for column in (columns.id, columns.group, columns.block)
        )
        label = columns.label and ("" if is_blank(x := cells.get(columns.label)) else x)
        ratings = tuple(_rating(cell, abstain) for cell in votes) or None
        record = {name: record[name] for name in kept if name in record} if kept else record
        records: tuple[dict[str, Any], ...] = ()
        if columns.rater and not columns.votes:
            # An empty vote stays "", since among lists of classes it is the empty list.
            label, ratings, records = None, ratings if label != "" else ("",), (record,)
            record = record | {
                name: None for name in (columns.rater, columns.label) if name in record
            }
        code, scale = None if columns.graded else label, columns.scale
        fields = tuple(None if is_blank(x) or x != x else x for x in map(cells.get, columns.fields))
        keys = id, group, block
        yield Row(texts, place, *keys, label, ratings, scale, record, raters, records, code, fields)


def _votes(cells: dict[str, Any], columns: Columns) -> tuple[list[Any], tuple[str, ...] | None]:
    """A row's votes, and who cast them, where the table says."""
    if columns.raters:
        return [cells.get(column) for column in columns.raters], columns.raters
    if columns.votes:
        if (by_rater := _as_object(cell := cells.get(columns.votes))) is not None:
            votes, names = list(by_rater.values()), list(by_rater)
        elif columns.rater:
            votes, names = as_items(cell), as_items(cells.get(columns.rater))
        else:
            return as_items(cell), None
    elif columns.rater:
        votes, names = [cells.get(columns.label or "")], [cells.get(columns.rater)]
        if is_blank(votes[0]) and is_blank(names[0]):  # A row that waits for its first vote.
            return votes, ("",)
    elif isinstance(votes := cells.get("judgments", ()), list):
        names = cells.get("annotators", ())
        if not isinstance(names, list) or len(names) != len(votes):
            return votes, None
    else:
        return [], None
    if len(names) != len(votes):
        raise InputError(f"there are {len(votes)} votes and {len(names)} raters' names")
    if any(isinstance(name, list | dict) for name in names):
        raise InputError(f"{columns.rater!r} holds several names (see --votes)")
    if any(map(is_blank, names)):
        raise InputError("the rater's name is empty")
    return votes, tuple(as_string(name).strip() for name in names)


def _as_object(cell: Any) -> dict[Any, Any] | None:
    """A cell's object: a real one, or one in JSON or Python."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _as_object(parse(cell.strip()))
    return cell if isinstance(cell, dict) else None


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
