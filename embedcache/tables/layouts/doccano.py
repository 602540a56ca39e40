"""doccano's text classification: a list of labels a row, which its CSV joins with `#`."""

from __future__ import annotations

from embedcache.tables.layouts.export import Export, Picks, objects_in, with_answers
from embedcache.tables.lists import HASH, parsed
from embedcache.tables.rows import ReadOptions, Record, Table, as_string


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export | None:
    columns = {*table.columns}
    if labels and columns >= {"text", "annotations", "annotation_approver"}:
        return Export(with_answers(table, _votes)[0], {"annotations": {"votes": "annotations"}})
    # Before version 1.7 the text's column is `data`, and there are no comments.
    older = columns == {"id", "data", "label"}
    if not (older or columns >= {"id", "text", "label", "Comments"}):
        return None
    texts = ("data",) if older else ()
    if not labels:
        return Export(table, texts=texts)
    return Export(with_answers(table, _label)[0], {"label": {"label": "label"}}, texts)


def _label(record: Record) -> Record:
    if not isinstance(cell := parsed(record.get("label")), list):
        cell = [name for name in HASH.split(as_string(cell)) if name.strip()]
    return {"label": Picks(cell)}


def _votes(record: Record) -> Record:
    """Version 1.0 lists each user's labels."""
    votes: dict[str, Picks] = {}
    for annotation in objects_in(record["annotations"]):
        votes.setdefault(as_string(annotation["user"]), Picks()).append(annotation["label"])
    return {"annotations": votes}
