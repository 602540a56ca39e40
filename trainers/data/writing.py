"""Writing users' rows back: as the parts of a split, or beside their predictions."""

from __future__ import annotations

import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from embedcache import InputError
from embedcache.files import Output, PathLike
from embedcache.keys import text_of
from embedcache.tables import (
    SUFFIXES,
    USE_PAIR,
    ReadOptions,
    Row,
    check_suffix,
    suffix_of,
    write_table,
    write_tables,
)
from trainers.data.merging import plain_record
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, sources_of

_PARTS = ("train", "dev", "test")


def table_output(out: PathLike, overwrite: bool, data: Data) -> Output:
    check_suffix(out)
    return Output(out, overwrite, sources_of(data))


def write_parts(
    parts: Mapping[str, Pairs],
    source: Path,
    out: Path,
    options: ReadOptions,
    form: str | None = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """A table keeps its own columns and file type. Any other layout becomes plain JSON Lines."""
    first, suffix = next(iter(parts.values())).rows[0], suffix_of(source.name)
    # A row of word uses holds only their identifiers, and an STS row lacks its score.
    own_columns = not source.is_dir() and USE_PAIR[0] not in first.cells
    own_columns &= first.label is None or first.scale is None or suffix in SUFFIXES
    ending = f".{form}" if form else suffix if own_columns and suffix in SUFFIXES else ".jsonl"
    paths = {name: out / (name + ending) for name in _PARTS}
    outputs = {name: Output(path, overwrite, [source]) for name, path in paths.items()}
    tables = {
        outputs[name]: [cells for row in part.rows for cells in row.records or [row.cells]]
        if own_columns
        else list(map(plain_record, part.rows))
        for name, part in parts.items()
    }
    write_tables(tables, options)
    for name in paths.keys() - parts.keys():  # An older split's part would overlap the new ones.
        paths[name].unlink(missing_ok=True)
    return {name: paths[name] for name in parts}


def write_scored(out: Output, blocks: Iterable[tuple[Pairs, Mapping[str, list[Any]]]]) -> int:
    """Write each block's rows with its new columns, and return the number of rows.

    The blocks wait in a temporary file, since the last row may still bring a column of its own.
    """
    taken: set[str] = set()
    sizes = []
    with tempfile.TemporaryFile() as spool:
        for pairs, columns in blocks:
            taken.update(name for row in pairs.rows for name in row.cells)
            pickle.dump(([row.cells for row in pairs.rows], columns), spool)
            sizes.append(len(pairs))

        class Records:
            def __iter__(self) -> Iterator[dict[str, Any]]:
                spool.seek(0)
                for rows, columns in (pickle.load(spool) for _ in sizes):
                    added = {_unused(name, taken, columns): each for name, each in columns.items()}
                    for at, cells in enumerate(rows):
                        yield cells | {name: values[at] for name, values in added.items()}

        write_table(out, Records())
    return sum(sizes)


def write_examples(
    out: Output, pairs: Pairs, columns: Mapping[str, list[Any]], to_fill: bool = False
) -> None:
    """Write one row for each example, in the user's own columns, and new columns after them.

    With one vote a row, the columns that belong to a vote are left out; `to_fill` keeps them empty.
    """
    emptied = {
        name
        for row in pairs.rows
        for record in row.records
        for name in record
        if row.cells.get(name) is None and record[name] is not None and not to_fill
    }

    def cells(row: Row) -> dict[str, Any]:
        own = {name: cell for name, cell in row.cells.items() if name not in emptied}
        # A row of word uses holds only their identifiers.
        if not own or (USE_PAIR[0] in own and text_of(row.texts[0]) not in own.values()):
            return own | plain_record(row if to_fill else replace(row, label=None, ratings=None))
        return own

    write_scored(out, [(Pairs([replace(row, cells=cells(row)) for row in pairs.rows]), columns)])


def _unused(name: str, taken: set[str], added: Iterable[str]) -> str:
    """A column of the user's is never replaced, nor may a new one pass for another."""
    alike = (other for other in added if re.fullmatch(rf"{re.escape(name)}_\d+", other))
    if name in taken and (other := next(alike, None)):
        raise InputError(
            f"the data has a column {name!r}, and a new name for ours could be taken for "
            f"{other!r}; rename or drop that column."
        )
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(each for each in names if each not in taken)
