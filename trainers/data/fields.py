"""A row's further columns: each a text, a number or a category, and any cell may be missing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any, Literal, NamedTuple

from xxhash import xxh64_intdigest

from embedcache import InputError
from embedcache.tables import Row
from trainers.data.classes import listed
from trainers.data.numbers import decimal_mark, to_number

log = logging.getLogger(__name__)

_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"}
_MAX_CODES = 50  # A column of numbers and a few words, as sizes are, has no more distinct values.
_MOSTLY = 0.9
_MAX_CATEGORY_CHARS = 40


class Field(NamedTuple):
    name: str
    kind: Literal["text", "number", "category"]
    decimal: str = "."

    def value(self, cell: Any, place: str) -> Any:
        """The text, the number, or the category's hash. If it is missing: "", NaN or 0."""
        if self.kind == "text":
            return "" if cell is None else str(cell)
        if self.kind == "category":
            number = to_number(cell, ".")
            name = str(cell).strip().casefold() if number is None else repr(number)
            return 0 if cell is None else xxh64_intdigest(name.encode()) >> 12  # It fits a float.
        if _is_no_number(cell):
            return float("nan")
        if (number := _number(cell, self.decimal)) is None:
            raise InputError(
                f"{place}: the field {self.name!r} holds numbers, and {str(cell)[:40]!r} is not "
                "one; correct the cell, or empty it."
            )
        return number


def infer_fields(rows: Sequence[Row], decimal: str | None) -> tuple[Field, ...]:
    """Each field's kind, from the training rows."""
    names = list(rows[0].fields)
    columns = zip(*(cells_of(row, names) for row in rows), strict=True)
    fields = tuple(
        _infer(name, [(row.place, x) for row, x in zip(rows, own, strict=True)], decimal)
        for name, own in zip(names, columns, strict=True)
    )
    if fields:
        log.info("Fields: %s.", ", ".join(f"{each.name} ({each.kind})" for each in fields))
    return fields


def cells_of(row: Row, names: Sequence[str]) -> list[Any]:
    """By name, or in their order where a file has other names for them."""
    if len(row.fields) != len(names):
        raise InputError(
            f"{row.place}: the model reads the fields {listed(names, 20)}; give a table with "
            "those columns, or name them in that order with --field."
            if names
            else f"{row.place}: the model reads no fields; drop --field."
        )
    return [row.fields[name] for name in (names if {*names} == {*row.fields} else row.fields)]


def _infer(name: str, column: list[tuple[str, Any]], decimal: str | None) -> Field:
    cells = [(place, cell) for place, cell in column if not _is_no_number(cell)]
    if not cells:
        raise InputError(f"the field {name!r} is empty in every training row; drop that --field.")
    if nested := [(place, x) for place, x in cells if isinstance(x, list | tuple | dict)]:
        raise InputError(
            f"{nested[0][0]}: the field {name!r} holds {str(nested[0][1])[:40]}, which is not one "
            "text, number or category; give each of its values a column."
        )
    numbers = [(at, x) for at, x in cells if any(_number(x, mark) is not None for mark in ".,")]
    words = [str(cell).strip() for _, cell in cells]
    if len(numbers) == len(cells) or (
        len(numbers) >= _MOSTLY * len(cells) and len({*words}) > _MAX_CODES
    ):
        commas = any("," in str(cell) for _, cell in numbers)
        mark = decimal_mark(numbers, decimal)
        either = commas and all(_number(cell, ",") is not None for _, cell in numbers)
        return Field(name, "number", mark or ("," if either else "."))
    codes = all(word.isascii() and " " not in word for word in words)
    short = median(map(len, words)) <= _MAX_CATEGORY_CHARS
    return Field(
        name, "category" if short and (codes or 2 * len({*words}) <= len(words)) else "text"
    )


def _is_no_number(cell: Any) -> bool:
    return cell is None or str(cell).strip().casefold() in _NO_NUMBER


def _number(cell: Any, decimal: str) -> float | None:
    """A date in ISO 8601 counts, in seconds."""
    if (number := to_number(cell, decimal)) is not None:
        return number
    try:
        time = datetime.fromisoformat(str(cell).strip())
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
