"""The shapes that a table takes in a JSON document."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from embedcache.errors import InputError
from embedcache.tables.columns import ROLES, plain


def flatten(record: dict[str, Any], depth: int = 4) -> dict[str, Any]:
    """The record, and after its own fields the nested ones under dotted names: `labels.score`."""
    flat = dict(record)
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            for inner, cell in flatten(value, depth - 1).items():
                flat.setdefault(f"{key}.{inner}", cell)
    return flat


def rows_of(
    data: Any, name: str, recognise: Callable[[Sequence[Any]], int], sheet: str | None
) -> list[Any]:
    """The rows of a list, of an object around one, of an object of columns, or of one keyed by id.

    That covers every `orient` of pandas' `to_json`. `sheet` picks one of an object's tables.
    """
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    objects = {key: value for key, value in data.items() if isinstance(value, dict)}
    if picked := [key for key in lists | objects if sheet and plain(key) == plain(sheet)]:
        return rows_of(data[picked[0]], name, recognise, None)
    if lists.keys() >= {"columns", "data"} and all(isinstance(x, list) for x in data["data"]):
        return [dict(zip(map(str, data["columns"]), row, strict=False)) for row in data["data"]]
    named = recognise(list(data))
    if len(lists) == len(data) and len(set(map(len, lists.values()))) == 1:
        tables = [rows for rows in lists.values() if rows and isinstance(rows[0], dict | list)]
        if named or len(tables) < len(lists):
            return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if data and len(objects) == len(data):
        inner = next(iter(objects.values()))
        numbered = len(data) > 1 and all(map(str.isdigit, inner))
        if named or numbered:  # Columns, each keyed by row number
            keys = dict.fromkeys(key for column in objects.values() for key in column)
            return [{column: cells.get(key) for column, cells in objects.items()} for key in keys]
        if len(data) == 1 and not recognise(list(inner)):  # A wrapper, as in {"data": {...}}
            return rows_of(inner, name, recognise, sheet)
        return [row if _has_id(row) else row | {"id": key} for key, row in objects.items()]
    found = [key for key, rows in lists.items() if rows and isinstance(rows[0], dict)]
    found = found or [key for key, rows in lists.items() if rows and isinstance(rows[0], list)]
    if named > 1 or not found:
        return [data]
    if len(found) > 1 or sheet:
        listed = ", ".join(repr(key[:40]) for key in found[:30])
        raise InputError(f"{name} has the lists of rows {listed}; choose one with --sheet.")
    return lists[found[0]]


def _has_id(row: dict[str, Any]) -> bool:
    return any(plain(key) in ROLES["id"] for key in row)
