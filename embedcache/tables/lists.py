"""Cells that hold several values. JSON and Python are parsed, and never split as text."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from embedcache.errors import InputError
from embedcache.tables.rows import as_string

_ITEM = r"""'[^']*'|"[^"]*"|[-+.\d][-+.\de]*+|True|False"""
_ARRAY = re.compile(rf"\[(?:\s*+(?:{_ITEM})(?=[\s\]]))*+\s*\]")  # NumPy prints no commas.
_BARE_WORDS = re.compile(r"""\[[^\[\]{}()'":;|]+\]""")  # As YAML writes a list: [a, b]
# Brackets around several things, or before a quote. "(none)" and "(0, 5]" are names.
_STRUCTURED = re.compile(r"""(?=.*[,;|:'"])(\[.*\]|\{.*\}|\(.*\))|\w*[\[{(]+\s*['"{\[].*""", re.S)
HASH = re.compile(r"(?<=\S)#(?=\w)")  # Between doccano's labels, and not in "C#" or "#tag".
_MARK = re.compile(r"(1([.,]0*)?(e\+0+)?|true|t|yes|y|x)|0([.,]0*)?(e\+0+)?|false|f|no|n|", re.I)


class Name(str):
    """One class, as a labelling tool gave it: any comma in it separates nothing."""


def parsed(cell: Any) -> Any:
    """A cell's list or object, else the cell. Raises InputError with a reason but no place."""
    if not isinstance(cell, str) or isinstance(cell, Name):
        return list(cell) if isinstance(cell, tuple | set | frozenset) else cell
    if _ARRAY.fullmatch(text := cell.strip()):
        text = f"[{', '.join(re.findall(_ITEM, text))}]"
    for parse in (json.loads, ast.literal_eval) if text.startswith(("[", "{", "(")) else ():
        failures = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            if isinstance(value := parse(text), list | tuple | set | dict):
                return parsed(value)
    if _BARE_WORDS.fullmatch(text):
        return [word.strip() for word in text[1:-1].split(",")]
    if _STRUCTURED.fullmatch(text):
        raise InputError(f'{text[:40]!r} is neither JSON nor Python, as ["a", "b"] is')
    return cell


def as_items(cell: Any) -> list[Any]:
    """A cell's list, the keys that its object marks, or its items between commas, `;` or `|`."""
    if isinstance(cell := parsed(cell), list | dict):
        return cell if isinstance(cell, list) else marked(cell)
    if isinstance(cell, Name):
        return [cell]
    text = as_string(cell).strip()
    separator = next((mark for mark in "|;" if mark in text), ",")
    items = re.split(rf"[{separator}](?![^()]{{0,200}}\))", text)  # Not within parentheses.
    return [item.strip() for item in items] if text else []


def marked(marks: Mapping[Any, Any]) -> list[Any]:
    """The classes of a one-hot row."""
    read = {name: _MARK.fullmatch(as_string(x).strip()) for name, x in marks.items()}
    if odd := [name for name, mark in read.items() if mark is None]:
        cell = f"{str(odd[0])[:40]!r} holds {as_string(marks[odd[0]])[:40]!r}"
        raise InputError(f"{cell}, not the 0 or 1 of a one-hot label (--label can name it alone)")
    return [name for name, mark in read.items() if mark and mark[1]]
