"""Finding the data in a path, and reading it."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from embedcache.errors import InputError
from embedcache.files import PathLike
from embedcache.keys import Entry
from embedcache.tables import layouts
from embedcache.tables.cells import to_rows
from embedcache.tables.columns import assign, header_score
from embedcache.tables.formats import FORMATS, open_table, suffix_of
from embedcache.tables.rows import ReadOptions, Row

log = logging.getLogger(__name__)

_NOT_DATA = re.compile(r"^(readme|licen[cs]e|changelog|[.~])|\.gs\.", re.IGNORECASE)
_USAGE_LISTS = ("instances", "labels", "judgments")


class Reader:
    """Reads a file, a folder or `-`. `skipped` lists the bad rows that were passed over."""

    def __init__(self, options: ReadOptions | None = None) -> None:
        self.options = options or ReadOptions()
        self.skipped: list[str] = []

    def reject(self, place: str, reason: str) -> None:
        """Stop at a bad row, or list it if such rows are to be skipped."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{place}: {reason}; fix it or pass --skip-bad-rows.")
        self.skipped.append(f"{place}: {reason}")
        log.warning("Skipped %s: %s.", place, reason)

    def texts(self, sources: PathLike | Iterable[PathLike]) -> Iterator[Entry]:
        """Stream every text of every source, both texts of a pair."""
        sources = [sources] if isinstance(sources, str | os.PathLike) else sources
        for part in [part for source in sources for part in _parts(source)]:
            for row in self._rows(part, pairs=False, labels=False):
                for text in row.texts:
                    yield Entry(text, row.place, row.id)

    def pairs(self, source: PathLike, labels: bool = True) -> Iterator[Row]:
        """Stream one data set's pairs. With `labels`, rows marked as unscored are left out."""
        parts = _parts(source)
        if len(parts) > 1 and not _belong_together(parts):
            names = ", ".join(str(part.relative_to(source)) for part in parts[:8])
            raise InputError(f"{source} holds several data sets ({names}); name the one you mean.")
        for part in parts:
            yield from self._rows(part, pairs=True, labels=labels)

    def _rows(self, path: Path, pairs: bool, labels: bool) -> Iterator[Row]:
        if path.is_dir():
            yield from layouts.read_usages(path, self.options, labels, self.reject)
        elif layouts.is_sts_input(path):
            rows = list(layouts.read_sts(path, self.options, self.reject))
            kept = [row for row, unscored in rows if not (labels and unscored)]
            if len(kept) < len(rows):
                log.info("%s: %d unscored pairs are left out.", path, len(rows) - len(kept))
            yield from kept
        else:
            with open_table(str(path), self.options, self._recognise, self.reject, pairs) as table:
                columns = assign(table.name, table.columns, self.options, pairs, labels)
                yield from to_rows(table, columns, self.options, self.reject)

    def _recognise(self, cells: Sequence[Any]) -> int:
        return header_score(cells, self.options)


def _parts(source: PathLike) -> list[Path]:
    """The files, and the folders of word uses, that a path stands for."""
    path = Path(source)
    if str(source) != "-" and not path.exists():
        raise InputError(f"{source}: there is no such file or folder; check the path.")
    if not path.is_dir():
        within = path.stem in _USAGE_LISTS and layouts.is_usage_folder(path.parent)
        return [path.parent if within else path]
    if not (parts := list(_walk(path))):
        raise InputError(f"{source} holds no data files ({', '.join(FORMATS)}, .txt).")
    return parts


def _walk(folder: Path) -> Iterator[Path]:
    if layouts.is_usage_folder(folder):
        yield folder
        return
    for path in sorted(folder.iterdir()):
        if _NOT_DATA.search(path.name):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif suffix_of(path.name) in (*FORMATS, ".txt"):
            yield path


def _belong_together(parts: list[Path]) -> bool:
    """Languages of one split, words of one graph, or the files of one STS year."""
    alike = all(map(Path.is_dir, parts)) or all(map(layouts.is_sts_input, parts))
    return alike and len({part.parent for part in parts}) == 1
