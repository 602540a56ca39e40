"""All the votes of a data set, as arrays."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache import InputError
from embedcache.tables import Row
from trainers.data.classes import in_order, listed, names_in

log = logging.getLogger(__name__)


def votes_of(row: Row) -> list[Any]:
    """A row's ratings, without abstentions."""
    return [vote for vote in row.ratings or () if vote is not None]


@dataclass(frozen=True)
class Votes:
    """Each vote's value, row and rater. They are in the rows' order, and every row has one."""

    values: list[Any]
    rows: np.ndarray
    raters: np.ndarray  # positions in `names`
    names: list[str]

    @staticmethod
    def of(rows: Sequence[Row]) -> Votes:
        numbers: dict[str, int] = {}
        cast = [
            (vote, at, numbers.setdefault(name, len(numbers)))
            for at, row in enumerate(rows)
            for vote, name in zip(row.ratings or (), row.raters or (), strict=True)
            if vote is not None
        ]
        values, owners, raters = zip(*cast, strict=True)
        return Votes(list(values), np.array(owners), np.array(raters), list(numbers))

    def marks(self) -> tuple[Any, list[str]]:
        """Return a sparse (votes, classes) with a 1 for each class chosen, and the classes."""
        from scipy.sparse import csr_array

        chosen = list(map(names_in, self.values))
        classes = in_order(name for names in chosen for name in names)
        numbers = {name: number for number, name in enumerate(classes)}
        columns = np.array([numbers[name] for names in chosen for name in names], int)
        starts = np.cumsum([0, *map(len, chosen)])
        shape = len(chosen), len(classes)
        return csr_array((np.ones(len(columns)), columns, starts), shape=shape), classes


def raters_of(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """Each row's raters. Lists of votes with no names go by position, if all are as long."""
    if unnamed := [row for row in rows if not row.raters]:
        if len(unnamed) < len(rows) or len({len(row.ratings or ()) for row in rows}) > 1:
            raise InputError(
                f"{unnamed[0].place}: these votes have no raters' names; name the column with a "
                "list of them with --rater, or give each rater a column with --raters."
            )
        log.warning("The votes have no names, so each position in the lists is taken as one rater.")
        return [tuple(str(n + 1) for n in range(len(rows[0].ratings or ())))] * len(rows)
    names = in_order(name for row in rows for name in row.raters or ())
    folded = Counter(name.casefold() for name in names)
    if twins := [name for name in names if folded[name.casefold()] > 1]:
        log.warning("The raters %s differ only in case, and are kept apart.", listed(twins, 6))
    return [row.raters or () for row in rows]
