"""Classes as people write them."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from embedcache import InputError
from embedcache.tables import HASH, Name, Reader, Row, as_items, as_string, parsed
from trainers.data.numbers import BOOLEANS, TRUTH, to_number

log = logging.getLogger(__name__)

TASKS = ("score", "class", "multilabel")
_WHOLE = re.compile(r"(-?\d+)\.0+")


def listed(names: Sequence[str], most: int = 5) -> str:
    """Names for a message, escaped, and short however many and long they are."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def infer_task(rows: list[Row], reader: Reader) -> str:
    """Words are classes, and lists multi-label. Numbers, true and false start as scores."""
    cells = [
        (row.place, cell)
        for row in rows
        for cell in (row.ratings or () if row.label is None else [row.label])
        if cell is not None and cell != ""
    ]
    if 2 * sum(_is_list(cell) for _, cell in cells) > len(cells):
        return "multilabel"
    numeric = [any(to_number(cell, mark) is not None for mark in ".,") for _, cell in cells]
    words = [each for each, number in zip(cells, numeric, strict=True) if not number]
    spelt = {str(cell).strip().casefold() for _, cell in words}
    if spelt <= TRUTH.keys() and (any(numeric) or spelt & BOOLEANS.keys() or not spelt):
        return "score"
    if not any(numeric):
        return "class"
    if 2 * len(words) > len(cells) and not reader.options.skip_bad_rows:
        place, number = cells[numeric.index(True)]
        raise InputError(
            f'{place}: the label "{as_string(number)}" is a number, and most are words, such as '
            f'"{str(words[0][1])[:40]}"; fix it, or pass --task class to take them all as classes.'
        )
    return "score"


def _is_list(cell: Any) -> bool:
    try:
        return isinstance(parsed(cell), list | dict)
    except InputError:  # It is refused when its row is read.
        return True


def class_name(cell: Any) -> str:
    """Raises InputError with a reason that lacks only its place."""
    if isinstance(cell, list | tuple | dict):
        raise InputError(f"the label holds {str(cell)[:40]}, which is not a class's name")
    if cell != cell or not (name := as_string(cell).strip()):
        raise InputError("the label is empty")
    return whole[1] if (whole := _WHOLE.fullmatch(name)) else name


def _one_class(cell: Any) -> str:
    """A cell's class, which may be alone in a list."""
    if not isinstance(value := parsed(cell), list | dict):
        return class_name(cell)
    if len(names := class_names(value)) != 1:
        raise InputError(f"the label {str(cell)[:40]} is not one class (see --task multilabel)")
    return names[0]


def class_names(cell: Any) -> tuple[str, ...]:
    """A row of 0s and 1s, with a repeat among them, marks its classes by position."""
    items = as_items(cell)
    if items == [as_string(cell).strip()] and not isinstance(cell, Name):
        items = HASH.split(items[0])
    names = [class_name(item) for item in items if as_string(item).strip()]
    if {*names} <= {"0", "1"} and len({*names}) < len(names):
        names = [str(position) for position, mark in enumerate(names) if mark == "1"]
    return tuple(in_order(names))


def is_list_of(name: str, known: Set[str]) -> bool:
    """Whether a class's name could be a list of other classes."""
    with suppress(InputError):
        return name not in (items := class_names(name)) and {*items} <= known
    return False


def names_in(label: str | Sequence[str]) -> Sequence[str]:
    return (label,) if isinstance(label, str) else label


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names: numbers by their value, and then words, whatever their case."""

    def key(name: str) -> tuple[bool, float, str, str]:
        number = to_number(name, ".")
        return number is None, number or 0.0, name.casefold(), name

    return sorted(set(names), key=key)


def parse(rows: list[Row], reader: Reader, task: str) -> list[Row]:
    """The rows with names for labels and votes."""
    read: Any = _one_class if task == "class" else class_names
    kept = []
    for row in rows:
        try:
            ratings = row.ratings and tuple(None if x is None else read(x) for x in row.ratings)
            label = None if row.label is None else read(row.label)
            kept.append(replace(row, label=label, ratings=ratings, scale=None, code=None))
        except InputError as error:
            reader.reject(row.place, str(error))
    return respelt(kept, usual_spellings(kept))


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Names that differ only in case, width or spacing are one class."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def usual_spellings(rows: Iterable[Row]) -> dict[str, str]:
    """For each rarer spelling of a class, the commonest, or among equals the plainest."""
    cells = (cell for row in rows for cell in (row.label, *(row.ratings or ())))
    counts = Counter(name for x in cells if isinstance(x, str | tuple) for name in names_in(x))
    usual: dict[str, str] = {}
    ranked = sorted(
        counts, key=lambda x: (-counts[x], unicodedata.normalize("NFKC", x) != x, x.isupper())
    )
    spellings = {name: usual.setdefault(class_key(name), name) for name in ranked}
    if rarer := {name: other for name, other in spellings.items() if name != other}:
        message = "The classes %s are read as %s, which differ only in case, width or spacing."
        log.warning(message, listed([*rarer]), listed([*dict.fromkeys(rarer.values())]))
    return rarer


def respelt(rows: list[Row], spellings: dict[str, str]) -> list[Row]:
    def usual(cell: Any) -> Any:
        return (
            tuple(in_order(map(usual, cell)))
            if isinstance(cell, tuple)
            else spellings.get(cell, cell)
        )

    if not spellings:
        return rows
    return [
        replace(row, label=usual(row.label), ratings=row.ratings and tuple(map(usual, row.ratings)))
        for row in rows
    ]


def majority(votes: list[Any], task: str) -> tuple[Any, bool]:
    """The label, and whether it was tied."""
    counts = Counter(name for vote in votes for name in names_in(vote))
    if task == "multilabel":
        return tuple(in_order(n for n in counts if 2 * counts[n] >= len(votes))), False
    (label, most), *others = counts.most_common(2)
    return label, any(count == most for _, count in others)
