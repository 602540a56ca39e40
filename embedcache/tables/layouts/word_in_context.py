"""The word-in-context data sets WiC and MCL-WiC, whose labels lie in a file beside the pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from embedcache.keys import Span
from embedcache.tables.formats import open_table
from embedcache.tables.known import WORD_IN_CONTEXT
from embedcache.tables.layouts.line_by_line import lines_beside
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import open_bytes, peek, read_lines

_WIC_ROW = re.compile(r"([^\t]*)\t([^\t]*)\t(\d+)-(\d+)\t([^\t]*)\t([^\t]*)")


def read(path: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    """The pairs with any labels, or None if the name, the flags or the content rule that out."""
    if (
        options.describes_table
        or options.column
        or options.text_a
        or options.text_b
        or options.span
    ):
        return None
    if path.name.endswith(".data.txt"):
        return _wic(path, options, reject)
    return _mcl_wic(path, options, reject) if path.suffix == ".data" else None


def _wic(path: Path, options: ReadOptions, reject: Reject) -> Table | None:
    """Each line gives its two targets as word numbers. The labels go line by line."""
    lines = read_lines(path, options.encoding)
    if not lines or not _WIC_ROW.fullmatch(lines[0]):
        return None
    gold = path.with_name(path.name.removesuffix("data.txt") + "gold.txt")
    labels = lines_beside(gold, path, len(lines), options)

    def records() -> Iterator[tuple[str, dict[str, Any]]]:
        for number, (line, label) in enumerate(zip(lines, labels, strict=True), 1):
            place, row = f"{path} line {number}", _WIC_ROW.fullmatch(line)
            first, second = (row and _word(row[5 + n], int(row[3 + n])) for n in (0, 1))
            if row and first and second:
                cells = {"lemma": row[1], "pos": row[2], "text_a": first, "text_b": second}
                yield place, cells | {"label": label}
            elif line.strip():
                reject(place, "expected a lemma, a tag, two word numbers as 2-0, and their texts")

    columns = ["lemma", "pos", "text_a", "text_b", *["label"] * gold.exists()]
    return Table(str(path), columns, records(), WORD_IN_CONTEXT)


def _word(text: str, number: int) -> Span | None:
    words = list(re.finditer(r"\S+", text))
    return Span(text, *words[number].span()) if number < len(words) else None


def _mcl_wic(path: Path, options: ReadOptions, reject: Reject) -> Table | None:
    """Both files are JSON, and the labels go by id."""
    with open_bytes(str(path)) as stream:
        start = peek(stream, 4096).replace(b"\0", b"")
    if b'"lemma"' not in start or b'"sentence1"' not in start:
        return None

    def whole(file: Path) -> Table:
        with open_table(str(file), replace(options, input_format="json"), len, reject) as table:
            return replace(table, records=iter(list(table.records)), layout=WORD_IN_CONTEXT)

    table, gold = whole(path), path.with_suffix(".gold")
    if not gold.exists():
        return table
    labels = {record.get("id"): record.get("tag") for _, record in whole(gold).records}
    records = ((at, row | {"label": labels.get(row.get("id"), "")}) for at, row in table.records)
    return replace(table, columns=[*table.columns, "label"], records=records)
