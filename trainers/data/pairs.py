"""Labelled rows, each of a pair of texts or a single one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import repeat
from typing import Any

import numpy as np

from embedcache import InputError, Span, UsageError
from embedcache.keys import Text
from embedcache.tables import Reader, Row, in_memory
from trainers.data.votes.labelling import label_rows
from trainers.data.votes.table import votes_of

_FULL_GROUP = 200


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


def all_spans(pairs: Pairs) -> bool:
    """Whether every text has a target word."""
    return all(isinstance(text, Span) for row in pairs.rows for text in row.texts)
