"""The layouts of labelling tools' exports and of known data sets, one in each file.

A layout has one of three functions, which gives None for data that is not its own: `read` takes a
path, `parse` a text file's lines, and `recognise` a table that the generic reader has parsed.
"""

from __future__ import annotations

from pathlib import Path

from embedcache.tables.layouts import (
    argilla,
    class_folders,
    doccano,
    fasttext,
    goemotions,
    hugging_face,
    label_studio,
    line_by_line,
    mechanical_turk,
    prodigy,
    rasa,
    semrel,
    spacy,
    sts,
    word_in_context,
    word_uses,
)
from embedcache.tables.layouts.export import Export
from embedcache.tables.rows import ReadOptions, Reject, Table

TEXT_LAYOUTS = (fasttext.parse, rasa.parse)
_FOLDERS = (word_uses.read, hugging_face.read, class_folders.read)
_FILES = (sts.read, word_in_context.read, line_by_line.read, goemotions.read)
_EXPORTS = (
    label_studio.recognise,
    prodigy.recognise,
    argilla.recognise,
    mechanical_turk.recognise,
    doccano.recognise,
    spacy.recognise,
    semrel.recognise,
)


def read(path: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table | None:
    """The table of a folder, or of a file with those beside it."""
    readers = _FOLDERS if path.is_dir() else _FILES
    return next(filter(None, (each(path, options, labels, reject) for each in readers)), None)


def recognise(table: Table, options: ReadOptions, labels: bool) -> Export:
    """The table as its tool means it. Without `labels`, all rows stay and no answer is read."""
    table = hugging_face.with_class_names(table, labels)
    found = (each(table, options, labels) for each in _EXPORTS)
    return next(filter(None, found), Export(table))
