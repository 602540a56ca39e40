"""What the classes are called: the list that a user gives, and the texts that stand for each."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from embedcache import InputError, UsageError
from embedcache.tables import SUFFIXES, Reader, ReadOptions, as_string, in_memory, plain, suffix_of
from trainers.data.classes import class_key, class_name, listed
from trainers.data.numbers import TRUTH

log = logging.getLogger(__name__)

_NAME, _DESCRIPTION = "name", "description"
_TEMPLATES = ("{}", "This is {}.", "This text is about {}.", "This is an example of {}.")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+")
# They number a class, and say nothing about its texts.
_GENERIC = {"label", "class", "category", "cat", "cluster", "topic", "group", "type", "intent"}
_GENERIC |= {"code", "id", "tag", "level", "option", *TRUTH}


def read_classes(given: Any) -> dict[str, str]:
    """Each class's description, which may be empty.

    From `A,B,C`, a list, a mapping, a file with a name on each line, or a table.
    """
    found: dict[str, str] = {}
    places: dict[str, str] = {}
    for place, cell, description in _entries(given):
        try:
            name = class_name(cell)
        except InputError:
            raise InputError(f"{place}: a class has no name; fill it in or drop it.") from None
        if (first := places.setdefault(class_key(name), place)) != place:
            raise InputError(f"{place}: {name[:40]!r} is also at {first}; name each class once.")
        found[name] = as_string(description or "").strip()
    if len(found) < 2:
        raise UsageError(
            f"--classes gives {listed([*found]) or 'nothing'}; give two or more names with commas "
            "between them, or a file that exists."
        )
    return found


def _entries(given: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(given, str | os.PathLike):
        path = os.fspath(given)
        if os.path.isfile(path) or (suffix_of(path) in (*SUFFIXES, ".txt") and "," not in path):
            return _from_table(path)
        given = path.split(",")
    elif in_memory(given) and not (isinstance(given, Mapping) and _describes(given)):
        return _from_table(given)
    pairs = given.items() if isinstance(given, Mapping) else ((name, "") for name in given)
    return ((f"--classes, entry {n}", *pair) for n, pair in enumerate(pairs, 1))


def _describes(mapping: Mapping[Any, Any]) -> bool:
    return all(isinstance(value, str | None) for value in mapping.values())


def _from_table(source: Any) -> Iterator[tuple[str, Any, Any]]:
    lines = isinstance(source, str) and suffix_of(source) == ".txt"
    reader = Reader(ReadOptions(column=() if lines else (_NAME,)))
    try:
        rows = list(reader.pairs(source, labels=False))
    except (InputError, UsageError) as error:
        if "--column" not in str(error):  # That advice is for the data, and would not work here.
            raise
        raise InputError(
            f"{str(error).rpartition(';')[0]}; give --classes a table with the columns {_NAME} "
            f"and, if you like, {_DESCRIPTION}, or a .txt file with a name on each line."
        ) from None
    others = [x for x in rows[0].cells if plain(x) != _NAME] if rows and not lines else []
    if others and _DESCRIPTION not in map(plain, others):
        log.warning(
            "--classes reads only the names, and not %s. If a column describes the classes, call "
            "it %s.",
            *(listed(others), _DESCRIPTION),
        )
    for row in rows:
        cells = {plain(column): cell for column, cell in row.cells.items()}
        yield row.place, row.texts[0], cells.get(_DESCRIPTION)


def phrases(classes: Iterable[str], descriptions: Mapping[str, str]) -> dict[str, list[str]]:
    """The texts that stand for each class. One whose name means nothing has none.

    Names only tell classes apart, so there are none at all unless two classes have some.
    """
    found = {}
    for name in classes:
        words, description = _in_words(name), descriptions.get(name)
        if description:
            found[name] = [description, *([f"{words}: {description}"] if words else [])]
        elif words:
            found[name] = [template.format(words) for template in _TEMPLATES]
    return found if len({texts[0] for texts in found.values()}) > 1 else {}


def _in_words(name: str) -> str:
    """`cardArrival` and `CARD_ARRIVAL` are "card arrival". `LABEL_3` and `B` are nothing."""
    spaced = " ".join(_CAMEL.sub(" ", name).replace("_", " ").lower().split())
    words = [word for word in _WORD.findall(spaced) if len(word) > 1 or not word.isascii()]
    return spaced if {*words} - _GENERIC else ""
