"""Writing tables in which users' text stays text: no spreadsheet will run it as a formula."""

from __future__ import annotations

import csv
import io
import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import date, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from embedcache.errors import UsageError, require
from embedcache.files import Output, PathLike
from embedcache.tables.delimited import given_separator
from embedcache.tables.rows import ReadOptions

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|-+")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CELL_CHARS = 1_048_576, 16_384, 32_767
_PARQUET_BATCH_ROWS = 8192

# Iterated more than once and never held whole, so the records may lie on disk.
Records = Iterable[dict[str, Any]]


def defuse(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def check_suffix(path: PathLike) -> str:
    """Return the ending of a path that a table can be written to."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise UsageError(f"cannot tell the format of {path}; end it in {', '.join(SUFFIXES)}.")
    return suffix


def write_table(output: Output, records: Records) -> None:
    """Write records in the format that the path's ending names, whole or not at all."""
    write_tables({output: records})


def write_tables(tables: Mapping[Output, Records], like: ReadOptions | None = None) -> None:
    """Write every path's records, or none. The flags in `like` will read the files rightly."""
    with ExitStack() as stack:
        for output, records in tables.items():
            draft = stack.enter_context(output.writing())
            if changed := _write(draft, check_suffix(output.path), records, like or ReadOptions()):
                log.warning(
                    "%s: an apostrophe is put before the cells that a spreadsheet would run as "
                    "formulas (%d); .jsonl, .xlsx and .parquet keep them as they are.",
                    output.path,
                    changed,
                )


def _write(path: Path, suffix: str, records: Records, like: ReadOptions) -> int:
    """Return how many cells had to be changed."""
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = ([record.get(name) for name in columns] for record in records)
    above: list[list[Any]] = [[]] * ((like.header_row or 1) - 1)
    grid = rows if like.no_header else chain(above, [columns], rows)
    if suffix in (".csv", ".tsv"):
        separator = given_separator(like) or ("," if suffix == ".csv" else "\t")
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write("\ufeff" * (like.encoding is not None))  # The mark overrules --encoding.
            return write_delimited(file, grid, separator, quoting=not like.no_quoting)
    if suffix == ".xlsx":
        height = sum(1 for _ in records) + (0 if like.no_header else len(above) + 1)
        if height > _EXCEL_ROWS or len(columns) > _EXCEL_COLUMNS:
            limit = f"{_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns"
            raise UsageError(f"a sheet holds {limit}; write .csv or .parquet.")
        _write_workbook(path, grid, like.sheet)
    elif suffix == ".parquet":
        _write_parquet(path, columns, records)
    else:
        start, between, end = ("", "\n", "\n") if suffix == ".jsonl" else ("[", ",\n", "]\n")
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(start)
            for number, record in enumerate(records):
                line = json.dumps(record, ensure_ascii=False, default=str)
                file.write(between + line if number else line)
            file.write(end)
    return 0


def write_delimited(
    file: TextIO, rows: Iterable[Sequence[Any]], separator: str, quoting: bool = True
) -> int:
    """Write CSV or TSV rows, and return how many cells were kept from running as formulas."""
    changed, line = 0, io.StringIO()
    style: Any = {} if quoting else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    # The writer quotes only the line ends that it uses itself, so it is given both.
    writer = csv.writer(line, delimiter=separator, lineterminator="\r\n", **style)
    for row in rows:
        cells = list(map(defuse, row))
        changed += sum(new is not old for new, old in zip(cells, row, strict=True))
        line.truncate(line.seek(0))
        try:
            writer.writerow(cells)
        except csv.Error as error:
            raise UsageError("a cell needs quotes, despite --no-quoting; write .jsonl.") from error
        file.write(line.getvalue()[:-2] + "\n")
    return changed


def _excel_value(value: Any) -> Any:
    """The value if Excel can hold it exactly, or else its text."""
    if isinstance(value, int | float):
        exact = math.isfinite(value) if isinstance(value, float) else abs(value) < 10**15
    else:
        exact = isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None)
    if exact or value is None:
        return value
    text = _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if len(text.encode("utf-16-le")) > 2 * _EXCEL_CELL_CHARS:
        raise UsageError(f"a workbook's cell holds {_EXCEL_CELL_CHARS:,} characters; write .jsonl.")
    return text


def _write_workbook(path: Path, rows: Iterable[list[Any]], title: str | None) -> None:
    openpyxl = require("openpyxl", "formats")
    book = openpyxl.Workbook(write_only=True)
    sheet, packed = book.create_sheet(title), io.BytesIO()

    def cell(value: Any) -> Any:
        if isinstance(value := _excel_value(value), str):
            value = openpyxl.cell.WriteOnlyCell(sheet, value)
            value.data_type = "s"  # Or openpyxl would store "=..." as a formula.
        return value

    try:
        for row in rows:
            sheet.append(list(map(cell, row)))
        sheet.close()
    except BaseException:
        # Left open, openpyxl's generators print tracebacks when they are collected.
        for part in (sheet._rows, sheet._writer):
            with suppress(Exception):
                part.close()
        raise
    book.save(packed)
    path.write_bytes(packed.getbuffer())


def _write_parquet(path: Path, columns: list[str], records: Records) -> None:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")

    def batches() -> Iterator[dict[str, list[Any]]]:
        rest = iter(records)
        while batch := list(islice(rest, _PARQUET_BATCH_ROWS)):
            yield {name: [record.get(name) for record in batch] for name in columns}

    types = dict.fromkeys(columns, arrow.null())
    for batch in batches():
        for name, values in batch.items():
            try:
                both = [arrow.schema({name: t}) for t in (types[name], arrow.array(values).type)]
                [types[name]] = arrow.unify_schemas(both, promote_options="permissive").types
            except (ValueError, TypeError, OverflowError):  # A column may mix numbers and words.
                types[name] = arrow.string()
    with parquet.ParquetWriter(path, arrow.schema(types)) as writer:
        for batch in batches():
            for name in [name for name in columns if types[name] == arrow.string()]:
                batch[name] = [None if value is None else str(value) for value in batch[name]]
            writer.write_table(arrow.table(batch, schema=writer.schema))
