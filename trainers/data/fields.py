"""A row's further columns: each a text, a number or a category, and any cell may be missing."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal, NamedTuple

from xxhash import xxh64_intdigest

from embedcache import InputError
from embedcache.tables import Row, as_string
from trainers.data.classes import listed
from trainers.data.dates import Order, infer_order, is_date, iso_seconds, seconds
from trainers.data.numbers import BOOLEANS, decimal_mark, to_number

log = logging.getLogger(__name__)

_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"}
_MAX_CODES = 50  # A column of numbers and a few words, as sizes are, has no more distinct values.
_MOSTLY = 0.9
_MAX_CATEGORY_CHARS = 40
_CURRENCY = re.compile(r"\s?[$\u00a2-\u00a5\u20a0-\u20c0]\s?")
_GROUPING = re.compile(r"(?<=\d)[\xa0\u202f](?=\d{3}\b)")


class Field(NamedTuple):
    name: str
    kind: Literal["text", "number", "category"]
    decimal: str = "."
    dates: Order | None = None  # Set where the numbers are dates.

    def value(self, cell: Any, place: str) -> Any:
        """The text, the number, or the category's hash. If it is missing: "", NaN or 0."""
        if self.kind == "text":
            return as_string(cell)
        if self.kind == "category":
            number = _stored_number(cell, ".")
            number = iso_seconds(cell) if number is None else number
            name = str(cell).strip().casefold() if number is None else repr(number)
            return 0 if cell is None else xxh64_intdigest(name.encode()) >> 12  # It fits a float.
        if is_no_value(cell):
            return float("nan")
        number = seconds(cell, self.dates) if self.dates else number_in(cell, self.decimal)
        if number is None:
            held, remedy = "numbers", "correct the cell"
            if self.dates:
                first = "" if self.dates == "none" else f" with the {self.dates} first"
                held, remedy = f"dates{first}", "write it as 2024-12-31"
            raise InputError(
                f"{place}: the field {self.name!r} holds {held}, and {str(cell)[:40]!r} is not "
                f"one; {remedy}, or empty it."
            )
        return number


def infer_fields(rows: Sequence[Row], decimal: str | None) -> tuple[Field, ...]:
    """Each field's kind, from the training rows."""
    names = list(rows[0].fields)
    columns = list(zip(*(cells_of(row, names) for row in rows), strict=True))
    # One column's 1.234,50 says what another's 1.234 is.
    shown = {marks for own in columns if len(marks := _marks_that_fit(own)) == 1}
    decimal = decimal or (shown.pop() if len(shown) == 1 else None)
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
            else f"{row.place}: the first training rows have no fields; read all with the same."
        )
    return [row.fields[name] for name in (names if {*names} == {*row.fields} else row.fields)]


def _infer(name: str, column: list[tuple[str, Any]], decimal: str | None) -> Field:
    cells = [(place, cell) for place, cell in column if not is_no_value(cell)]
    if not cells:
        raise InputError(f"the field {name!r} is empty in every training row; drop that --field.")
    if nested := [(place, x) for place, x in cells if isinstance(x, list | tuple | dict)]:
        raise InputError(
            f"{nested[0][0]}: the field {name!r} holds {str(nested[0][1])[:40]}, which is not one "
            "text, number or category; give each of its values a column."
        )
    numbers = [(at, x) for at, x in cells if number_in(x) is not None]
    words = [str(cell).strip() for _, cell in cells]
    dated = set(filter(is_date, {*words}))
    dates = [each for each, word in zip(cells, words, strict=True) if word in dated]
    readable = len(numbers) + len(dates)
    if readable == len(cells) or (readable >= _MOSTLY * len(cells) and len({*words}) > _MAX_CODES):
        if len(dates) >= len(numbers):  # The rarer kind is refused when its cell is read.
            return Field(name, "number", dates=infer_order(dates))
        marks = _marks_that_fit([cell for _, cell in numbers])
        if len(marks) == 2:  # It refuses commas that may mark either decimals or thousands.
            decimal_mark([(at, _bare(x)) for at, x in numbers], decimal)
        return Field(name, "number", decimal or marks[:1] or ".")
    codes = all(word.isascii() and " " not in word for word in words)
    short = median(map(len, words)) <= _MAX_CATEGORY_CHARS
    return Field(
        name, "category" if short and (codes or 2 * len({*words}) <= len(words)) else "text"
    )


def _marks_that_fit(cells: Sequence[Any]) -> str:
    return "".join(
        mark for mark in ".," if all(is_no_value(x) or _amount(x, mark) is not None for x in cells)
    )


def is_no_value(cell: Any) -> bool:
    return cell is None or str(cell).strip().casefold() in _NO_NUMBER


def number_in(cell: Any, decimal: str = ".") -> float | None:
    """`decimal` decides only where the cell can be read both ways, as 1,250 can."""
    numbers = (_amount(cell, mark) for mark in (decimal, *".,"))
    return next((number for number in numbers if number is not None), None)


def _bare(cell: Any) -> str:
    return _CURRENCY.sub("", _GROUPING.sub("", str(cell).strip()), count=1).removesuffix("%")


def _amount(cell: Any, decimal: str) -> float | None:
    """A price or a percentage is the number that a spreadsheet would store."""
    if (number := _stored_number(cell, decimal)) is not None:
        return number
    number = to_number(_bare(cell), decimal)
    return number and (number / 100 if str(cell).strip().endswith("%") else number)


def _stored_number(cell: Any, decimal: str) -> float | None:
    """True and false count, whatever type a file gave them."""
    if (number := to_number(cell, decimal)) is not None:
        return number
    if len(word := str(cell).strip().casefold()) > 1 and word in BOOLEANS:
        return BOOLEANS[word]
    return None
