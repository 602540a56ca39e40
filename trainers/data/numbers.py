"""Numbers as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from embedcache import InputError

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
BOOLEANS = dict.fromkeys(("true", "t", "wahr", "vrai", "verdadero"), 1.0)
BOOLEANS |= dict.fromkeys(("false", "f", "falsch", "faux", "falso"), 0.0)
TRUTH = BOOLEANS | {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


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
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if mark == "." and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    elif mark == ",":
        swapped = text.translate(str.maketrans(",.", ".,"))
        text = swapped.replace(",", "") if _THOUSANDS.fullmatch(swapped) else swapped
    elif not mark:
        text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None
