"""From a table's records to rows of texts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Span, Text, fault_of
from embedcache.tables.columns import Columns, plain
from embedcache.tables.rows import ReadOptions, Reject, Row, Table, as_string, is_blank

_OFFSETS = re.compile(r"\W*(\d+)\s*[:,]\s*(\d+)\W*")


def to_text(cell: Any, column: str, offsets: Any = None) -> Text:
    """Raises InputError with a reason that lacks only its place."""
    if is_blank(cell):
        raise InputError(f"the text in {column!r} is empty")
    if isinstance(cell, bool) or not isinstance(cell, str | int | float) or cell != cell:
        raise InputError(f"{column!r} holds {str(cell)[:40]}, which is not stored as text")
    text = as_string(cell)
    if fault := fault_of(text):
        raise InputError(f"in {column!r}, {fault.partition(';')[0]}")
    if offsets is None:
        return text
    if "-" in str(offsets) or not (match := _OFFSETS.fullmatch(str(offsets))):
        raise InputError(f"the target's offsets are {offsets!r}, not start:end")
    try:
        return Span(text, int(match[1]), int(match[2]))
    except InputError as error:
        raise InputError(str(error).partition(";")[0]) from None


def to_rows(table: Table, columns: Columns, options: ReadOptions, reject: Reject) -> Iterator[Row]:
    scale = table.scale
    if plain(columns.label) == "relatednessscore":  # SICK
        scale = (1.0, 5.0)
    elif columns.joined:  # SemRel
        scale = (0.0, 1.0)
    for place, record in table.records:
        try:
            texts = _texts(record, columns)
        except InputError as error:
            reject(place, str(error))
            continue
        id, group, block = (
            None if column is None else as_string(record.get(column)).strip()
            for column in (columns.id, columns.group, columns.block)
        )
        label = None
        if columns.label is not None:
            label = "" if is_blank(record.get(columns.label)) else record[columns.label]
        votes = [record.get(column) for column in columns.raters]
        if not votes and isinstance(record.get("judgments"), list):
            votes = record["judgments"]
        ratings = tuple(_rating(cell, options) for cell in votes)
        yield Row(texts, place, id, group, block, label, ratings or None, scale, record)


def _texts(record: dict[str, Any], columns: Columns) -> tuple[Text, ...]:
    if not columns.joined:
        offsets = [record.get(column) or "" for column in columns.spans] or [None] * len(
            columns.texts
        )
        return tuple(map(to_text, map(record.get, columns.texts), columns.texts, offsets))
    [column] = columns.texts
    cell = as_string(record.get(column))
    for divider in ("\r\n", "\n", "\t", "\\n"):
        if len(halves := cell.split(divider)) == 2:
            return tuple(to_text(half, column) for half in halves)
    raise InputError(f"{column!r} should hold two sentences, parted by one line break or tab")


def _rating(cell: Any, options: ReadOptions) -> Any:
    spelt = as_string(cell).strip().casefold()
    spellings = {spelt, re.sub(r"[.,]0+$", "", spelt)}
    abstained = spellings & {value.strip().casefold() for value in options.abstain}
    return None if not spelt or abstained else cell
