"""Tables made of Python values, such as JSON's."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from embedcache.errors import InputError
from embedcache.tables import grids
from embedcache.tables.rows import ReadOptions, Reject, Table, head
from embedcache.tables.shapes import flatten, rows_of
from embedcache.tables.streams import Lines


def to_table(name: str, values: Iterable[tuple[str, Any]], reject: Reject) -> Table:
    """Each value has its place. A dict is a row, a string a text, and a list a pair and a label."""

    def record(value: Any) -> Any:
        if isinstance(value, list) and len(value) in (2, 3):
            return dict(zip(("text_a", "text_b", "label"), value, strict=False))
        return {"text": value} if isinstance(value, str) else value

    def checked(records: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
        for place, value in records:
            if isinstance(value, dict):
                yield place, value
            elif isinstance(value, InputError):
                reject(place, str(value))
            else:
                shown = json.dumps(value, default=str)[:40]
                reject(place, f"expected an object or a string, got {shown}")

    rest = ((place, record(value)) for place, value in values)
    if not (first := list(head(rest, 1000))):
        raise InputError(f"{name} holds no rows; check that it is the right file.")
    columns = {key: 0 for _, row in first if isinstance(row, dict) for key in flatten(row)}
    example = next((row for _, row in first if isinstance(row, dict)), {})
    names = list(columns or ["text_a", "text_b"])
    return Table(name, names, checked(chain(first, rest)), first=example)


def in_memory(data: Any) -> bool:
    """Whether `data` is itself a table, and not a path or several sources."""
    if isinstance(data, str | os.PathLike):
        return False
    if isinstance(data, Sequence):
        return bool(data) and isinstance(data[0], Mapping)
    return isinstance(data, Mapping) or _column_names(data) is not None


def from_memory(data: Any, reject: Reject) -> Table:
    """A list of dicts, or anything that names its columns and gives each as `data[name]`.

    That covers pandas, Polars, Arrow, Hugging Face datasets and a dict of lists.
    """
    name = f"the {type(data).__name__}"
    if isinstance(data, Sequence):
        rows = ({str(key): _native(cell) for key, cell in row.items()} for row in data)
    else:
        names = list(data) if isinstance(data, Mapping) else _column_names(data) or []
        if len(set(names)) < len(names):
            raise InputError(f"{name} has two columns of one name; rename one.")
        columns = [_column(data, each) for each in names]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"the columns of {name} differ in length; make them equal.")
        rows = (dict(zip(map(str, names), row, strict=True)) for row in zip(*columns, strict=True))
    table = to_table(name, ((f"{name}'s row {n}", row) for n, row in enumerate(rows)), reject)
    return replace(table, origin=data)


def _column_names(data: Any) -> list[Any] | None:
    for attribute in ("column_names", "columns"):
        if hasattr(type(data), attribute):
            names = getattr(data, attribute)
            return [] if names is None else list(names)
    return None


def _column(data: Any, name: Any) -> list[Any]:
    column = data[name]
    if isinstance(column, str) or not isinstance(column, Iterable) or in_memory(column):
        raise InputError(
            f"{name!r} in the {type(data).__name__} is not a column of values; give one table, "
            "such as data['train']."
        )
    return list(map(_native, column))


def _native(cell: Any) -> Any:
    """A cell as plain Python, with None for each library's missing value."""
    for method in ("as_py", "tolist", "to_list"):
        if hasattr(cell, method):
            cell = getattr(cell, method)()
    if isinstance(cell, tuple | set | frozenset):
        return list(cell)
    missing = type(cell).__name__ in ("NAType", "NaTType") or (
        isinstance(cell, float) and cell != cell
    )
    return None if missing else cell


def read_json(
    lines: Lines, kind: str, options: ReadOptions, recognise: grids.Recognise, reject: Reject
) -> Table:
    """A JSON document or JSON Lines: either often has the other's file ending."""
    first, _, rest = lines.start().lstrip().partition("\n")
    if kind == "jsonl":
        by_line = first.strip() != "[" and not first.startswith("[{")
    else:
        by_line = bool(rest.strip()) and not isinstance(_parse(first), InputError)
    if by_line:
        parsed = ((n, _parse(line)) for n, line in enumerate(lines, 1) if line.strip())
        return to_table(lines.name, ((f"{lines.name} line {n}", x) for n, x in parsed), reject)
    if isinstance(data := _parse(lines.whole()), InputError):
        line = getattr(data.__cause__, "lineno", 1)
        raise InputError(f"{lines.name} line {line}: {data}; mend it.")
    rows = rows_of(data, lines.name, recognise, options.sheet)
    if rows and all(isinstance(row, list) for row in rows):
        headed = options.no_header or options.header_row or recognise(rows[0]) > 1
        if headed or len(rows[0]) > 3:
            return grids.read(lines.name, enumerate(rows, 1), options, recognise)
    return to_table(
        lines.name, ((f"{lines.name} row {n}", x) for n, x in enumerate(rows, 1)), reject
    )


def is_container(line: str) -> bool:
    return isinstance(_parse(line), list | dict)


def _parse(text: str) -> Any:
    """The value, or the error, which is raised only when its row's turn comes."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError, MemoryError) as cause:
        error = InputError(f"this is not JSON ({getattr(cause, 'msg', 'it is too deep or large')})")
        error.__cause__ = cause
        return error
