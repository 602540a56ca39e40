"""Parquet files and Excel workbooks."""

from __future__ import annotations

import logging
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from embedcache.errors import InputError, first_line, require
from embedcache.tables.grids import Cells, Recognise, top
from embedcache.tables.records import to_table
from embedcache.tables.rows import ReadOptions, Reject, Table

log = logging.getLogger(__name__)


def parquet(stream: IO[bytes], name: str, reject: Reject) -> Table:
    reader = require("pyarrow.parquet", "formats")

    def batches() -> Iterator[Any]:
        yield from reader.ParquetFile(stream).iter_batches(batch_size=4096)

    return from_batches(batches(), name, reject)


def from_batches(batches: Iterator[Any], name: str, reject: Reject) -> Table:
    """A table of Arrow's record batches, with their schema's metadata."""
    metadata: dict[bytes, bytes] = {}

    def rows() -> Iterator[Any]:
        try:
            for batch in batches:
                metadata.update(batch.schema.metadata or {})
                yield from batch.to_pylist()
        except (ValueError, OSError) as error:
            raise InputError(f"{name} is damaged ({first_line(error)}); save it again.") from error

    placed = ((f"{name} row {number}", row) for number, row in enumerate(rows(), 1))
    return replace(to_table(name, placed, reject), origin=metadata)


def workbook(
    stream: IO[bytes], name: str, options: ReadOptions, recognise: Recognise
) -> Iterator[Cells]:
    openpyxl = require("openpyxl", "formats")
    try:
        parts = zipfile.ZipFile(stream).infolist()
        if not any(part.filename.startswith(("xl/", "[Content_Types]")) for part in parts):
            raise InputError(f"{name} is a zip archive; unzip it, and name a file in it.")
        packed = sum(part.compress_size for part in parts)
        if sum(part.file_size for part in parts) > min(10**9, max(32 * 10**6, 100 * packed)):
            limit = "1 GB, or of 32 MB and 100 times its size"
            raise InputError(f"{name} unpacks to more than the limit of {limit}; save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        yield from _rows(_choose_sheet(book.worksheets, name, options, recognise))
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
        tops = {sheet: top(_rows(sheet), options) for sheet in sheets}
        used = [sheet for sheet in sheets if tops[sheet]] or sheets[:1]
        fitting = [s for s in used if any(recognise(cells) for _, cells in tops[s])] or used
        if len(fitting) == 1 < len(used):
            log.warning("%s: reading the sheet %r; --sheet picks another.", name, fitting[0].title)
    if len(fitting) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{name} has the sheets {titles}; choose one with --sheet.")
    return fitting[0]


def _rows(sheet: Any) -> Iterator[Cells]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs record a range that is too small.
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        # Stop at the last value, since formatting can stretch a row to 16,384 cells.
        cells, left = list[Any](), len(row) - row.count(None)
        while left:
            left -= (cell := row[len(cells)]) is not None
            if isinstance(cell, str):
                cell = unescape(cell).replace("\r\n", "\n").replace("\r", "\n")
            cells.append(cell)
        yield number, cells
