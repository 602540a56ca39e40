"""Opening any one file as a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath

from embedcache.errors import InputError
from embedcache.tables import binary, delimited, grids, records
from embedcache.tables.grids import Recognise
from embedcache.tables.known import headless_layout
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import Lines, open_bytes, peek

FORMATS = {f".{kind}": kind for kind in ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")}
FORMATS |= {".tab": "tsv", ".ndjson": "jsonl", ".xlsm": "xlsx"}
_MAGIC = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}


def suffix_of(source: str) -> str:
    """A file name's ending, in lower case and without `.gz`."""
    return PurePath(source.lower().removesuffix(".gz")).suffix


@contextmanager
def open_table(
    source: str,
    options: ReadOptions,
    recognise: Recognise,
    reject: Reject,
    pairs: bool = False,
    text_layouts: Sequence[Callable[[Lines], Table | None]] = (),
) -> Iterator[Table]:
    """`pairs` rules out plain text, which is otherwise what an unrecognised file is taken for."""
    name = "standard input" if source == "-" else source
    with open_bytes(source) as stream:
        if (start := peek(stream, 4)) == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{name} is an old or encrypted workbook; save it as .xlsx or CSV.")
        kind = options.input_format or _MAGIC.get(start) or FORMATS.get(suffix_of(source))
        if kind == "parquet":
            yield binary.parquet(stream, name, reject)
        elif kind == "xlsx":
            grid = binary.workbook(stream, name, options, recognise)
            yield grids.read(name, grid, options, recognise)
        else:
            lines = Lines(stream, name, options.encoding)
            if not kind and (table := next(filter(None, (x(lines) for x in text_layouts)), None)):
                yield table
                return
            kind = kind or _text_kind(lines, options, recognise, pairs)
            if kind in ("json", "jsonl"):
                yield records.read_json(lines, kind, options, recognise, reject)
            elif kind == "text":
                texts = ((n, x.removesuffix("\n")) for n, x in enumerate(lines, 1) if x.strip())
                yield Table(name, ["text"], ((f"{name} line {n}", {"text": x}) for n, x in texts))
            else:
                usual = "\t" if kind == "tsv" else ","
                yield delimited.read(lines, usual, options, recognise, reject)


def _text_kind(lines: Lines, options: ReadOptions, recognise: Recognise, pairs: bool) -> str:
    """Judge by its start a file whose name does not tell."""
    first = lines.start().lstrip().partition("\n")[0].strip()
    if first in ("{", "[") or first.startswith(("[{", '{"')) or records.is_container(first):
        return "json"
    if pairs or options.column or options.text_a or options.describes_table or "\t" in first:
        return "csv"
    rows = [cells for _, cells in delimited.sample(lines, options, recognise, ",")[1]]
    known = any(recognise(row) > 1 for row in rows) or headless_layout(rows)
    return "csv" if known else "text"
