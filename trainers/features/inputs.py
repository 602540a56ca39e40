"""Pairs together with their texts' vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedcache import InputError, TextError
from embedcache.keys import Text, fault_of
from trainers.data.pairs import Pairs


@dataclass(frozen=True)
class Inputs:
    """Each text is held once; `sides` (rows, 1 or 2) points into `texts` and each table."""

    pairs: Pairs
    texts: list[Text]
    tables: Sequence[np.ndarray]  # one for each space
    sides: np.ndarray

    @staticmethod
    def of(pairs: Pairs, vectors: Callable[[list[Text]], Sequence[np.ndarray]]) -> Inputs:
        numbers: dict[Text, int] = {}
        for row in pairs.rows:
            for text in row.texts:
                if fault := fault_of(text):
                    raise InputError(f"{row.place}: {fault}.")
        sides = [
            [numbers.setdefault(text, len(numbers)) for text in row.texts] for row in pairs.rows
        ]
        table, texts = np.array(sides, np.intp).reshape(-1, 1 + pairs.paired), list(numbers)
        try:
            return Inputs(pairs, texts, vectors(texts), table)
        except TextError as error:
            row = pairs.rows[np.argmax((table == error.index).any(axis=1))]
            raise InputError(f"{row.place}: {error.reason}.") from error

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indexes: Any) -> Inputs:
        return replace(self, pairs=self.pairs.take(indexes), sides=self.sides[indexes])
