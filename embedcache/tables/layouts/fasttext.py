"""fastText: a text a line, with its labels among its words as `__label__NAME`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from embedcache.tables.layouts.export import Picks, settled
from embedcache.tables.rows import NoAnswer, Record, Table
from embedcache.tables.streams import Lines

_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def parse(lines: Lines) -> Table | None:
    first = lines.start().lstrip().partition("\n")[0]
    if not _LABEL.search(first) or (first.startswith("{") and first.endswith("}")):
        return None
    several = any(len(set(_LABEL.findall(line))) > 1 for line in lines)

    def records() -> Iterator[tuple[str, Record]]:
        for number, line in enumerate(lines, 1):
            if line.strip():
                label = settled(Picks(_LABEL.findall(line)), several)
                text = _LABEL.sub("", line).strip()
                label = None if isinstance(label, NoAnswer) else label
                yield f"{lines.name} line {number}", {"text": text, "label": label}

    return Table(lines.name, ["text", "label"], records())
