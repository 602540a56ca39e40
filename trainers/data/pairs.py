"""Labelled rows, each of a pair of texts or a single one."""

from __future__ import annotations

import copy
import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from hashlib import sha256
from itertools import repeat
from typing import Any

import numpy as np

from embedcache import InputError, Span, UsageError
from embedcache.files import PathLike
from embedcache.keys import Text
from embedcache.tables import Reader, ReadOptions, Row, in_memory
from trainers.data import classes
from trainers.data.classes import listed
from trainers.data.votes import long_form
from trainers.data.votes.labelling import TARGETS, WEIGHTED, label_rows
from trainers.data.votes.table import votes_of

log = logging.getLogger(__name__)

_FULL_GROUP = 200
_TINY_GROUP = 5
_OUTLIER_SPREADS = 3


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
    ) -> Pairs:
        """Pairs or single texts, from Python values. `task` is as in `read_pairs`."""
        if in_memory(pairs) and not isinstance(pairs, Sequence):  # It iterates over its columns.
            raise UsageError(
                "Pairs.of takes a list of texts or pairs; read a table with read_pairs."
            )
        for name, values in (("labels", labels), ("groups", groups)):
            if values is not None and len(values) != len(pairs):
                raise InputError(f"there are {len(pairs)} pairs and {len(values)} {name}.")
        rows: list[Row] = []
        # By iteration, since a pandas column would take a position for one of its row names.
        given: list[Any] = [repeat(None) if each is None else each for each in (labels, groups)]
        for index, (pair, label, group) in enumerate(zip(pairs, *given, strict=False)):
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
            if labels is not None and not isinstance(label, str):
                if isinstance(label, Collection):
                    label = list(label)
                elif label is None or not math.isfinite(label):
                    raise InputError(f"{place}: the label is {label}; leave it out.")
                elif task in (None, "score"):
                    label = float(label)
            rows.append(Row(tuple(texts), place, group=group, label=label))
        if labels is None or (task is None and all(isinstance(row.label, float) for row in rows)):
            return Pairs(rows)
        return Pairs(*label_rows(rows, Reader(), None, "the list", task))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: Pairs) -> Pairs:
        return Pairs(self.rows + other.rows, self.target if self.target == other.target else None)

    def take(self, indexes: Any) -> Pairs:
        """The pairs at some positions, or where a mask is true."""
        return Pairs([self.rows[i] for i in np.arange(len(self))[indexes].tolist()], self.target)

    @property
    def task(self) -> str:
        """What the labels are: "score", "class" or "multilabel"."""
        label = self.rows[0].label if self.rows else None
        return (
            "class"
            if isinstance(label, str)
            else "multilabel"
            if isinstance(label, tuple)
            else "score"
        )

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
        return digest.hexdigest()


# `Pairs`, a path, a table in memory such as a DataFrame or a list of dicts, or a list of those.
Data = Any


def named_sources(data: Data) -> list[tuple[str, Any]]:
    """Each data set, with its name for a message."""
    if data is None:
        return []
    one = isinstance(data, str | os.PathLike | Pairs) or in_memory(data)
    sources = [data] if one else list(data)
    for each in sources:
        if not (isinstance(each, str | os.PathLike | Pairs) or in_memory(each)):
            raise UsageError(
                f"{str(each)[:40]!r} is not a data set; give a path, a DataFrame, a list of "
                "dicts, or Pairs.of(texts, labels)."
            )
    return [
        (str(each), each)
        if isinstance(each, str | os.PathLike)
        else (f"the {type(each).__name__}" + f" at {number}" * (not one), each)
        for number, each in enumerate(sources)
    ]


def is_given(data: Data) -> bool:
    return in_memory(data) or bool(data)


def sources_of(data: Data) -> list[PathLike]:
    """The paths among the data."""
    return [each for _, each in named_sources(data) if isinstance(each, str | os.PathLike)]


def take_reader(reader: Reader | None, keywords: dict[str, Any], only: bool = False) -> Reader:
    """The reader, with the reading options that are taken out of `keywords`.

    With `only`, no other keyword may be there.
    """
    if "text" in keywords:
        keywords["column"] = keywords.pop("text")
    names = [each.name for each in fields(ReadOptions)]
    options = {name: keywords.pop(name) for name in names if name in keywords}
    if only and keywords:
        raise UsageError(
            f"there is no keyword {next(iter(keywords))!r}; use text, {', '.join(names)}."
        )
    reader = reader or Reader()
    if options:
        reader = copy.copy(reader)  # The two share one list of skipped rows.
        reader.options = replace(reader.options, **options)
    return reader


def read_pairs(
    data: Data,
    reader: Reader | None = None,
    target: str | None = None,
    labels: bool | None = True,
    *,
    task: str | None = None,
    **columns: Any,
) -> Pairs:
    """Read one or more data sets. `labels=None` takes them if there are any, False ignores them.

    `target` makes the labels from the raters' votes: their mean, median or disagreement, or
    "weighted" by each rater's reliability, which suits classes too.
    Without `task`, numbers are scores, words are classes, and lists are multi-label.
    `columns` are `ReadOptions`' keywords, such as `label="intent"`.
    """
    check_labelling(target, task)
    reader = take_reader(reader, columns, only=True)
    parts: list[Pairs] = []
    for name, source in read_rows(data, reader, labels):
        if not isinstance(source, Pairs):
            part = to_pairs(source, name, reader, target, labels, task)
        elif target == WEIGHTED != source.target and any(source.votes):
            part = Pairs(*label_rows(source.rows, reader, target, name, task or source.task))
        elif task in (None, source.task) or not source or source.rows[0].label is None:
            part = source
        else:
            part = Pairs(*label_rows(source.rows, reader, None, name, task))
        if parts:
            check_alike(part, name, parts[0], "the first data set", bool(labels))
        if part and part.rows[0].label is not None:
            task = part.task
        parts.append(part)
    if not parts:
        raise UsageError("no data was given; name a file or a folder.")
    if labels and len({part.target for part in parts}) > 1:
        log.warning("These data sets' labels do not follow from votes alike, so no votes are used.")
    return sum(parts[1:], parts[0])


