"""From files and tables to labelled rows."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Callable, Set
from dataclasses import fields, replace
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.files import PathLike
from embedcache.tables import Reader, ReadOptions, Row, in_memory
from trainers.data import classes
from trainers.data.checks import (
    check_alike,
    is_on_other_scale,
    scales_differ,
    warn_of_outliers,
    warn_of_tiny_groups,
)
from trainers.data.numbers import BOOLEANS, to_number
from trainers.data.pairs import Pairs
from trainers.data.vote_scales import check_votes_share_scale
from trainers.data.votes import long_form
from trainers.data.votes.labelling import TARGETS, WEIGHTED, label_rows

log = logging.getLogger(__name__)

# `Pairs`, a path, a table in memory such as a DataFrame or a list of dicts, or a list of those.
Data = Any
Takes = Callable[[Set[str]], bool]  # Whether labels of these kinds, as a task names them, will do.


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
    Without `task`, words are classes, lists are multi-label, and numbers are scores. But unless
    their column has a score's name, two whole numbers are classes, and more need a `task`.
    `columns` are `ReadOptions`' keywords, such as `label="intent"`.
    Sets whose scores are on different scales are refused; `merge` brings them to one.
    """
    reader = take_reader(reader, columns, only=True)
    sets = read_sets(data, reader, target, labels, task)
    return _join_any_scales(sets) if labels is False else join_one_scale(sets)


def read_any_scales(
    data: Data,
    reader: Reader | None = None,
    target: str | None = None,
    task: str | None = None,
    **columns: Any,
) -> Pairs:
    """As `read_pairs`, for rows that are only counted or compared."""
    reader = take_reader(reader, columns, only=True)
    return _join_any_scales(read_sets(data, reader, target, None, task))


def _join_any_scales(sets: list[tuple[str, Pairs]]) -> Pairs:
    for name, part in sets:
        check_alike(part, name, sets[0][1], "the first data set", labels=False)
    return _join(sets)


def join_one_scale(sets: list[tuple[str, Pairs]]) -> Pairs:
    check_one_scale(sets)
    if any(part.target != sets[0][1].target for _, part in sets):
        log.warning("These sets' labels do not follow from votes alike, so no votes are used.")
    return _join(sets)


def check_one_scale(sets: list[tuple[str, Pairs]]) -> None:
    by_scale(sets, several=False)


def by_scale(sets: list[tuple[str, Pairs]], several: bool) -> list[list[tuple[str, Pairs]]]:
    """The data sets on each scale, the first one's first. Without `several`, others are refused."""
    scales: list[list[tuple[str, Pairs]]] = []
    for name, part in sets:
        check_alike(part, name, sets[0][1], "the first data set", labels=False)
        if own := next((each for each in scales if _fits_scale(part, each)), None):
            own.append((name, part))
            continue
        if scales and not several:
            raise scales_differ(part, sets[0][1])
        if scales:
            log.info("%s is on another scale than the first set, so it is auxiliary.", name)
        scales.append([(name, part)])
    return scales


def _fits_scale(pairs: Pairs, sets: list[tuple[str, Pairs]]) -> bool:
    """A data set with one label has no scale of its own, as when a file holds only the matches."""

    def width(each: Pairs) -> float:
        return float(np.nan_to_num(np.ptp(each.labels))) if each and each.task == "score" else 0

    widest = max((each for _, each in sets), key=width)
    return not (width(pairs) and width(widest) and is_on_other_scale(pairs, widest))


def read_sets(
    data: Data,
    reader: Reader,
    target: str | None,
    labels: bool | None,
    task: str | None,
    takes: Takes = lambda _: True,
) -> list[tuple[str, Pairs]]:
    """Each data set with its name. `takes` says what whole numbers may be."""
    check_labelling(target, task)
    sets: list[tuple[str, Pairs]] = []
    for name, source in read_rows(data, reader, labels):
        if not isinstance(source, Pairs):
            part = to_pairs(source, name, reader, target, labels, task)
        elif target == WEIGHTED != source.target and any(source.votes):
            part = Pairs(*label_rows(source.rows, reader, target, name, task or source.task))
        elif task in (None, source.task) or not source or source.rows[0].label is None:
            part = source
        elif _are_codes(source):
            part = _decoded(source, reader, name, task)
        else:
            part = Pairs(*label_rows(source.rows, reader, None, name, task))
        if part and part.rows[0].label is not None and not (task is None and _are_codes(part)):
            task = part.task
        sets.append((name, part))
    if not sets:
        raise UsageError("no data was given; name a file or a folder.")
    coded = [part for _, part in sets if _are_codes(part)]
    task = task or (coded and _task_of_codes(sum(coded, Pairs([])), takes, labels)) or None
    return [(name, _decoded(x, reader, name, task) if _are_codes(x) else x) for name, x in sets]


def _are_codes(pairs: Pairs) -> bool:
    """Whether the labels are whole numbers, or true and false, and so may be classes or scores."""
    codes = (row.code for row in pairs.rows)
    return bool(pairs) and all(_is_boolean(x) or to_number(x, "") is not None for x in codes)


def _is_boolean(code: Any) -> bool:
    return str(code).strip().casefold() in BOOLEANS


def _task_of_codes(pairs: Pairs, takes: Takes, required: bool | None) -> str | None:
    count = len(set(pairs.labels.tolist()))
    spellings = {classes.class_key(classes.class_name(row.code)) for row in pairs.rows}
    if len(spellings) > count and any(map(_is_boolean, spellings)):
        return "score"  # True and 1 are one score, but would be two classes.
    as_classes = count > 1 and takes({"class", "two classes"} if count == 2 else {"class"})
    as_scores = takes({"score", "levels", "0 and 1"})
    if not (as_classes and as_scores) or count == 2:
        return "class" if as_classes else "score"
    if not required:
        return None
    raise UsageError(
        f"{pairs.rows[0].place}: the labels are {count:,} whole numbers, from "
        f"{pairs.labels.min():g} to {pairs.labels.max():g}. If they stand for classes, pass "
        "--task class; if they are ordered scores, pass --task score."
    )


def _decoded(pairs: Pairs, reader: Reader, name: str, task: str | None) -> Pairs:
    if task is None:
        return pairs
    rows = [replace(row, label=row.code, code=None) for row in pairs.rows]
    return Pairs(*label_rows(rows, reader, None, name, task))


def _join(sets: list[tuple[str, Pairs]]) -> Pairs:
    first, *rest = (part for _, part in sets)
    joined = sum(rest, first)
    spellings = classes.usual_spellings(joined.rows) if rest else {}
    return Pairs(classes.respelt(joined.rows, spellings), joined.target) if spellings else joined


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
        votes += [replace(row, source=name) for row in rows]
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
        if part and part.task == "score":
            check_votes_share_scale(rows, reader.options.decimal)
    if not part.rows:
        raise InputError(f"{name} holds no usable rows; check that it is the right file.")
    warn_of_tiny_groups(part, name)
    warn_of_outliers(part)
    return part
