"""SemRel, which keeps both sentences of a pair in one cell."""

from __future__ import annotations

from dataclasses import replace

from embedcache.errors import InputError
from embedcache.tables.columns import find, plain, usual_texts
from embedcache.tables.known import SEMREL
from embedcache.tables.layouts.export import Export
from embedcache.tables.rows import ReadOptions, Record, Table, as_string


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    if options.text_a or options.text_b or not {*map(plain, table.columns)} >= {"pairid", "text"}:
        return None
    wanted = options.column or usual_texts(table.columns)
    named = [find(table.name, table.columns, name, "--column") for name in wanted]
    if list(map(plain, named)) != ["text"]:
        return None
    [column] = named
    halves = f"{column}, first sentence", f"{column}, second sentence"

    def view(record: Record) -> Record:
        for divider in ("\r\n", "\n", "\t", "\\n"):
            if len(texts := as_string(record.get(column)).split(divider)) == 2:
                return record | dict(zip(halves, texts, strict=True))
        raise InputError(
            f"{column!r} should hold two sentences, with one line break or tab between"
        )

    table = replace(table, columns=[*table.columns, *halves], layout=SEMREL, view=view)
    return Export(table, texts=halves, splits_column=True)
