"""CSV and TSV: finding the separator and the quoting."""

from __future__ import annotations

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from embedcache.errors import InputError, UsageError
from embedcache.tables.grids import SAMPLE_ROWS, Grid, Recognise, is_sts_benchmark, usual_width
from embedcache.tables.rows import MAX_ROW_CHARS, ReadOptions, Reject
from embedcache.tables.streams import Lines

log = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_DECLARED = re.compile(r'"?sep=(.)"?\n')  # Excel's way to name the separator


def _reader(lines: Iterable[str], separator: str, quoting: bool = True, **more: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=style, **more)


def sample(lines: Lines, separator: str, quoting: bool = True) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        filled = (row for row in _reader(lines, separator, quoting) if "".join(row).strip())
        rows.extend(islice(filled, SAMPLE_ROWS))
    return rows


def given_separator(options: ReadOptions) -> str | None:
    if options.separator is None:
        return None
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator, options.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise UsageError(f"--separator is {separator!r}; give one character, or `tab`.")
    return separator


def choose_separator(lines: Lines, options: ReadOptions, recognise: Recognise, usual: str) -> str:
    """The separator that shows a header, or else that gives the most even table."""
    if given := given_separator(options):
        return given
    if declared := _DECLARED.fullmatch(next(iter(lines), "")):
        return declared[1]
    if is_sts_benchmark(sample(lines, "\t", quoting=False)):
        return "\t"

    def merit(separator: str) -> tuple[int, float, bool]:
        rows = sample(lines, separator)
        score = max(map(recognise, rows), default=0)
        width, evenness = usual_width(rows)
        if score:  # With the wrong separator the header is one cell, which may still look right.
            width = len(max(rows, key=recognise))
        return score, evenness * (width > 1), separator == usual

    return max(_SEPARATORS, key=merit)


def read_grid(lines: Lines, separator: str, options: ReadOptions, reject: Reject) -> Grid:
    quoting = not options.no_quoting and not (separator == "\t" and _quotes_are_bare(lines))
    first = sample(lines, separator, quoting=False)
    spaced = separator != "\t" and all(cell[:1] == " " for row in first for cell in row[1:2])
    rows = _reader(lines, separator, quoting, strict=True, skipinitialspace=spaced and _wide(first))
    while True:
        number = rows.line_num + 1
        place = f"{lines.name} line {number}"
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if rows.line_num > number or "expected after" not in str(error):
                # What follows an open quote cannot be told apart, so this is never skipped.
                raise InputError(
                    f"{place}: a quote opens here and does not close properly; "
                    "mend it, or pass --no-quoting if quotes in this file are plain text."
                ) from error
            reject(place, "text follows a closing quote (--no-quoting reads quotes as plain text)")
            continue
        if number > 1 or not _DECLARED.fullmatch(separator.join(cells) + "\n"):
            yield place, cells


def _wide(rows: list[list[str]]) -> bool:
    return len(rows) > 1 and all(len(row) > 1 for row in rows)


def _quotes_are_bare(lines: Lines) -> bool:
    """Tab-separated files often use no quoting. Then reading them with it fails or joins rows."""
    if is_sts_benchmark(sample(lines, "\t", quoting=False)):
        return True
    if not any('"' in line for line in lines):
        return False
    bare = _widths(_reader(lines, "\t", quoting=False))
    try:
        quoted = _widths(_reader(lines, "\t", strict=True))
    except csv.Error:
        quoted = None
    # Where every line is a whole row as it stands, quoting that changes the rows is an accident.
    if len(bare) > 1 or quoted == bare:
        return False
    if any(line.startswith('"') or '\t"' in line for line in lines):
        log.warning("%s: its quotes do not enclose cells, so they are read as text.", lines.name)
    return True


def _widths(rows: Iterator[list[str]]) -> Counter[int]:
    return Counter(len(row) for row in rows if len(row) > 1)
