"""The one reader of users' data."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from embedcache.errors import InputError
from embedcache.keys import Entry
from embedcache.tables import folders, layouts, records
from embedcache.tables.cells import to_rows
from embedcache.tables.columns import assign, by_name, header_score, plain
from embedcache.tables.formats import open_table
from embedcache.tables.rows import ReadOptions, Reject, Row, Table, as_string

log = logging.getLogger(__name__)

_HOPELESS = 20  # bad rows with no good one before them


class Reader:
    """Reads a file, a folder, `-`, or a table in memory, such as a DataFrame or a list of dicts.

    `skipped` lists the bad rows that were passed over.
    """

    _found_rater = False

    def __init__(self, options: ReadOptions | None = None) -> None:
        self.options = options or ReadOptions()
        self.skipped: list[str] = []

    def reject(self, place: str, reason: str) -> None:
        """Stop at a bad row, or list it if such rows are to be skipped."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{place}: {reason}; fix it or pass --skip-bad-rows.")
        self.skipped.append(f"{place}: {reason}")
        log.warning("Skipped %s: %s.", place, reason)

    def completed(self, columns: Sequence[str] | None) -> ReadOptions:
        """The options for a table with these columns; with None, all that any table may get."""
        return self.options

    def texts(self, sources: Any) -> Iterator[Entry]:
        """Stream every text of every source, both texts of a pair, and those of any `fields`."""
        for row in self.text_rows(sources):
            for text in (*row.texts, *filter(None, map(as_string, row.fields.values()))):
                yield Entry(text, row.place, row.id)

    def text_rows(self, sources: Any) -> Iterator[Row]:
        one = isinstance(sources, str | os.PathLike) or records.in_memory(sources)
        parts: list[Any] = []  # Listed first, so that a wrong path is found before any work.
        for source in [sources] if one else sources:
            parts += [source] if records.in_memory(source) else folders.parts(source, self.options)
        for part in parts:
            yield from self._rows(part, pairs=False, labels=False)

    def pairs(self, source: Any, labels: bool | None = True) -> Iterator[Row]:
        """Stream one data set's rows, each with a pair of texts or a single one.

        `labels=None` takes labels only if their column is clear. Unless `labels` is False, rows
        that the data set marks as unscored are left out.
        """
        in_memory = records.in_memory(source)
        for part in [source] if in_memory else folders.one_data_set(source, self.options):
            yield from self._rows(part, pairs=True, labels=labels)

    def _open(
        self, path: Any, pairs: bool, labels: bool | None, reject: Reject
    ) -> AbstractContextManager[Table]:
        """The one place where a source becomes a table."""
        if records.in_memory(path):
            return nullcontext(records.from_memory(path, reject))
        reject_now = self.reject if path.is_dir() else reject  # A table of uses gives no rows.
        if table := layouts.read(path, self.options, labels is not False, reject_now):
            return nullcontext(table)
        either = self.options, self.completed(None)

        def recognise(cells: Sequence[Any]) -> int:
            return max(header_score(cells, options) for options in either)

        known = () if self.options.describes_table else layouts.TEXT_LAYOUTS
        return open_table(str(path), self.options, recognise, reject, pairs and bool(labels), known)

    def _options_for(self, table: Table, labels: bool | None) -> ReadOptions:
        """A test set of settled labels may follow training data that has one vote a row."""
        lacking = by_name(self.options.rater) - set(map(plain, table.columns))
        if not (self._found_rater and lacking and labels is not False):
            return self.options
        log.warning("%s has no column for --rater, so each row is one example.", table.name)
        return replace(self.options, rater=None)

    def _rows(self, path: Any, pairs: bool, labels: bool | None) -> Iterator[Row]:
        # Advice to skip bad rows waits until a good row shows that skipping would help.
        faults: list[tuple[str, str]] = []
        waiting = not self.options.skip_bad_rows

        def reject(place: str, reason: str) -> None:
            if not waiting:
                return self.reject(place, reason)
            faults.append((place, reason))
            if len(faults) == _HOPELESS:
                raise unreadable(*faults[0], f"none of the first {_HOPELESS} rows can be read")

        self.options = self.completed(())
        with self._open(path, pairs, labels, reject) as opened:
            export = layouts.recognise(opened, self.completed(opened.columns), labels is not False)
            table, self.options = export.table, self.completed(export.table.columns)
            options = export.completed(self._options_for(table, labels), labels)
            columns = assign(table, options, pairs, labels)
            self._found_rater |= bool(columns.rater)
            for row in to_rows(table, columns, self.options, labels is not False, reject):
                if faults:
                    self.reject(*faults[0])
                waiting = False
                yield row
        if faults:
            raise unreadable(*faults[0], "no row can be read")


def unreadable(place: str, reason: str, extent: str) -> InputError:
    """The error for data in which skipping the bad rows would leave nothing."""
    return InputError(f"{place}: {reason}; {extent}, so check the file and the column flags.")
