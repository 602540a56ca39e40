"""CSV and TSV. The flags and the header decide how a row is read."""

from __future__ import annotations

import csv
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from embedcache.errors import InputError, UsageError
from embedcache.tables import grids
from embedcache.tables.known import headless_layout
from embedcache.tables.rows import MAX_ROW_CHARS, ReadOptions, Reject, Table
from embedcache.tables.streams import Lines

log = logging.getLogger(__name__)

_DECLARED = re.compile(r'"?sep=(.)"?\n')  # Excel's way to name the separator
_MAX_ROW_LINES = 100_000


def given_separator(options: ReadOptions) -> str | None:
    """The character that --separator names, if it was given."""
    if options.separator is None:
        return None
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator, options.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise UsageError(f"--separator is {separator!r}; give one character, or `tab`.")
    return separator


def sample(
    lines: Lines, options: ReadOptions, recognise: grids.Recognise, usual: str
) -> tuple[str, list[grids.Cells]]:
    """The separator that shows a header, else that gives the most even table; and the top rows."""
    declared = _DECLARED.match(lines.start())
    samples = {
        separator: grids.top(_split(lines, separator, not options.no_quoting), options)
        for separator in given_separator(options) or (declared and declared[1]) or ",\t;|"
    }
    # A line that any separator finds inside a quoted cell is no row, and so no header.
    starts = set.intersection(*({number for number, _ in top} for top in samples.values()))

    def fit(separator: str) -> tuple[int, int, float, bool]:
        rows = [cells for number, cells in samples[separator] if number in starts]
        # With the wrong separator the header is one cell, which may still look right.
        if score := max(map(recognise, rows), default=0):
            return score, len(max(rows, key=recognise)), 0, separator == usual
        width, evenness = grids.usual_width(rows)
        return 0, bool(headless_layout(rows)), evenness * (width > 1), separator == usual

    best = max(samples, key=fit)
    return best, samples[best]


def read(
    lines: Lines, usual: str, options: ReadOptions, recognise: grids.Recognise, reject: Reject
) -> Table:
    """`usual` is the separator that the file's name suggests."""
    separator, top = sample(lines, options, recognise, usual)
    header = grids.find_header(f"{lines.name} line", top, options, recognise)
    quoting = not options.no_quoting and (header.layout is None or header.layout.quoting)
    names = header.cells[1:] if header.number and separator != "\t" else ()
    spaced = bool(names) and all(name.startswith(" ") for name in names if name)
    bare: list[int] = []

    def misquoted(number: int, fatal: bool) -> bool:
        place = f"{lines.name} line {number}"
        if separator == "\t":  # Tab-separated files often use no quoting.
            if not bare:
                log.warning("%s: quotes that enclose no cell are read as text.", place)
                bare.append(number)
            return True
        if fatal:  # The rows after an open quote cannot be told apart, so none is skipped.
            raise InputError(
                f"{place}: a quote opens here and does not close within the limits of a row; "
                "mend it, or pass --no-quoting if quotes in this file are plain text."
            )
        reject(place, "text follows a closing quote (--no-quoting reads quotes as plain text)")
        return False

    grid = _split(lines, separator, quoting, spaced and any(names), len(header.cells), misquoted)
    return grids.to_table(f"{lines.name} line", grid, header, reject)


def _split(
    lines: Iterable[str],
    separator: str,
    quoting: bool,
    spaced: bool = False,
    width: int = 0,
    misquoted: Callable[[int, bool], bool] = lambda number, fatal: True,
) -> Iterator[grids.Cells]:
    """Number and split the rows. `misquoted` says whether to keep a line, quotes and all."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    source, unread, number = iter(lines), deque[str](), 0

    def continued(taken: list[str]) -> Iterator[str]:
        yield taken[0]
        size = 0
        while (size := size + len(taken[-1])) <= MAX_ROW_CHARS and len(taken) < _MAX_ROW_LINES:
            if not (line := unread.popleft() if unread else next(source, "")):
                return
            taken.append(line)
            yield line

    while line := unread.popleft() if unread else next(source, ""):
        number += 1
        if number == 1 and _DECLARED.match(line):
            continue
        if quoting and '"' in line:
            taken = [line]
            rows = csv.reader(
                continued(taken), delimiter=separator, strict=True, skipinitialspace=spaced
            )
            try:
                cells, fatal = next(rows), False
            except csv.Error as error:
                cells, fatal = [], len(taken) > 1 or "expected after" not in str(error)
            # Quotes that would join or shorten whole tab-separated rows are an accident.
            whole = separator == "\t" and line.count("\t") == taken[-1].count("\t") == width - 1 > 0
            if cells and not (whole and (len(taken) > 1 or len(cells) != width)):
                yield number, cells
                number += len(taken) - 1
                continue
            unread.extendleft(reversed(taken[1:]))
            if not misquoted(number, fatal):
                continue
        cells = line.removesuffix("\n").split(separator)
        yield number, [cell.lstrip(" ") for cell in cells] if spaced else cells
