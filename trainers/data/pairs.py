"""Labelled rows, each of a pair of texts or a single one."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import blake2b, sha256
from itertools import repeat
from numbers import Integral
from typing import Any

import numpy as np

from embedcache import InputError, Span, UsageError
from embedcache.keys import Text, text_of
from embedcache.tables import Reader, Row, in_memory
from trainers.data.dates import iso_seconds
from trainers.data.fields import is_no_value, number_in
from trainers.data.votes.labelling import label_rows
from trainers.data.votes.table import votes_of

_FULL_GROUP = 200
_SEPARATORS = re.compile(r"[\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f]+")
# What among the separators is part of a text's meaning.
_SYMBOLS = re.compile(
    r"""[$%&+<=>^|\u00a2-\u00a5\u00b0\u00b1] | !(?==)
    | \#(?<=[a-z]\#)                                  # C#, but not a hashtag
    | -(?<![\w-]-)(?=\d)                              # A minus sign
    | \d(?<!\d\d)\d*(?:(?:[.:/*-]|,(?!\d{3}\b))\d+)+  # 1.5 and 3/4, but not 1,000
    | [:;]-?[()](?!\S)                                # An emoticon
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Pairs:
    """Rows of two texts each, or of one. `target` says what the labels are of the votes.

    A label, like each vote, is a number, a class's name, or a tuple of such names.
    """

    rows: list[Row]
    target: str | None = None

    @staticmethod
    def of(
        pairs: Sequence[Sequence[Text] | Text],
        labels: Sequence[Any] | None = None,
        groups: Sequence[str | None] | None = None,
        *,
        task: str | None = None,
        fields: Sequence[Mapping[str, Any]] | None = None,
    ) -> Pairs:
        """Pairs or single texts, from Python values. `task` is as in `read_pairs`.

        `fields` has each row's further values by name.
        """
        if in_memory(pairs) and not isinstance(pairs, Sequence):  # It iterates over its columns.
            raise UsageError(
                "Pairs.of takes a list of texts or pairs; read a table with read_pairs."
            )
        for name, values in (("labels", labels), ("groups", groups), ("fields", fields)):
            if values is not None and len(values) != len(pairs):
                raise InputError(f"there are {len(pairs)} rows and {len(values)} {name}.")
        rows: list[Row] = []
        # By iteration, since a pandas column would take a position for one of its row names.
        given: list[Any] = [repeat(None) if x is None else x for x in (labels, groups, fields)]
        for index, (pair, label, group, more) in enumerate(zip(pairs, *given, strict=False)):
            texts = (pair,) if isinstance(pair, str | Span) else pair
            wanted = (len(rows[0].texts),) if rows else (1, 2)
            if (
                isinstance(texts, Mapping)
                or not isinstance(texts, Collection)
                or len(texts) not in wanted
            ):
                raise InputError(
                    f"pair {index}: expected {'one text' if wanted == (1,) else 'two texts'}, got "
                    f"{str(pair)[:40]!r}; give a list of (text, text) tuples, or a list of texts."
                )
            place = f"{'pair' if len(texts) == 2 else 'text'} {index}"
            code = label if task is None and isinstance(label, Integral | np.bool_) else None
            if labels is not None and not isinstance(label, str):
                if isinstance(label, Collection):
                    label = list(label)
                elif label is None or not math.isfinite(label):
                    raise InputError(f"{place}: the label is {label}; leave it out.")
                elif task in (None, "score"):
                    label = float(label)
            more = {name: None if is_missing(x) else x for name, x in (more or {}).items()}
            rows.append(Row(tuple(texts), place, group=group, label=label, code=code, fields=more))
        if labels is None or (task is None and all(isinstance(row.label, float) for row in rows)):
            return Pairs(rows)
        return Pairs(*label_rows(rows, Reader(), None, "the list", task))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: Pairs) -> Pairs:
        return Pairs(self.rows + other.rows, self.target if self.target == other.target else None)

    def take(self, indexes: Any) -> Pairs:
        """The pairs at some positions, or where a mask is true."""
        positions = np.arange(len(self))[indexes]
        taken = Pairs([self.rows[at] for at in positions.tolist()], self.target)
        for name in {"labels", "groups", "_hashes"} & vars(self).keys():  # Computed once.
            vars(taken)[name] = vars(self)[name][positions]
        return taken

    @property
    def task(self) -> str:
        """What the labels are: "score", "class" or "multilabel"."""
        label = self.rows[0].label if self.rows else None
        if isinstance(label, tuple):
            return "multilabel"
        return "class" if isinstance(label, str) else "score"

    @property
    def paired(self) -> bool:
        """Whether each row has two texts."""
        return not self.rows or len(self.rows[0].texts) == 2

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's label, or NaN."""
        if self.task == "score":
            return np.array([row.label for row in self.rows], float)
        return np.fromiter((row.label for row in self.rows), object, len(self))

    @cached_property
    def groups(self) -> np.ndarray:
        """Each pair's group, or an empty string."""
        return np.array([row.group or "" for row in self.rows], str)

    @cached_property
    def votes(self) -> list[list[Any]]:
        """Each pair's ratings, without abstentions."""
        return list(map(votes_of, self.rows))

    @cached_property
    def weights(self) -> np.ndarray:
        """Groups count equally, as they do in the score, and a large block less than its size."""
        blocks = [(row.group, row.block) if row.block else n for n, row in enumerate(self.rows)]
        sizes = Counter(blocks)
        weights = np.array([sizes[block] for block in blocks]) ** -0.5
        group = np.unique(self.groups, return_inverse=True)[1]
        # A handful of pairs, perhaps under a misspelt name, must not count as much as a language.
        shares = np.minimum(1, np.bincount(group) / _FULL_GROUP)
        weights *= (shares / np.bincount(group, weights))[group]
        return weights / weights.mean()

    @cached_property
    def digest(self) -> str:
        """A hash of the texts and labels, the same whatever file form they came in."""
        digest = sha256()
        for row in self.rows:
            digest.update(repr((row.texts, row.label, row.ratings, row.group, row.block)).encode())
            digest.update(repr(field_keys(row)).encode() if row.fields else b"")
        return digest.hexdigest()

    @property
    def hashes(self) -> np.ndarray:
        """int64 (rows, 1 + texts): the hash of each row, and then of each of its texts.

        Duplicates have equal hashes: those that differ in case, punctuation or order alone.
        Symbols count, so C# is not C++, and 1.5 is not 15.
        """
        return self._hashes[:, 2:]

    @cached_property
    def _hashes(self) -> np.ndarray:
        """`hashes`, after two by which an encoder may know a row: 0.1.0's, and without fields.

        Runs and spaces store them, so another recipe needs another column.
        """
        digests, key_of = bytearray(), cache(_key)  # A text is often in several pairs.
        for row in self.rows:
            keys = list(map(key_of, row.texts))
            texts = sorted(set(keys))
            whole = [*texts, *field_keys(row)]
            # Rows with fields may lack their text, and are not linked by that.
            linking = (key if key[0] or not row.fields else whole for key in keys)
            for each in (sorted({key[:2] for key in keys}), texts, whole, *linking):
                digests += blake2b(repr(each).encode(), digest_size=8).digest()
        hashes = np.frombuffer(digests, "<i8").reshape(len(self), 4 + self.paired)
        hashes[:, 1:] ^= 1  # Or a stored "C" would pass for 0.1.0's hash of "C++".
        return hashes


def is_missing(cell: Any) -> bool:
    """Blank, None, or one of NumPy's and pandas's marks for no value."""
    return (
        not cell.strip() if isinstance(cell, str) else str(cell) in ("None", "nan", "<NA>", "NaT")
    )


def _key(text: Text) -> tuple[Any, ...]:
    """A text's letters and digits, how many come before its target word, and then its symbols."""

    def folded(part: str) -> str:
        return unicodedata.normalize("NFKC", part).casefold()

    before = -1
    if isinstance(text, Span):
        before = len(_SEPARATORS.sub("", folded(text.text[: text.start])))
    whole = folded(text_of(text))
    return _SEPARATORS.sub("", whole) or text_of(text), before, *_SYMBOLS.findall(whole)


def field_keys(row: Row) -> list[str]:
    """Each field that has a value, by its position, and the same in every file format."""
    return [f"{n}:{_cell_key(x)}" for n, x in enumerate(row.fields.values()) if not is_no_value(x)]


def _cell_key(cell: Any) -> object:
    number = iso_seconds(cell) if (plain := number_in(cell)) is None else plain
    return _key(str(cell)) if number is None else f"{number:.14g}"


def among(pairs: Pairs, hashes: np.ndarray) -> np.ndarray:
    """Which rows have one of these stored hashes, whether a run's, an encoder's or 0.1.0's."""
    return np.isin(pairs._hashes[:, :3], hashes).sum(axis=1) > 0


def queries_of(pairs: Pairs) -> np.ndarray:
    """Number the queries, which are the blocks."""
    return np.unique([row.block or "" for row in pairs.rows], return_inverse=True)[1]


def rows_by_group(pairs: Pairs) -> dict[str, np.ndarray]:
    names, numbers = np.unique(pairs.groups, return_inverse=True)
    rows = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    return dict(zip(names.tolist(), rows, strict=True))


def number_groups(pairs: Pairs, known: Sequence[str]) -> np.ndarray:
    """Each row's position in `known`, forgiving case and spacing; `len(known)` if it has none."""

    def folded(name: str) -> str:
        return "".join(name.casefold().split())

    exact = {name: number for number, name in enumerate(known)}
    loose = {folded(name): number for name, number in exact.items()}
    other = len(known) if len(known) > 1 else 0  # With one group, its name does not matter.
    names, inverse = np.unique(pairs.groups, return_inverse=True)
    return np.array([exact.get(n, loose.get(folded(n), other)) for n in names.tolist()])[inverse]


def all_spans(pairs: Pairs) -> bool:
    """Whether every text has a target word."""
    return all(isinstance(text, Span) for row in pairs.rows for text in row.texts)
