"""Rows as a matrix of features."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Matrix:
    """The first columns of `x` are the summaries, standardised; the per-dimension ones follow."""

    x: np.ndarray
    summaries: tuple[str, ...]  # the feature that each of those columns belongs to
    groups: np.ndarray  # numbered as in training; an unknown group has the next number
    group_count: int = 1
    paired: bool = True
    wide: tuple[tuple[str, int, int], ...] = ()  # each further block's feature, space and width
    sparse: dict[str, Any] = field(default_factory=dict)  # a CSR matrix for each feature
    # The matrix that these rows were taken from, and their positions in it. Through its `memo`,
    # the fits to several folds share what a model has worked out from all the rows' features.
    source: tuple[Matrix, np.ndarray] | None = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def narrow(self) -> int:
        return len(self.summaries)

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.summaries, *(name for name, *_ in self.wide), *self.sparse])]

    def wide_blocks(self) -> dict[tuple[str, int], np.ndarray]:
        """The columns of each per-dimension feature in each space."""
        ends = np.cumsum([self.narrow, *(width for *_, width in self.wide)])
        blocks = zip(self.wide, ends, ends[1:], strict=False)
        return {(name, space): self.x[:, start:end] for (name, space, _), start, end in blocks}

    def take(self, indexes: Any) -> Matrix:
        rows = np.arange(len(self.x))[indexes]
        sparse = {name: bag[rows] for name, bag in self.sparse.items()}
        groups = self.groups[rows]
        return replace(self, x=self.x[rows], groups=groups, sparse=sparse, source=(self, rows))

    def beside(self, other: Matrix, suffix: str) -> Matrix:
        """With more features of the same rows, whose names get a suffix."""
        (a, b), (c, d) = (np.hsplit(each.x, [each.narrow]) for each in (self, other))
        return replace(
            self,
            x=np.hstack([a, c, b, d]),
            summaries=(*self.summaries, *(name + suffix for name in other.summaries)),
            wide=(*self.wide, *((name + suffix, at, width) for name, at, width in other.wide)),
            sparse=self.sparse | {name + suffix: bag for name, bag in other.sparse.items()},
        )

    def without(self, names: Collection[str], only_space: int | None = None) -> Matrix:
        """With `only_space`, the other spaces' per-dimension features go too."""
        names = [name for name in self.names if {name, name.partition("/")[0]} & {*names}]
        blocks = [name not in names and only_space in (None, at) for name, at, _ in self.wide]
        columns = [name not in names for name in self.summaries]
        columns += np.repeat(blocks, [width for *_, width in self.wide] or 0).tolist()
        return replace(
            self,
            x=self.x if all(columns) else self.x.compress(columns, axis=1),
            summaries=tuple(name for name in self.summaries if name not in names),
            wide=tuple(block for block, kept in zip(self.wide, blocks, strict=True) if kept),
            sparse={name: bag for name, bag in self.sparse.items() if name not in names},
            source=None,
        )
