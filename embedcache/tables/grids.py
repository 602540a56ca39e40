"""From rows of cells, of a delimited file or a sheet, to named columns."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from embedcache.errors import InputError, UsageError
from embedcache.tables.columns import by_name
from embedcache.tables.rows import ReadOptions, Reject, Table, as_string, is_blank

log = logging.getLogger(__name__)

Grid = Iterator[tuple[str, Sequence[Any]]]  # each row's place and cells
Recognise = Callable[[Sequence[Any]], int]  # how much a row looks like the header

SAMPLE_ROWS = 25
_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d+\s*")
_STS_BENCHMARK = ["genre", "file", "year", "number", "score", "sentence1", "sentence2"]


def filled(grid: Grid) -> Grid:
    return ((place, cells) for place, cells in grid if not all(map(is_blank, cells)))


def usual_width(rows: Sequence[Sequence[Any]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count], count), default=0)
    return width, widths[width] / max(1, len(rows))


def is_sts_benchmark(rows: Sequence[Sequence[Any]]) -> bool:
    return bool(rows) and all(
        len(row) in (7, 9) and str(row[0]).startswith("main-") and _is_number(row[4])
        for row in rows
    )


def is_bare_pairs(rows: Sequence[Sequence[Any]]) -> bool:
    """Two texts and a score from the first row on, which therefore is no header."""
    return bool(rows) and all(
        len(row) == 3 and list(map(_is_number, row)) == [False, False, True] for row in rows[:2]
    )


def _is_number(cell: Any) -> bool:
    return bool(_NUMBER.fullmatch(as_string(cell)))


def to_table(
    name: str, grid: Grid, options: ReadOptions, recognise: Recognise, reject: Reject
) -> Table:
    if options.header_row is not None:
        if options.no_header:
            raise UsageError("give --header-row or --no-header, not both.")
        return _below_header(name, filled(grid), options.header_row, reject)
    grid = filled(grid)
    sample = list(islice(grid, SAMPLE_ROWS))
    rows = [cells for _, cells in sample]
    if not rows:
        raise InputError(f"{name} holds no rows; check that it is the right file.")
    counts = [sum(not is_blank(cell) for cell in row) for row in rows]
    scores = list(map(recognise, rows))
    named = by_name(*options.column, options.text_a)
    for number, count in enumerate(counts):
        # Below a row that is about as full, a name or two are more likely data than a header.
        above = max(counts[:number], default=0)
        if scores[number] < 3 and above > 1 and (above >= count if named else above > count / 2):
            scores[number] = 0
    start, scale = 0, None
    if options.no_header:
        columns = [str(number) for number in range(1, usual_width(rows)[0] + 1)]
    elif is_sts_benchmark(rows):
        columns, scale = [*_STS_BENCHMARK, "origin1", "origin2"], (0.0, 5.0)
    elif not scores[0] and is_bare_pairs(rows):
        columns = ["sentence1", "sentence2", "score"]
    else:
        if not any(scores):  # Take the first row that is nearly as full as any.
            scores = [count > max(counts) / 2 for count in counts]
        start = scores.index(max(scores)) + 1
        columns = _names(rows[start - 1])
        if start > 1:
            log.warning(
                "%s is taken as the header, and the rows above it are not read; "
                "--header-row overrides.",
                sample[start - 1][0],
            )
    return Table(name, columns, _records(chain(sample[start:], grid), columns, reject), scale)


def _below_header(name: str, grid: Grid, wanted: int, reject: Reject) -> Table:
    grid = dropwhile(lambda row: int(row[0].rpartition(" ")[2]) < wanted, grid)
    place, header = next(grid, ("", ()))
    if not place.endswith(f" {wanted}"):
        raise InputError(f"{name}: row {wanted} is empty, so it is no header; check --header-row.")
    columns = _names(header)
    return Table(name, columns, _records(grid, columns, reject))


def _names(header: Sequence[Any]) -> list[str]:
    names: list[str] = []
    seen: Counter[str] = Counter()
    for number, cell in enumerate(header, 1):
        name = as_string(cell).strip() or f"column {number}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _records(
    grid: Grid, columns: list[str], reject: Reject
) -> Iterator[tuple[str, dict[str, Any]]]:
    width = len(columns)
    for place, cells in grid:
        if len(cells) > width and not all(map(is_blank, cells[width:])):
            reject(
                place,
                f"it has {len(cells)} cells and the header has {width}, "
                "so a text or number with the separator in it may lack its quotes",
            )
        else:
            yield place, dict(zip(columns, chain(cells, [""] * width), strict=False))
