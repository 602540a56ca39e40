"""The column flags that a run remembers, so that its later data needs none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from embedcache import EmbedcacheError
from embedcache.tables import Reader, ReadOptions, Row, plain
from trainers.data.fields import Field, number_in
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, sources_of

# Flags that go together. Those that describe a file, as its encoding does, are not remembered.
_TEXTS = ("column", "text_a", "text_b")
_LABELS = ("label", "raters", "votes", "rater")
_ROLES = (_TEXTS, ("span",), ("id",), ("group",), ("block",), _LABELS)


def column_flags(reader: Reader, pairs: Pairs) -> dict[str, Any]:
    """A column's number becomes its name, since another file may have another column there."""
    header = list(pairs.rows[0].cells)

    def named(flag: str) -> str:
        if flag in header:
            return flag
        if ":" in flag:  # A span's two columns.
            return ":".join(map(named, flag.split(":")))
        return header[int(flag) - 1] if flag.isdigit() and 0 < int(flag) <= len(header) else flag

    given = {name: value for name, value in vars(reader.options).items() if value}
    flags: dict[str, Any] = {
        name: given[name] for name in ("abstain", "no_header") if name in given
    }
    for name in [name for role in _ROLES for name in role if name in given]:
        value = given[name]
        flags[name] = list(map(named, value)) if isinstance(value, tuple) else named(str(value))
    return flags


class RunReader(Reader):
    """Adds a run's flags for each role that the user left open, where a table has those columns."""

    def __init__(
        self,
        reader: Reader,
        flags: Mapping[str, Any],
        fields: Sequence[Field],
        data: Data,
        labels: bool,
    ) -> None:
        names, others = tuple(each.name for each in fields), reader.options.fields
        renamed = others and {*map(plain, others)} != {*map(plain, names)}
        super().__init__(replace(reader.options, fields=others if renamed else names))
        self.skipped, self._given, self._fields = reader.skipped, self.options, fields
        given = vars(reader.options)
        roles = [role for role in _ROLES if not any(map(given.get, role))]
        self._roles = [
            {name: flags[name] for name in role if name in flags}
            for role in roles
            if labels or role != _LABELS
        ]
        if labels and "abstain" in flags and not given["abstain"]:
            self._given = replace(self._given, abstain=flags["abstain"])
        if flags.get("no_header") and _TEXTS in roles and _lacks_header(data, self._given):
            self._given = replace(self._given, no_header=True)

    def completed(self, columns: Sequence[str] | None) -> ReadOptions:
        present, options = {*map(plain, columns or ()), "none"}, self._given
        for flags in self._roles:
            names = [n for x in flags.values() for n in ([x] if isinstance(x, str) else x)]
            if columns is None or all(
                plain(name) in present or {*map(plain, name.split(":"))} <= present
                for name in names
            ):
                options = replace(options, **flags)
        return options

    def pairs(self, source: Any, labels: bool | None = True) -> Iterator[Row]:
        """--decimal overrules the mark that a field had in training."""
        mark = self._given.decimal
        for row in super().pairs(source, labels):
            for (name, cell), field in zip(row.fields.items(), self._fields, strict=False):
                if mark and field.kind == "number" and (x := number_in(cell, mark)) is not None:
                    row.fields[name] = x
            yield row


def _lacks_header(data: Data, options: ReadOptions) -> bool:
    """Whether the data is a file in which no columns of texts can be told without the flags."""
    files = [path for path in sources_of(data) if os.path.isfile(path)]
    if not files or options.header_row:
        return False
    try:
        first = next(Reader(options).pairs(files[0], labels=False), None)
    except EmbedcacheError:
        return True
    return first is not None and first.place.endswith((" line 1", " row 1"))
