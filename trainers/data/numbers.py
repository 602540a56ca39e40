"""Numbers as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from embedcache import InputError
from embedcache.tables import Reader, Row, unreadable

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")  # A true minus, and full-width forms
BOOLEANS = dict.fromkeys(("true", "t", "wahr", "vrai", "verdadero"), 1.0)
BOOLEANS |= dict.fromkeys(("false", "f", "falsch", "faux", "falso"), 0.0)
TRUTH = BOOLEANS | {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


def parse(rows: list[Row], reader: Reader, labels: bool, hint: str, settled: bool) -> list[Row]:
    """The rows with numbers for votes and, if `labels` are wanted, for labels.

    Unless it is `settled` that they are scores, whole numbers keep their `code`.
    """
    cells = [(row.place, cell) for row in rows for cell in (row.label, *(row.ratings or ()))]
    read = label_parser(cells, reader.options.decimal)
    if not (settled or reader.options.decimal):
        _check_for_lists(rows)
    if labels and all(read(row.label) is None for row in rows):
        raise unreadable(
            rows[0].place, f'score "{rows[0].label}" is not a number', "nor is any other"
        )

    def number(cell: Any, what: str, hint: str) -> float:
        if (value := read(cell)) is None:
            fault = f'"{cell}" is not a number' if cell != "" else "is empty"
            raise InputError(f"{what} {fault}{hint}")
        return value

    kept = []
    for row in rows:
        try:
            ratings = row.ratings and tuple(
                None if cell is None else number(cell, "the rating", " (see --abstain)")
                for cell in row.ratings
            )
            label = number(row.label, "score", hint) if labels else None
            code = None if settled or label is None or label % 1 else row.code
            kept.append(replace(row, label=label, ratings=ratings, code=code))
        except InputError as error:
            if all(read(cell) is None for _, cell in cells):
                raise unreadable(row.place, str(error), "nor is any other") from None
            reader.reject(row.place, str(error))
    return kept


def _check_for_lists(rows: list[Row]) -> None:
    """With a decimal comma, the lists of classes 2,1 and 2,10 would be one number."""
    spellings: dict[float, str] = {}
    for row in rows:
        cell = row.code.strip() if isinstance(row.code, str) else ""
        number = to_number(cell, "") if "," in cell else None
        if number is not None and (other := spellings.setdefault(number, cell)) != cell:
            raise InputError(
                f'{row.place}: the labels "{other}" and "{cell}" would be one number; if they '
                "list classes, pass --task multilabel, and if they are scores, --decimal ,"
            )


def label_parser(
    cells: list[tuple[str, Any]], decimal: str | None
) -> Callable[[Any], float | None]:
    """How to read a file's labels and ratings, each given with its place.

    True and false are 1 and 0, except on a wider scale, where an "n" or "F" means something else.
    """
    mark = decimal_mark(cells, decimal)
    words = TRUTH if all(to_number(cell, mark) in (None, 0, 1) for _, cell in cells) else {}
    return lambda cell: words.get(str(cell).strip().casefold(), to_number(cell, mark))


def decimal_mark(cells: Iterable[tuple[str, Any]], given: str | None) -> str:
    """Judge a file's decimal mark from all its numbers, each with its place."""
    if given is not None:
        return given
    commas = [(place, c.strip()) for place, c in cells if isinstance(c, str) and "," in c]
    if commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        place, cell = commas[0]
        raise InputError(
            f'{place}: the comma in "{cell}" may mark decimals or thousands; '
            "say which with --decimal , or --decimal ."
        )
    return ""  # Either: no comma here can be a thousands separator.


def to_number(cell: Any, mark: str) -> float | None:
    """A finite number, or None. `mark` is from `decimal_mark`."""
    if isinstance(cell, int | float):
        return float(cell) if math.isfinite(cell) else None
    text = str(cell).strip().translate(_SIGNS)
    if mark == "." and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    elif mark == ",":
        swapped = text.translate(str.maketrans(",.", ".,"))
        text = swapped.replace(",", "") if _THOUSANDS.fullmatch(swapped) else swapped
    elif not mark:
        text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None
