"""What `/search` looks through: the data of `--corpus`, or else what the operator cached."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from embedcache.encoders.base import unit
from embedcache.encoders.model import Model
from embedcache.errors import InputError, MissingVectors, TextError
from embedcache.keys import Entry, Text
from embedcache.search.index import Index
from embedcache.search.subsets import Subset, hit_json
from embedcache.store.space import SpaceStore
from embedcache.tables import Row, as_string

# Takes a query's vector, (1, dim), and the number of hits.
Search = Callable[[np.ndarray, int], list[dict[str, Any]]]


def search_cache(index: Index) -> Search:
    def search(query: np.ndarray, k: int) -> list[dict[str, Any]]:
        try:
            return list(map(hit_json, index.search_vectors(query, k)[0]))
        except MissingVectors:
            return []

    return search


class Corpus:
    def __init__(self, rows: Iterable[Row]) -> None:
        self.entries: list[Entry] = []
        self._columns: dict[tuple[Text, str], dict[str, Any]] = {}  # By text and id.
        for row in rows:
            cells = {name: _as_json(cell) for name, cell in row.cells.items()}
            for text in row.texts:
                self.entries.append(Entry(text, row.place, row.id))
                self._columns.setdefault((text, row.id or row.place), cells)
        if not self.entries:
            raise InputError("the corpus holds no texts; check --corpus and --column.")

    def search_in(self, store: SpaceStore, model: Model | None) -> Search:
        """Encode the texts that the space lacks, and index them all."""
        try:
            subset = Subset(store, self.entries, model)
        except MissingVectors as error:
            raise MissingVectors(
                f"{len(error.indexes)} texts of the corpus are not cached; run `embedcache build` "
                f"on it with --space {store.spec.id}."
            ) from None
        except TextError as error:
            raise InputError(f"{self.entries[error.index].place}: {error.reason}.") from None
        subset.search(np.zeros((1, store.spec.dim), np.float32), 1)  # Builds the index now.

        def search(query: np.ndarray, k: int) -> list[dict[str, Any]]:
            [hits] = subset.search(unit(query), k)
            return [
                hit_json(hit) | {"columns": self._cells(subset.entries_of(hit))} for hit in hits
            ]

        return search

    def _cells(self, entries: list[Entry]) -> list[dict[str, Any]]:
        """One row's for each id, in their order."""
        by_id: dict[str, dict[str, Any]] = {}
        for entry in entries:
            name = entry.id or entry.place
            by_id.setdefault(name, self._columns[entry.text, name])
        return list(by_id.values())


def _as_json(cell: Any) -> Any:
    """Dates, decimals and integers past 64 bits become strings."""
    if isinstance(cell, list):
        return list(map(_as_json, cell))
    if isinstance(cell, dict):
        return {str(name): _as_json(value) for name, value in cell.items()}
    if cell is None or isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 2**63):
        return cell
    return as_string(cell).encode(errors="replace").decode()
