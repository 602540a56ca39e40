"""JSON, JSON Lines, Parquet and Excel workbooks."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from embedcache.errors import InputError, first_line, require
from embedcache.tables.grids import SAMPLE_ROWS, Grid, Recognise, filled
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import Lines

log = logging.getLogger(__name__)

Values = Iterator[tuple[str, Any]]
_COLUMN_SAMPLE = 1000


def json_lines(lines: Lines, reject: Reject) -> Values:
    for number, line in enumerate(lines, 1):
        place = f"{lines.name} line {number}"
        try:
            if line.strip():
                yield place, json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reject(place, f"this is not JSON ({getattr(error, 'msg', 'it cannot be parsed')})")


def json_document(lines: Lines, reject: Reject) -> Values:
    """A list of rows, an object around one, or an object of columns."""
    try:
        data = json.loads(lines.whole(), strict=False)
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        if getattr(error, "msg", "") == "Extra data":
            return json_lines(lines, reject)
        raise InputError(
            f"{lines.name} line {getattr(error, 'lineno', 1)}: this is not JSON "
            f"({getattr(error, 'msg', 'it cannot be parsed')}); mend it."
        ) from error
    if isinstance(data, dict):
        lists = {key: value for key, value in data.items() if isinstance(value, list)}
        nested = [rows for rows in lists.values() if rows and isinstance(rows[0], dict)]
        if len(nested) > 1:
            raise InputError(
                f"{lines.name} holds several lists of rows; save each to its own file."
            )
        if nested:
            data = nested[0]
        elif len(lists) == len(data) and len(set(map(len, lists.values()))) == 1:
            data = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    rows = data if isinstance(data, list) else [data]
    return ((f"{lines.name} row {number}", row) for number, row in enumerate(rows, 1))


def from_values(name: str, values: Values, reject: Reject) -> Table:
    """Objects are rows, bare strings are texts, and lists are a pair with perhaps a label."""

    def records() -> Iterator[tuple[str, dict[str, Any]]]:
        for place, value in values:
            if isinstance(value, dict):
                yield place, value
            elif isinstance(value, str):
                yield place, {"text": value}
            elif isinstance(value, list) and len(value) in (2, 3):
                yield place, dict(zip(("text_a", "text_b", "label"), value, strict=False))
            else:
                reject(place, f"expected an object or a string, got {json.dumps(value)[:40]}")

    rest = records()
    first = list(islice(rest, _COLUMN_SAMPLE))
    if not first:
        raise InputError(f"{name} holds no rows; check that it is the right file.")
    columns = list(dict.fromkeys(key for _, record in first for key in record))
    return Table(name, columns, chain(first, rest))


def parquet(stream: IO[bytes], name: str) -> Values:
    reader = require("pyarrow.parquet", "formats")
    try:
        batches = reader.ParquetFile(stream).iter_batches(batch_size=4096)
        for number, record in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
            yield f"{name} row {number}", record
    except (ValueError, OSError) as error:
        raise InputError(f"{name} is damaged ({first_line(error)}); save it again.") from error


def workbook(stream: IO[bytes], name: str, options: ReadOptions, recognise: Recognise) -> Grid:
    openpyxl = require("openpyxl", "formats")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They speak of styles, which we do not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        yield from _sheet_rows(_choose_sheet(book.worksheets, name, options, recognise), name)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in zip, XML or openpyxl code.
        raise InputError(
            f"{name} is not a readable workbook ({first_line(error)}); save it as .xlsx or CSV."
        ) from error


def _choose_sheet(sheets: list[Any], name: str, options: ReadOptions, recognise: Recognise) -> Any:
    if options.sheet is not None:
        wanted = options.sheet.strip().casefold()
        fitting = [sheet for sheet in sheets if sheet.title.strip().casefold() == wanted]
        fitting = fitting or [s for n, s in enumerate(sheets, 1) if str(n) == wanted]
    else:
        tops = {s: list(islice(filled(_sheet_rows(s, name)), SAMPLE_ROWS)) for s in sheets}
        used = [sheet for sheet in sheets if tops[sheet]] or sheets[:1]
        fitting = [s for s in used if any(recognise(cells) for _, cells in tops[s])] or used
        if len(fitting) == 1 < len(used):
            log.warning("%s: reading the sheet %r; --sheet picks another.", name, fitting[0].title)
    if len(fitting) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{name} has the sheets {titles}; choose one with --sheet.")
    return fitting[0]


def _sheet_rows(sheet: Any, name: str) -> Grid:
    from openpyxl.utils.escape import unescape

    def value(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return unescape(cell).replace("\r\n", "\n").replace("\r", "\n")

    sheet.reset_dimensions()  # Some programs record a range that is too small.
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        yield f"{name} row {number}", list(map(value, cells))
