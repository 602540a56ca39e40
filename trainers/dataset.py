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
    """Each text is held once; `sides` (rows, 1 or 2) points into `texts` and each table.

    `fields` (rows, fields) holds numbers, categories' hashes, and positions in `texts`. A missing
    text is the empty one, and has a vector of zeros.
    """

    pairs: Pairs
    task: Task
    texts: list[Text]
    tables: Mapping[str, np.ndarray]  # by the space's id
    sides: np.ndarray
    fields: np.ndarray
    row_weights: np.ndarray  # the user's own
    features: Any = None  # a `Matrix`, once a pipeline has made it
    # What has been worked out from the texts alone, for all the rows that are taken from these.
    by_text: dict[Any, Any] = field(default_factory=dict)
    memo: dict[Any, Any] | None = None  # Where the trials of a search share their features.

    @staticmethod
    def of(pairs: Pairs, task: Task, vectors: Vectors = lambda _: {}) -> Dataset:
        numbers: dict[Text, int] = {}
        places = []
        for text, place, _ in task.entries(pairs):
            if text not in numbers:
                if fault := fault_of(text):
                    raise InputError(f"{place}: {fault}.")
                numbers[text] = len(numbers)
                places.append(place)
        try:
            tables = vectors(list(numbers))
        except TextError as error:
            raise InputError(f"{places[error.index]}: {error.reason}.") from error
        flat = [numbers[text] for row in pairs.rows for text in row.texts]
        sides = np.array(flat, np.intp).reshape(-1, 1 + (pairs.paired and bool(pairs)))
        texts, missing = list(numbers), len(numbers)
        cells = [x for row in pairs.rows if task.fields for x in task.values_of(row)]
        if "" in cells:
            texts.append("")
            tables = {space: np.pad(table, [(0, 1), (0, 0)]) for space, table in tables.items()}
        values = [(numbers[x] if x else missing) if isinstance(x, str) else x for x in cells]
        fields = np.array(values, float).reshape(len(pairs), len(task.fields))
        return Dataset(pairs, task, texts, tables, sides, fields, np.ones(len(pairs)))

    @property
    def paired(self) -> bool:
        return self.sides.shape[1] == 2

    def text_field(self, number: int) -> Dataset:
        """The rows as single texts, those of this field."""
        sides = self.fields[:, [number]].astype(np.intp)
        return replace(self, sides=sides, task=replace(self.task, fields=()))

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
            fields=self.fields[indexes],
            row_weights=self.row_weights[indexes],
            features=self.features and self.features.take(indexes),
        )

    def with_features(self, features: Matrix) -> Dataset:
        return replace(self, features=features)

    def without(self, names: Collection[str], only_space: int | None = None) -> Dataset:
        return self.with_features(self.features.without(names, only_space))
