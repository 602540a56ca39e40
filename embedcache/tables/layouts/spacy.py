"""spaCy's `cats`: beside a text, in `(text, annotations)` pairs, or in version 2's paragraphs."""

from __future__ import annotations

from dataclasses import replace

from embedcache.tables.layouts.export import Export, Picks, with_answers
from embedcache.tables.lists import as_items, parsed
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    if "text_b.cats" in table.columns:  # Any list of two is first read as a pair of texts.
        pairs = ((place, _of_pair(record)) for place, record in table.records)
        table = replace(table, columns=["text", "cats"], records=pairs)
    elif _has_paragraphs(table.first):
        paragraphs = (
            (place, {"text": paragraph.get("raw"), "cats": paragraph.get("cats")})
            for place, record in table.records
            for paragraph in (record["paragraphs"] if _has_paragraphs(record) else [{}])
        )
        table = replace(table, columns=["text", "cats"], records=paragraphs)
    elif not isinstance(table.first.get("cats"), dict | list) or "label" in table.columns:
        return None
    if not labels:
        return Export(table)
    return Export(with_answers(table, _cats)[0], {"cats": {"label": "cats"}})


def _of_pair(record: Record) -> Record:
    annotations = record.get("text_b")
    cats = annotations.get("cats") if isinstance(annotations, dict) else None
    return {"text": record.get("text_a"), "cats": cats}


def _has_paragraphs(record: Record) -> bool:
    own = record.get("paragraphs")
    return (
        isinstance(own, list) and bool(own) and all(isinstance(x, dict) and "raw" in x for x in own)
    )


def _cats(record: Record) -> Record:
    if not (cats := parsed(record.get("cats"))):
        return {"cats": Picks() if cats == [] else NoAnswer()}
    if isinstance(cats, list) and isinstance(cats[0], dict):
        cats = {cat["label"]: cat["value"] for cat in cats}
    names = as_items(cats)
    # A row to which no class applies shows that they are not exclusive.
    return {"cats": Picks(names) if names else []}
