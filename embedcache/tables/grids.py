"""From rows of cells, of a delimited file or a sheet, to named columns."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from embedcache.errors import InputError, UsageError
from embedcache.tables.columns import by_name, layout_of
from embedcache.tables.known import STS_BENCHMARK, Layout, headless_layout
from embedcache.tables.rows import ReadOptions, Reject, Table, as_string, head, is_blank

log = logging.getLogger(__name__)

Cells = tuple[int, Sequence[Any]]  # a row's number and its cells
Recognise = Callable[[Sequence[Any]], int]  # how much a row looks like the header

_MAX_COLUMNS = 100_000


class Header(NamedTuple):
    number: int  # 0 where the file has no header, and `cells` stand in for one
    cells: Sequence[Any]
    layout: Layout | None = None


def top(grid: Iterable[Cells], options: ReadOptions) -> list[Cells]:
    """The first rows that could be the header."""
    first = options.header_row or 0
    rows = ((number, cells[:_MAX_COLUMNS]) for number, cells in grid if number >= first)
    return list(head((row for row in rows if not all(map(is_blank, row[1]))), 25))


def usual_width(rows: Sequence[Sequence[Any]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count], count), default=0)
    return width, widths[width] / max(1, len(rows))


def find_header(unit: str, top: list[Cells], options: ReadOptions, recognise: Recognise) -> Header:
    """`unit` is the place of a row without its number, such as "a.csv line"."""
    name, rows = unit.rpartition(" ")[0], [cells for _, cells in top]
    if wanted := options.header_row:
        if options.no_header:
            raise UsageError("give --header-row or --no-header, not both.")
        if not top or top[0][0] != wanted:
            raise InputError(f"{name}: row {wanted} is empty; check --header-row.")
        return Header(*top[0], layout_of(rows[0]))
    if not rows:
        raise InputError(f"{name} holds no rows; check that it is the right file.")
    layout = headless_layout(rows)
    if options.no_header:
        known = layout if layout is STS_BENCHMARK else None
        return Header(
            0, range(1, 1 + (len(known.columns) if known else usual_width(rows)[0])), known
        )
    if layout and not recognise(rows[0]):
        return Header(0, layout.columns, layout)
    counts = [sum(not is_blank(cell) for cell in row) for row in rows]
    scores = list(map(recognise, rows))
    named = by_name(*options.column, options.text_a)
    for number, count in enumerate(counts):
        # Below a row that is about as full, a name or two are more likely data than a header.
        above = max(counts[:number], default=0)
        if scores[number] < 3 and above > 1 and (above >= count if named else above > count / 2):
            scores[number] = 0
    if not any(scores):  # Take the first row that is nearly as full as any.
        scores = [count > max(counts) / 2 for count in counts]
    if at := scores.index(max(scores)):
        message = "%s %d is taken as the header, and the rows above it are not read; %s overrides."
        log.warning(message, unit, top[at][0], "--header-row")
    return Header(*top[at], layout_of(rows[at]))


def to_table(unit: str, grid: Iterable[Cells], header: Header, reject: Reject | None) -> Table:
    """Without `reject`, as for a sheet, cells beyond the header are kept, in numbered columns."""
    rows = (row for row in grid if row[0] >= header.number and not all(map(is_blank, row[1])))
    name, cells = unit.rpartition(" ")[0], next(rows)[1] if header.number else header.cells
    if len(cells) > _MAX_COLUMNS:
        raise InputError(f"{name} is over the limit of {_MAX_COLUMNS:,} columns; remove some.")
    columns, seen = [], Counter[str]()
    for number, cell in enumerate(chain(cells, [""] * (len(header.cells) - len(cells))), 1):
        seen[column := as_string(cell).strip() or f"column {number}"] += 1
        columns.append(column if seen[column] == 1 else f"{column} ({seen[column]})")

    def records() -> Iterator[tuple[str, dict[str, Any]]]:
        width = len(columns)
        for number, cells in rows:
            record = dict(zip(columns, chain(cells, repeat("")), strict=False))
            if reject is None:
                beyond = enumerate(cells[width:], width + 1)
                record |= {f"column {n}": cell for n, cell in beyond if not is_blank(cell)}
            elif len(cells) > width and not all(map(is_blank, cells[width:])):
                reason = "so a text or number with the separator in it may lack its quotes"
                counts = f"it has {len(cells)} cells and the header has {width}"
                reject(f"{unit} {number}", f"{counts}, {reason}")
                continue
            yield f"{unit} {number}", record

    return Table(name, columns, records(), header.layout)


def read(name: str, grid: Iterator[Cells], options: ReadOptions, recognise: Recognise) -> Table:
    """A table from rows whose cells are already apart, as a sheet's are."""
    first = top(grid, options)
    header = find_header(f"{name} row", first, options, recognise)
    unnamed = [""] * (max(len(cells) for _, cells in first) - len(header.cells))
    header = header._replace(cells=[*header.cells, *unnamed])
    return to_table(f"{name} row", chain(first, grid), header, None)
