"""What the layouts of labelling tools share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from embedcache.errors import InputError
from embedcache.tables.columns import ROLES, by_name, one_of, plain, usual_texts
from embedcache.tables.lists import Name, parsed
from embedcache.tables.rows import NoAnswer, ReadOptions, Record, Table

log = logging.getLogger(__name__)


class Picks(list[Any]):
    """The classes that someone chose, where a file does not say whether they could choose several.

    If nobody did, and the column has no plain list, each is read as one class.
    """


@dataclass(frozen=True)
class Export:
    """A table, and the flags that its user need not give."""

    table: Table
    questions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # The flags for each
    texts: tuple[str, ...] = ()
    id: str | None = None
    rater: str | None = None  # With one vote a row
    splits_column: bool = False  # `texts` are the parts of one column, which --column may name.

    def completed(self, options: ReadOptions, labels: bool | None) -> ReadOptions:
        """The user's flags, and the layout's for each role that they leave open."""
        if self.table.layout and self.table.layout.assembled:
            return _applicable(self.table, options)
        texts = options.column or options.text_a or options.text_b
        fields = by_name(*options.fields)
        if self.splits_column or not (texts or fields & by_name(*self.texts)):
            options = replace(options, column=self.texts)
        options = replace(options, id=options.id or self.id)
        if labels is False or options.raters:
            return options
        given = options.labels or ((options.votes,) if options.votes else ())
        taken = fields | by_name(*options.column, options.text_a, options.text_b)
        fitting = [
            name
            for name, flags in self.questions.items()
            if (
                by_name(*given) & by_name(name, *flags.values())
                if given
                else plain(name) not in taken
            )
        ]
        if len(given) < 2 and (question := one_of(self.table.name, fitting, True)):
            flags: dict[str, Any] = {"label": None, "votes": None, **self.questions[question]}
            flags["rater"] = options.rater or flags.get("rater")
            options = replace(options, **flags)
        if options.label and not options.votes:
            return replace(options, rater=options.rater or self.rater)
        return options


def _applicable(table: Table, options: ReadOptions) -> ReadOptions:
    """Drop the flags that name columns of a command's other files, which a known data set lacks."""
    names = set(map(plain, table.columns))
    if "annotators" in names and plain(options.rater) in ("annotator", "annotators"):
        options = replace(options, rater=None)  # A word usage graph's votes come with their names.
    for flag in ("column", "text_a", "text_b", "span", "raters", "votes", "rater", *ROLES):
        given = getattr(options, flag)
        if by_name(*(given if isinstance(given, tuple) else [given])) - names:
            log.warning("%s has no column for --%s to name.", table.name, flag.replace("_", "-"))
            options = replace(options, **{flag: getattr(ReadOptions(), flag)})
    return options


def texts_among(columns: Iterable[str], prefix: str = "") -> tuple[str, ...]:
    """Of the columns that a tool showed its raters: the only one, or those with usual names."""
    shown = {plain(x[len(prefix) :]): x for x in columns if x.lower().startswith(prefix)}
    return tuple(shown[name] for name in (shown if len(shown) == 1 else usual_texts(shown)))


def whole(table: Table) -> tuple[Table, list[Record]]:
    """The table read to its end, and its records."""
    placed = list(table.records)
    return replace(table, records=iter(placed)), [record for _, record in placed]


def with_answers(table: Table, answers: Callable[[Record], Record]) -> tuple[Table, list[str]]:
    """Return the table with the cells that `answers` gives for each record, and their columns.

    A cell may be `Picks`, or an object of each rater's.
    """

    def checked(record: Record) -> Record:
        try:
            return answers(record)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError("its answers are not in the form that the tool writes") from error

    table, records = whole(table)
    several: dict[str, bool] = {}
    for record in records:
        with suppress(InputError):  # It is raised again in the row's turn.
            for name, cell in checked(record).items():
                cells = cell.values() if isinstance(cell, dict) else [cell]
                many = any(
                    len(x) > 1 if isinstance(x, Picks) else isinstance(x, list) for x in cells
                )
                several[name] = several.get(name, False) or many

    def view(record: Record) -> Record:
        cells = table.view(record) if table.view else record
        return cells | {name: settled(x, several[name]) for name, x in checked(record).items()}

    columns = list(dict.fromkeys([*table.columns, *several]))
    return replace(table, columns=columns, view=view), list(several)


def settled(cell: Any, several: bool) -> Any:
    if isinstance(cell, dict):
        return {rater: settled(vote, several) for rater, vote in cell.items()}
    if not isinstance(cell, Picks):
        return cell
    if several:
        return list(cell)
    return NoAnswer() if not cell else Name(cell[0]) if isinstance(cell[0], str) else cell[0]


def objects_in(cell: Any) -> list[Record]:
    """A cell's list of objects. Hugging Face's older datasets turn one into an object of lists."""
    if isinstance(cell := parsed(cell), dict):
        return [dict(zip(cell, row, strict=True)) for row in zip(*cell.values(), strict=True)]
    return list(cell or ())
