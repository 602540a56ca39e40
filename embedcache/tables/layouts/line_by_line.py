"""Texts in one file and labels in another, line by line, as in TweetEval, ATIS and WikiQA."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from embedcache.errors import InputError
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import read_lines

_TEXTS = re.compile(r"(.*[-_.]|)(?:texts?|sentences)(\.txt|)")
_NAMES = "mapping.txt"  # A number, a tab and a class's name on each line


def _files(path: Path) -> dict[str, Path]:
    """Each column's file, if this one holds the first texts of such a data set."""
    beside = path.with_name
    if path.name == "seq.in":
        return {"text": path, "label": beside("label")}
    if path.name == "a.toks" and beside("b.toks").is_file():
        more = {"text_b": "b.toks", "label": "sim.txt", "block": "id.txt"}
        return {"text_a": path} | {column: beside(name) for column, name in more.items()}
    if name := _TEXTS.fullmatch(path.name):
        found = (beside(name[1] + word + name[2]) for word in ("labels", "label"))
        return next(({"text": path, "label": file} for file in found if file.is_file()), {})
    return {}


def files_among(paths: Sequence[Path]) -> tuple[set[Path], set[Path]]:
    """Of a folder's files: those that stand for a data set, and those that are read with them."""
    sets = {path: files for path in paths if (files := _files(path))}
    return {*sets}, {x for path in sets for x in (*sets[path].values(), path.with_name(_NAMES))}


def read(path: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    if options.describes_table or not path.name or not (files := _files(path)):
        return None
    count = len(_lines(path, options))
    columns = {
        column: lines_beside(file, path, count, options)
        for column, file in files.items()
        if file.is_file() and (labels or column != "label")
    }
    if "label" in columns and (mapping := path.with_name(_NAMES)).is_file():
        names = dict(
            x.strip().split("\t", 1) for x in _lines(mapping, options) if "\t" in x.strip()
        )
        columns["label"] = [names.get(code.strip(), code) for code in columns["label"]]
    records = (
        (f"{path} line {number}", dict(zip(columns, cells, strict=True)))
        for number, cells in enumerate(zip(*columns.values(), strict=True), 1)
        if any(cell.strip() for cell in cells)
    )
    return Table(str(path), list(columns), records)


def _lines(path: Path, options: ReadOptions) -> list[str]:
    """Without the empty lines that an editor may leave at the end."""
    lines = read_lines(path, options.encoding)
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def lines_beside(file: Path, first: Path, count: int, options: ReadOptions) -> list[Any]:
    """A line for each of the `count` lines of `first`, or None for each if there is no file."""
    if not file.exists():
        return [None] * count
    lines = read_lines(file, options.encoding)
    if len(lines) < count or any(line.strip() for line in lines[count:]):
        counts = f"{first} has {count} lines and {file.name} has {len(lines)}"
        raise InputError(f"{counts}; they must match line for line.")
    return lines[:count]
