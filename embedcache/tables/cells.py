"""From a table's records to rows of texts."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Span, Text, fault_of
from embedcache.tables.columns import Columns
from embedcache.tables.lists import as_items, marked, parsed
from embedcache.tables.rows import (
    NoAnswer,
    ReadOptions,
    Record,
    Reject,
    Row,
    Table,
    as_string,
    is_blank,
)
from embedcache.tables.shapes import flatten

log = logging.getLogger(__name__)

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


def to_rows(
    table: Table, columns: Columns, options: ReadOptions, labels: bool, reject: Reject
) -> Iterator[Row]:
    """If `labels` are wanted, rows that nobody labelled are left out, unless all are such."""
    nested = any("." in column for column in table.columns)
    kept = table.layout.columns if table.layout and table.layout.assembled else None
    abstain = {value.strip().casefold() for value in options.abstain}
    left_out, unlabelled, any_labelled = Counter[str](), list[Row](), False
    for place, record in table.records:
        try:
            cells = table.view(record) if table.view else record
            cells = flatten(cells) if nested else cells
            label = _label(cells, columns) if labels or not columns.one_hot else None
            fields = {x: None if _is_missing(cells.get(x)) else cells[x] for x in columns.fields}
            texts = _texts(cells, columns, any(x is not None for x in fields.values()))
            votes, raters = _votes(cells, columns, label)
        except InputError as error:
            reject(place, str(error))
            continue
        id, group, block = (
            None if column is None else as_string(cells.get(column)).strip()
            for column in (columns.id, columns.group, columns.block)
        )
        record = {name: record[name] for name in kept if name in record} if kept else record
        row = partial(Row, texts, place, id, group, block, scale=columns.scale, fields=fields)
        if labels and abstain and not (votes or options.rater) and _is_among(label, abstain):
            label = NoAnswer("abstained")
        if isinstance(label, NoAnswer):
            left_out[label.reason] += 1
            unlabelled += [] if any_labelled else [row(cells=record)]
            continue
        any_labelled = True
        left_out.update(vote.reason for vote in votes if isinstance(vote, NoAnswer))
        ratings = tuple(None if _is_among(x, {"", *abstain}) else x for x in votes) or None
        if columns.rater and not columns.votes:
            # An empty vote stays "", since among lists of classes it is the empty list.
            own = (columns.rater, columns.label, *columns.one_hot)
            shared = record | {name: None for name in own if name in record}
            ratings = ratings if label != "" else ("",)
            yield row(ratings=ratings, raters=raters, cells=shared, records=(record,))
        else:
            code = None if columns.graded else label
            yield row(label=label, ratings=ratings, raters=raters, cells=record, code=code)
    if not any_labelled:
        yield from unlabelled
    if left_out:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        log.warning("%s: answers that do not count are left out: %s.", table.name, counts)


def _is_missing(cell: Any) -> bool:
    return is_blank(cell) or cell != cell or isinstance(cell, NoAnswer)


def _label(cells: Record, columns: Columns) -> Any:
    if not columns.one_hot:
        return columns.label and ("" if is_blank(cell := cells.get(columns.label)) else cell)
    marks = {name: cells.get(name) for name in columns.one_hot}
    return next((x for x in marks.values() if isinstance(x, NoAnswer)), None) or marked(marks)


def _votes(cells: Record, columns: Columns, label: Any) -> tuple[list[Any], tuple[str, ...] | None]:
    """A row's votes, and who cast them, where the table says."""
    if columns.raters:
        return [cells.get(column) for column in columns.raters], columns.raters
    if columns.votes:
        if isinstance(cell := parsed(cells.get(columns.votes)), dict):
            votes, names = list(cell.values()), list(cell)
        elif columns.rater:
            votes, names = as_items(cell), as_items(cells.get(columns.rater))
        else:
            return as_items(cell), None
    elif columns.rater:
        votes, names = [label], [cells.get(columns.rater)]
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


def _texts(cells: dict[str, Any], columns: Columns, has_fields: bool) -> tuple[Text, ...]:
    """A row with a value in some field may lack its text."""
    if has_fields and not columns.spans:
        return tuple("" if is_blank(cells.get(x)) else to_text(cells[x], x) for x in columns.texts)
    spans = [":".join(as_string(cells.get(name)) for name in span) for span in columns.spans]
    offsets: list[Any] = spans or [None] * len(columns.texts)
    return tuple(map(to_text, map(cells.get, columns.texts), columns.texts, offsets))


def _is_among(cell: Any, abstentions: set[str]) -> bool:
    spelt = "" if isinstance(cell, NoAnswer) else as_string(cell).strip().casefold()
    return spelt in abstentions or re.sub(r"(?<=.)[.,]0+$", "", spelt) in abstentions
