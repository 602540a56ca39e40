"""Tables with one vote a row, as annotation tools export them."""

from __future__ import annotations

import logging
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from embedcache import Span
from embedcache.keys import Text, text_of
from embedcache.tables import Row, as_string, vote_flags
from trainers.data.classes import in_order

log = logging.getLogger(__name__)

_MANY_REPEATS = 0.1  # Ordinary data sets repeat a few rows in a hundred.
_NEARLY_ALL = 0.9


def read_blank(row: Row, task: str) -> Row:
    """An empty cell is no vote, except that a named rater may choose none of several classes."""
    chose_none = task == "multilabel" and row.raters != ("",)
    return replace(row, ratings=(None,)) if row.ratings == ("",) and not chose_none else row


def join(rows: list[Row], task: str, source: str) -> list[Row]:
    """One row for each example, with all its votes, at the place of the first."""
    joined, again, examples = [], [], by_example(rows, ordered=task != "score")
    of_votes = {name for own in examples for name in _differing(own)}
    for own in examples:
        votes: dict[str, Any] = {}
        for row in own:
            [name], [vote] = row.raters or (), row.ratings or ()
            if votes.get(name) is None:
                votes[name] = vote
            elif vote is not None and task == "multilabel":  # Some tools write a row a class.
                votes[name] = tuple(in_order(votes[name] + vote))
            elif vote is not None:
                votes[name] = vote
                again.append((name, row.place))
        records = tuple(record for row in own for record in row.records)
        cells = {name: None if name in of_votes else x for name, x in own[0].cells.items()}
        ratings, raters = tuple(votes.values()), tuple(votes)
        joined.append(replace(own[0], ratings=ratings, raters=raters, cells=cells, records=records))
    if again:
        log.warning(
            "%d votes are on a row that their rater had voted on, first %r at %s; the last counts.",
            *(len(again), again[0][0][:40], again[0][1]),
        )
    if len(joined) == len(rows) > 1:
        log.warning("%s: no two rows have the same texts, so each has a single vote.", source)
    return joined


def _differing(own: list[Row]) -> list[str]:
    """The columns that are about each vote, such as its time. The first id and texts stay."""
    first = own[0]
    kept = {first.id, *map(text_of, first.texts)} - {""}
    return [
        name
        for name, cell in first.cells.items()
        if any(row.cells.get(name) != cell for row in own) and as_string(cell) not in kept
    ]


def by_example(rows: list[Row], ordered: bool) -> list[list[Row]]:
    """Rows are of one example if their texts and group agree, and their id if that is its id.

    Ids that do not repeat with the texts, or stand beside several, number the votes instead.
    Texts may differ in spacing, and under one id in punctuation too, as a spreadsheet leaves them.
    """
    texts_of = defaultdict(set)
    for row in rows:
        texts_of[row.group, row.id].add(frozenset(map(_letters, row.texts)))
    ids, alike = Counter((x.group, x.id) for x in rows), Counter((x.group, _words(x)) for x in rows)
    with_texts = [ids[row.group, row.id] > 1 for row in rows if alike[row.group, _words(row)] > 1]
    repeated = all(row.id for row in rows) and len(ids) < len(rows)
    repeated &= sum(with_texts) >= _NEARLY_ALL * len(with_texts)
    mixed = [row for row in rows if len(texts_of[row.group, row.id]) > 1] if repeated else []
    if mixed:
        log.warning(
            "%s: the id %r also stands beside other texts, so votes are joined by texts alone.",
            *(mixed[0].place, str(mixed[0].id)[:40]),
        )
    examples: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        id = row.id if repeated and not mixed else None
        texts = tuple(map(_letters, row.texts)) if id else _words(row)
        examples[row.group, id, texts if ordered else frozenset(texts)].append(row)
    return list(examples.values())


def _parts(text: Text) -> tuple[str, ...]:
    """A target word is told from another by what comes before it, and by itself."""
    parts = [text_of(text)]
    if isinstance(text, Span):
        parts = [text.text[: text.start], text.text[text.start : text.end], text.text]
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _words(row: Row) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(" ".join(part.split()) for part in _parts(text)) for text in row.texts)


def _letters(text: Text) -> tuple[str, ...]:
    return tuple(re.sub(r"\W+", "", part) for part in _parts(text))


def warn_of_repeats(rows: list[Row], source: str) -> None:
    """Votes that are read as separate examples inflate the counts, and hide the raters."""
    if not rows or rows[0].records:
        return
    first: dict[Hashable, Row] = {}
    repeats = [row for row in rows if first.setdefault((row.group, row.texts), row) is not row]
    flags = vote_flags(list(rows[0].cells))
    column = None if "votes" in flags or rows[0].ratings else flags.get("rater")
    if repeats and (column or len(repeats) >= _MANY_REPEATS * len(rows)):
        log.warning(
            "%s: %d of the %d rows repeat an earlier row's texts, first %s, and each counts as an "
            "example of its own. If each is one rater's vote, pass --rater %s.",
            *(source, len(repeats), len(rows), repeats[0].place),
            shlex.quote(column) if column else "COLUMN",
        )
