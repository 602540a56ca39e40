"""A folder for each class, with a file for each text, as scikit-learn's `load_files` reads it."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from embedcache.tables.layouts import line_by_line
from embedcache.tables.lists import Name
from embedcache.tables.rows import ReadOptions, Reject, Table
from embedcache.tables.streams import read_lines

log = logging.getLogger(__name__)

_NOT_DATA = re.compile(
    r"^(readme|licen[cs]e|changelog|thumbs\.db|desktop\.ini|__macosx|[.~])|\.gs\.", re.I
)
# Folders and files with these names are a data set's splits, or of another layout.
_OTHER = re.compile(
    r"(train|dev|val|valid|validation|test)(\.txt)?|.*\.(input\..*|data\.txt)", re.I
)
_FILES_PER_NOTE = 10  # A few files of notes may lie beside the folders.


def contents(folder: Path) -> list[Path]:
    """What in a folder may be data."""
    return sorted(path for path in folder.iterdir() if not _NOT_DATA.search(path.name))


def _files(folder: Path) -> list[Path]:
    """The texts' files, or none if the folder has another layout."""
    inside = contents(folder)
    classes = [path for path in inside if path.is_dir()]
    files = [path for each in classes for path in contents(each)]
    fits = (
        len({path.parent for path in files}) > 1
        and len(files) >= _FILES_PER_NOTE * (len(inside) - len(classes))
        and all(path.is_file() and path.suffix.lower() in ("", ".txt") for path in files)
        and not any(_OTHER.fullmatch(path.name) for path in (*classes, *files))
        and not line_by_line.files_among(files)[0]
    )
    return files if fits else []


def holds(folder: Path, options: ReadOptions) -> bool:
    return (
        not (options.describes_table or options.text_a)
        and options.column in ((), ("text",))
        and bool(_files(folder))
    )


def read(folder: Path, options: ReadOptions, labels: bool, reject: Reject) -> Table:
    message = "%s: each file is one text, and its folder its class; for a text a line, pass %s."
    log.info(message, folder, "--input-format text")

    def row(path: Path) -> dict[str, str]:
        text = "\n".join(read_lines(path, options.encoding)).rstrip("\n")
        return {
            "id": path.relative_to(folder).as_posix(),
            "text": text,
            "label": Name(path.parent.name),
        }

    return Table(str(folder), ["id", "text", "label"], ((str(x), row(x)) for x in _files(folder)))
