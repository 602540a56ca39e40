"""The texts of one data set within a space, and hits that carry the data's own ids."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from embedcache import lookup
from embedcache.encoders.model import Model
from embedcache.errors import TextError
from embedcache.keys import KEY_BYTES, Entry, Span, Text, as_entries, keys_of
from embedcache.search.neighbours import Neighbours, blocks
from embedcache.store.space import SpaceStore


@dataclass(frozen=True)
class Hit:
    text: Text | None  # None where the cache keeps no texts.
    score: float
    key: str
    ids: tuple[str, ...] = ()


def hit_json(hit: Hit) -> dict[str, Any]:
    text = vars(hit.text) if isinstance(hit.text, Span) else {"text": hit.text}
    return {**text, "score": hit.score, "key": hit.key} | ({"ids": hit.ids} if hit.ids else {})


class Subset:
    """Encodes the texts that are missing. `entries` has those of each distinct key, as `keys`."""

    def __init__(
        self,
        store: SpaceStore,
        texts: Iterable[Text | Entry],
        model: Model | None,
        exact: bool | None = None,
    ) -> None:
        entries = list(as_entries(texts))
        keys = keys_of([entry.text for entry in entries], store.spec.spans)
        found = store.read(keys, vectors=False)
        lacking = np.flatnonzero(~found.hit | found.of_callers).tolist()
        try:
            lookup.vectors([store], [entries[index].text for index in lacking], model)
        except TextError as error:
            raise TextError(lacking[error.index], error.reason) from None
        self._store, self._exact = store, exact
        self._by_key: dict[bytes, list[Entry]] = {}
        for key, entry in zip(keys, entries, strict=True):
            self._by_key.setdefault(key.tobytes(), []).append(entry)
        self.entries = list(self._by_key.values())
        self.keys = np.frombuffer(b"".join(self._by_key), np.uint8).reshape(-1, KEY_BYTES)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours.build(self._store, self.keys, self._exact)

    def search(self, queries: np.ndarray, k: int) -> list[list[Hit]]:
        """The hits of each unit vector, best first."""
        found = self.neighbours.search(self._store, queries, k)
        return [[self._hit(position, score) for position, score in hits] for hits in found]

    def entries_of(self, hit: Hit) -> list[Entry]:
        return self._by_key[bytes.fromhex(hit.key)]

    def read_into(self, vectors: np.ndarray) -> None:
        """Fill in each key's unit vector. The row of one that has just been removed is left."""
        for positions, block in blocks(self._store, self.keys):
            vectors[positions] = block

    def _hit(self, position: int, score: float) -> Hit:
        key = self.neighbours.keys[position].tobytes()
        entries = self._by_key[key]
        ids = dict.fromkeys(entry.id or entry.place for entry in entries)
        return Hit(entries[0].text, score, key.hex(), tuple(ids))
