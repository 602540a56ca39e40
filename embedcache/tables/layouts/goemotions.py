"""GoEmotions: no header, and a text, its labels' numbers and an id. A file beside names them."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from embedcache.tables.formats import open_table
from embedcache.tables.rows import ReadOptions, Record, Reject, Table
from embedcache.tables.streams import open_bytes, peek, read_lines

_FIRST_ROW = re.compile(rb"[^\t\n]+\t\d+(,\d+)*\t[a-z0-9]{7}\r?\n")


def read(path: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    if options.describes_table or path.suffix != ".tsv":
        return None
    legends = [x for x in map(path.with_name, ("emotions.txt", "labels.txt")) if x.is_file()]
    if not legends:
        return None
    with open_bytes(str(path)) as stream:
        if not _FIRST_ROW.match(peek(stream, 4096)):
            return None
    names = {
        str(n): name.strip() for n, name in enumerate(read_lines(legends[0], options.encoding))
    }

    def row(record: Record) -> Record:
        text, numbers, id = (record.get(column, "") for column in "123")
        classes = [names.get(number, number) for number in numbers.split(",") if number]
        return {"text": text, "labels": classes, "id": id}

    with open_table(
        str(path), replace(options, no_header=True, separator="\t"), len, reject
    ) as table:
        records = [(place, row(record)) for place, record in table.records]
    return Table(str(path), ["text", "labels", "id"], iter(records))
