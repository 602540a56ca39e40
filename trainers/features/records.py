"""What decides whether two texts name the same product or record: codes, numbers and units."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import NamedTuple

_CHARACTERS = 2000  # of each text
_MOST = 30  # codes or amounts of each text
_WORD = re.compile(r"[^\W_]+(?:[-/.][^\W_]+)*")
_QUANTITY = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)(?:[ -]?([^\W\d_]{1,8}\b|[%\"'])|(?![\w.]))")
_NOT_LETTERS = re.compile(r"[\W_]+")


class Record(NamedTuple):
    letters: str  # Without spaces and punctuation, so that "KX-TG 93" is found as "kxtg93".
    codes: list[str]
    numbers: set[float]
    units: dict[str, set[float]]
    amounts: list[float]  # The numbers with decimals, as prices have.


@lru_cache(4096)
def _parse(text: str) -> Record:
    text = text[:_CHARACTERS].casefold()
    words = dict.fromkeys(_NOT_LETTERS.sub("", word) for word in _WORD.findall(text))
    codes = [x for x in words if len(x) >= 4 + x.isdigit() and any(map(str.isdigit, x))]
    quantities, units = _QUANTITY.findall(text), defaultdict(set)
    for number, unit in quantities:
        units[unit].add(float(number))
    amounts = [float(number) for number, _ in quantities if "." in number]
    numbers = {float(number) for number, _ in quantities}
    units.pop("", None)
    return Record(_NOT_LETTERS.sub("", text), codes[:_MOST], numbers, units, amounts[-_MOST:])


def compare(first: str, second: str) -> list[float]:
    """The same for either order of the two."""
    a, b = _parse(first), _parse(second)
    sides = [sorted(both) for both in zip(_codes_in(a, b), _codes_in(b, a), strict=True)]
    units = [bool(a.units[unit] & b.units[unit]) for unit in a.units.keys() & b.units.keys()]
    own = sorted([len(a.numbers - b.numbers), len(b.numbers - a.numbers)])
    counts = [len(a.numbers & b.numbers), *own, sum(units), len(units) - sum(units)]
    gaps = [abs(math.log1p(x) - math.log1p(y)) for x in a.amounts for y in b.amounts]
    nearness = 1 / (1 + 5 * min(gaps)) if gaps and math.isfinite(min(gaps)) else 0.0
    return [*(x for both in sides for x in both), *map(math.log1p, counts), bool(gaps), nearness]


def _codes_in(own: Record, other: Record) -> list[float]:
    """Whether it has codes, and how well the other text bears out the best of them, and all."""
    if not own.codes:
        return [0.0] * 5
    found = [len(code) for code in own.codes if code in other.letters]
    # Two codes that start alike and then differ are variants of one product, or a conflict.
    starts = [sum(takewhile(bool, map(eq, x, y))) / len(x) for x in own.codes for y in other.codes]
    near = max((share for share in starts if share < 1), default=0.0)
    longest = math.log1p(max(found, default=0))
    return [1.0, longest, len(found) / len(own.codes), own.codes[0] in other.letters, near]