def check_labelling(target: str | None, task: str | None) -> None:
    if target is not None and target not in TARGETS:
        raise UsageError(f"the target is {target!r}; use one of {', '.join(TARGETS)}.")
    if task is not None and task not in classes.TASKS:
        raise UsageError(f"the task is {task!r}; use one of {', '.join(classes.TASKS)}.")


def read_rows(
    data: Data, reader: Reader, labels: bool | None
) -> list[tuple[str, Pairs | list[Row]]]:
    """Each data set's name and rows. Those with one vote a row, as a file a rater, become one."""
    found: list[tuple[str, Pairs | list[Row]]] = []
    votes: list[Row] = []
    for name, source in named_sources(data):
        rows = source if isinstance(source, Pairs) else list(reader.pairs(source, labels))
        if isinstance(rows, Pairs) or not rows or not rows[0].records:
            found.append((name, rows))
            continue
        if not votes:
            found.append((name, votes))
        elif len(rows[0].texts) != len(votes[0].texts):
            check_alike(Pairs(rows), name, Pairs(votes), "the first data set")
        votes += rows
    return found


def to_pairs(
    rows: list[Row],
    name: str,
    reader: Reader,
    target: str | None,
    labels: bool | None,
    task: str | None,
) -> Pairs:
    labelled = any(row.label is not None or row.ratings for row in rows)
    if labels and rows and not labelled:
        raise InputError(
            f"{name} has no labels (the columns are {', '.join(map(repr, rows[0].cells))}); "
            "name them with --label, --raters or --votes, or use the labelled file."
        )
    if labels is False or not labelled:
        part = Pairs([replace(row, label=None, ratings=None) for row in rows])
    else:
        part = Pairs(*label_rows(rows, reader, target, name, task))
        long_form.warn_of_repeats(part.rows, name)
    if not part.rows:
        raise InputError(f"{name} holds no usable pairs; check that it is the right file.")
    _warn_of_tiny_groups(part, name)
    _warn_of_outliers(part)
    return part


def check_alike(
    pairs: Pairs, name: str, reference: Pairs, reference_name: str, labels: bool = True
) -> None:
    """Refuse to mix pairs with single texts, and warn of scores on another scale."""
    if pairs.paired != reference.paired:
        kinds = ["pairs" if each.paired else "single texts" for each in (pairs, reference)]
        raise InputError(
            f"{name} holds {kinds[0]}, and {reference_name} {kinds[1]}; name the texts with "
            "--column, or --text-a and --text-b."
        )
    if labels and pairs.task == reference.task == "score":
        _warn_of_other_scale(pairs, name, reference, reference_name)


def _warn_of_other_scale(pairs: Pairs, name: str, reference: Pairs, reference_name: str) -> None:
    """Warn if many labels lie well outside the reference's range, or all in a small part of it."""
    labels, low, high = pairs.labels, reference.labels.min(), reference.labels.max()
    margin = (high - low) / 10
    outside = np.mean((labels < low - margin) | (labels > high + margin)) > 0.05
    if outside or (len(labels) >= 30 and np.ptp(labels) < (high - low) / 4):
        log.warning(
            "The labels of %s run from %g to %g, and those of %s from %g to %g. If the scales "
            "differ, MSE and alpha mean nothing; `embedcache data merge` rescales labels.",
            *(name, labels.min(), labels.max()),
            *(reference_name, low, high),
        )


def _warn_of_tiny_groups(pairs: Pairs, source: str) -> None:
    sizes = Counter(row.group or "" for row in pairs.rows)
    if len(sizes) > 1 and (tiny := [name for name, size in sizes.items() if size < _TINY_GROUP]):
        log.warning(
            "%s: the groups %s have fewer than %d pairs each, yet count fully in a mean score.",
            source,
            listed(tiny),
            _TINY_GROUP,
        )


def _warn_of_outliers(pairs: Pairs) -> None:
    """A mistyped vote or a row of totals would stretch the scale of every score."""
    if not isinstance(pairs.rows[0].label, float) or pairs.rows[0].scale is not None:
        return
    cast = pairs.votes if pairs.target else [[row.label] for row in pairs.rows]
    values = np.concatenate(cast)
    owners = np.repeat(np.arange(len(cast)), list(map(len, cast)))
    cut = max(1, len(values) // 20)
    if len(values) < 2 * cut + 5:
        return
    low, high = np.sort(values)[[cut, -1 - cut]]
    reach = _OUTLIER_SPREADS * (high - low)
    far = np.flatnonzero((values < low - reach) | (values > high + reach))
    if reach and len(far):
        log.warning(
            "Most values run from %g to %g. Far from them (%d): %s. Check for typos and totals.",
            low,
            high,
            len(far),
            "; ".join(f"{values[at]:g} at {pairs.rows[owners[at]].place}" for at in far[:5]),
        )
