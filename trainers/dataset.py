"""Rows with their task and their texts' vectors: what is split, fitted to and predicted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from embedcache import InputError, TextError
from embedcache.keys import Text, fault_of
from trainers.data.pairs import Pairs
from trainers.matrix import Matrix
from trainers.tasks import Task

Vectors = Callable[[list[Text]], Mapping[str, np.ndarray]]  # From texts to a table for each space.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each text is held once; `sides` (rows, 1 or 2) points into `texts` and each table."""

    pairs: Pairs
    task: Task
    texts: list[Text]
    tables: Mapping[str, np.ndarray]  # by the space's id
    sides: np.ndarray
    row_weights: np.ndarray  # the user's own
    features: Any = None  # a `Matrix`, once a pipeline has made it
    # What has been worked out from the texts alone, for all the rows that are taken from these.
    by_text: dict[Any, Any] = field(default_factory=dict)
    memo: dict[Any, Any] | None = None  # Where the trials of a search share their features.

    @staticmethod
    def of(pairs: Pairs, task: Task, vectors: Vectors = lambda _: {}) -> Dataset:
        numbers: dict[Text, int] = {}
        for row in pairs.rows:
            for text in row.texts:
                if fault := fault_of(text):
                    raise InputError(f"{row.place}: {fault}.")
        flat = [numbers.setdefault(text, len(numbers)) for row in pairs.rows for text in row.texts]
        sides, texts = np.array(flat, np.intp).reshape(-1, 1 + pairs.paired), list(numbers)
        try:
            return Dataset(pairs, task, texts, vectors(texts), sides, np.ones(len(pairs)))
        except TextError as error:
            row = pairs.rows[np.argmax((sides == error.index).any(axis=1))]
            raise InputError(f"{row.place}: {error.reason}.") from error

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.task.targets(self.pairs)

    @cached_property
    def weights(self) -> np.ndarray:
        weights = self.task.weights(self.pairs) * self.row_weights
        return weights / weights.mean()

    def take(self, indexes: Any) -> Dataset:
        return replace(
            self,
            pairs=self.pairs.take(indexes),
            sides=self.sides[indexes],
            row_weights=self.row_weights[indexes],
            features=self.features and self.features.take(indexes),
        )

    def with_features(self, features: Matrix) -> Dataset:
        return replace(self, features=features)

    def without(self, names: Collection[str], only_space: int | None = None) -> Dataset:
        return self.with_features(self.features.without(names, only_space))
