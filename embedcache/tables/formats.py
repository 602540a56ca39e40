"""Opening any one file as a table."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from embedcache.errors import InputError
from embedcache.tables import delimited, grids, structured
from embedcache.tables.grids import Recognise
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import Lines, open_bytes, peek

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
}
_MAGIC = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}


def suffix_of(source: str) -> str:
    return PurePath(source.lower().removesuffix(".gz")).suffix


@contextmanager
def open_table(
    source: str, options: ReadOptions, recognise: Recognise, reject: Reject, pairs: bool = False
) -> Iterator[Table]:
    """`pairs` rules out plain text, which is otherwise what an unrecognised file is taken for."""
    name = "standard input" if source == "-" else source
    with open_bytes(source) as stream:
        start = peek(stream, 4)
        if start == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{name} is an old or encrypted workbook; save it as .xlsx or CSV.")
        kind = options.input_format or _MAGIC.get(start) or FORMATS.get(suffix_of(source))
        if kind == "parquet":
            yield structured.from_values(name, structured.parquet(stream, name), reject)
        elif kind == "xlsx":
            grid = structured.workbook(stream, name, options, recognise)
            yield grids.to_table(name, grid, options, recognise, reject)
        else:
            lines = Lines(stream, name, options.encoding)
            kind = kind or _text_kind(lines, options, recognise, pairs)
            yield _text_table(lines, kind, options, recognise, reject)


def _text_table(
    lines: Lines, kind: str, options: ReadOptions, recognise: Recognise, reject: Reject
) -> Table:
    if kind in ("json", "jsonl"):
        whole = kind == "json" or _opens_array(_first_line(lines))
        read = structured.json_document if whole else structured.json_lines
        return structured.from_values(lines.name, read(lines, reject), reject)
    if kind == "text":
        records = (
            (f"{lines.name} line {number}", {"text": line.removesuffix("\n")})
            for number, line in enumerate(lines, 1)
            if line.strip()
        )
        return Table(lines.name, ["text"], records)
    usual = "\t" if kind == "tsv" else ","
    separator = delimited.choose_separator(lines, options, recognise, usual)
    grid = delimited.read_grid(lines, separator, options, reject)
    return grids.to_table(lines.name, grid, options, recognise, reject)


def _text_kind(lines: Lines, options: ReadOptions, recognise: Recognise, pairs: bool) -> str:
    """Judge by content a file whose name does not tell."""
    first = _first_line(lines)
    if first == "{" or _opens_array(first) or (first.startswith(("[", "{")) and _is_json(first)):
        return "jsonl" if first.startswith("{") and first != "{" else "json"
    tabular = options.separator or options.no_header or options.header_row
    if pairs or options.column or options.text_a or tabular:
        return "csv"
    separator = delimited.choose_separator(lines, options, recognise, "\t")
    rows = delimited.sample(lines, separator)
    headed = any(recognise(row) > 1 for row in rows)
    bare = grids.is_bare_pairs(rows) and grids.usual_width(rows) == (3, 1.0)
    benchmark = grids.is_sts_benchmark(delimited.sample(lines, "\t", quoting=False))
    return "csv" if headed or bare or benchmark else "text"


def _first_line(lines: Lines) -> str:
    return next((line.strip() for line in lines if line.strip()), "")


def _opens_array(line: str) -> bool:
    return line == "[" or line.startswith("[{")


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
