"""The reader's options, its tables and its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from embedcache.keys import Text
from embedcache.tables.known import Layout

MAX_ROW_CHARS = 8_000_000
T = TypeVar("T")
Record = dict[str, Any]

# Takes a place and what is wrong there. It raises, unless bad rows are to be skipped.
Reject = Callable[[str, str], None]


@dataclass(frozen=True)
class ReadOptions:
    """The reading flags. They overrule the header. Columns go by name, or by number from 1."""

    column: tuple[str, ...] = ()
    text_a: str | None = None
    text_b: str | None = None
    span: tuple[str, ...] = ()
    label: str | tuple[str, ...] | None = None  # Several are one-hot columns.
    id: str | None = None
    group: str | None = None
    block: str | None = None
    raters: tuple[str, ...] = ()
    abstain: tuple[str, ...] = ()
    sheet: str | None = None
    input_format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    no_quoting: bool = False
    no_header: bool = False
    header_row: int | None = None
    decimal: str | None = None
    skip_bad_rows: bool = False
    votes: str | None = None
    rater: str | None = None
    fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("column", "span", "raters", "abstain", "fields"):
            given = getattr(self, name)
            values = [given] if isinstance(given, str | int) else () if given is None else given
            object.__setattr__(self, name, tuple(map(str, values)))
        if not isinstance(self.label, str | None):
            names = tuple(map(str, [self.label] if isinstance(self.label, int) else self.label))
            object.__setattr__(self, "label", names if len(names) > 1 else next(iter(names), None))

    @property
    def describes_table(self) -> bool:
        """Whether flags say how the file is laid out, which rules out any known layout."""
        return bool(self.input_format or self.separator or self.header_row or self.no_header)

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns that `label` names."""
        return (self.label,) if isinstance(self.label, str) else self.label or ()


@dataclass(frozen=True)
class Row:
    """One row of data. Numbers are left as written, since their form is judged file by file."""

    texts: tuple[Text, ...]
    place: str
    id: str | None = None
    group: str | None = None  # Scored apart, as a language is.
    block: str | None = None  # Kept on one side of a split, as a lemma is.
    label: Any = None  # None where the data has no labels, "" where this row lacks one.
    ratings: tuple[Any, ...] | None = None  # One per rater, None where a rater gave none.
    scale: tuple[float, float] | None = None  # The labels' range, where the layout fixes it.
    cells: dict[str, Any] = field(default_factory=dict)
    raters: tuple[str, ...] | None = None  # Who gave each of `ratings`, where the data says.
    # With one vote a row: each vote's cells. In `cells`, those that belong to a vote are None.
    records: tuple[dict[str, Any], ...] = ()
    source: str | None = None  # With one vote a row: which of several data sets it is from.
    # The label as written, where nothing says whether a whole number is a score or a class.
    code: Any = None
    fields: dict[str, Any] = field(default_factory=dict)  # By column; None where a cell is blank.


@dataclass(frozen=True)
class Table:
    """Named columns, and each record with its place. Every source of rows becomes one."""

    name: str
    columns: list[str]
    records: Iterator[tuple[str, Record]]
    layout: Layout | None = None
    # The cells to read, where a layout derives them. The record is what is written back.
    view: Callable[[Record], Record] | None = None
    first: Record = field(default_factory=dict)  # The first record, of JSON and the like.
    origin: Any = None  # The object in memory, or the metadata of an Arrow schema.


@dataclass(frozen=True)
class NoAnswer:
    """Stands in for a label or a vote that does not count."""

    reason: str = "unlabelled"


def head(items: Iterable[T], count: int) -> Iterator[T]:
    """The first `count` items, or fewer if they are huge."""
    size = 0
    for item in islice(items, count):
        yield item
        if (size := size + len(str(item))) > MAX_ROW_CHARS:
            return


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_string(cell: Any) -> str:
    """A cell as its CSV twin would hold it: spreadsheets turn 7 into 7.0."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)
