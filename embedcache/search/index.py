"""A space's search index, kept in step with its shards."""

from __future__ import annotations

import json
import logging
import threading
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache.cache import Cache, store_and_model
from embedcache.encoders.base import unit
from embedcache.encoders.keywords import as_list
from embedcache.errors import InputError, MissingVectors, StoreError, UsageError
from embedcache.files import Output
from embedcache.keys import Entry, Text, deserialise, prefixes
from embedcache.search import neighbours
from embedcache.search.joins import join
from embedcache.search.neighbours import Neighbours
from embedcache.search.subsets import Hit, Subset
from embedcache.store.catalog import INDEX_FOLDER
from embedcache.store.lock import maintenance
from embedcache.store.shard import Shard

log = logging.getLogger(__name__)

_VERSION = 1
_RETRAIN_AT_GROWTH = 4


@dataclass(frozen=True)
class Duplicate:
    first: Entry
    second: Entry
    score: float


class Index:
    """Cosine search over a cache's space. `exact` overrides the choice by size.

    The vectors that a service keeps for its callers are left out.
    With `save=False` a stored index is used, but changes to it stay in memory.
    """

    def __init__(self, cache: Cache, *, exact: bool | None = None, save: bool = True) -> None:
        self._cache, self._exact, self._save = cache, exact, save
        self._store, self._model = store_and_model(cache)
        self._path = self._store.folder / INDEX_FOLDER / "index.npz"
        self._neighbours: Neighbours | None = None
        self._shards: list[str] = []
        self._lock = threading.RLock()

    def update(self) -> dict[str, Any]:
        """Build the index or bring it up to date, and say what it holds."""
        with self._lock:
            if not (shards := self._listing()):
                raise MissingVectors(f"{self._cache.space} is empty; run `embedcache build`.")
            if shards != self._shards:
                self._check_searchable()
            current = self._neighbours or self._load()
            if current and self._exact not in (None, not current.trained_on):
                current = None
            added = 0
            if current is None or shards != self._shards:
                current, added = self._catch_up(current)
                self._shards = shards
                # Centroids keep a trace of the vectors that trained them, removed ones too.
                if self._save and not (current.trained_on and current.removed):
                    self._write(current)
            self._neighbours = current
            kind = "approximate" if current.trained_on else "exact"
            return {"kind": kind, "vectors": len(current.keys), "added": added}

    def search(
        self,
        queries: Text | Iterable[Text],
        k: int = 10,
        *,
        among: Iterable[Text | Entry] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> list[list[Hit]]:
        """Return each query's hits, best first. Queries are not stored, or they would be hits.

        `among` limits the search to those texts, encodes any that are missing, and gives ids.
        """
        vectors = self._cache.encode(as_list(queries), prompt_name, prompt, keep=False)
        if among is None:
            return self.search_vectors(vectors, k)
        subset = Subset(self._store, among, self._model, exact=True)
        return subset.search(unit(vectors), _checked(k))

    def search_vectors(self, vectors: np.ndarray, k: int = 10) -> list[list[Hit]]:
        """As `search`, for queries that are vectors of this space already: (queries, dim)."""
        dim = self._store.spec.dim
        if np.shape(vectors)[1:] != (dim,):
            raise InputError(f"expected the shape (queries, {dim}), got {np.shape(vectors)}.")
        with self._lock:
            self.update()
            assert self._neighbours is not None
            queries = unit(np.asarray(vectors, np.float32))
            found = self._neighbours.search(self._store, queries, _checked(k))
            keys = self._neighbours.keys[[position for hits in found for position, _ in hits]]
        texts = (None if blob is None else deserialise(blob) for blob in self._store.texts(keys))
        names = (key.tobytes().hex() for key in keys)
        return [[Hit(next(texts), score, next(names)) for _, score in hits] for hits in found]

    def duplicates(
        self,
        texts: Iterable[Text | Entry],
        others: Iterable[Text | Entry] | None = None,
        threshold: float = 0.95,
    ) -> list[Duplicate]:
        """Pairs at or above a cosine, best first: within `texts`, or between them and `others`.

        Within one set, each repeat of a text is paired with its first occurrence only.
        Past 50,000 texts it is approximate, and aims to find 99% of the pairs at the threshold.
        """
        own = Subset(self._store, texts, self._model)
        other = own if others is None else Subset(self._store, others, self._model)
        split = None if others is None else len(own.keys)
        entries = own.entries + (other.entries if others is not None else [])
        vectors = np.zeros((len(entries), self._store.spec.dim), np.float32)
        own.read_into(vectors)
        pairs = []
        if split is None:
            pairs = [Duplicate(first, again, 1.0) for first, *rest in entries for again in rest]
        else:
            other.read_into(vectors[split:])
        exact = len(other.keys) <= neighbours.EXACT_UP_TO if self._exact is None else self._exact
        found = (part.tolist() for part in join(vectors, threshold, split, exact))
        for first, second, cosine in zip(*found, strict=True):
            pairs.append(Duplicate(entries[first][0], entries[second][0], cosine))
        return sorted(pairs, key=lambda pair: -pair.score)

    def _check_searchable(self) -> None:
        store = self._store
        if any(shard.rows for shard in store.listing.complete()) and not store.has_public_rows():
            raise MissingVectors(
                f"{self._cache.space} holds only the vectors of a service's callers, which are "
                "never searched; run `embedcache build` on the texts to search."
            )

    def _listing(self) -> list[str]:
        return [shard.path.name for shard in self._store.listing.complete()]

    def _catch_up(self, current: Neighbours | None) -> tuple[Neighbours, int]:
        if current is not None:
            new, gone = self._store.with_shards(lambda shards: self._changes(current, shards))
            size = len(current.keys) + len(new) - gone.sum()
            limit = current.trained_on * _RETRAIN_AT_GROWTH or neighbours.EXACT_UP_TO
            # Removed vectors count too: under eviction, the data changes though it never grows.
            if (
                self._exact
                or size + (current.removed + gone.sum()) * bool(current.trained_on) <= limit
            ):
                current.remove(gone)
                current.add(self._store, new)
                return current, len(new)
        keys = self._store.keys(private=False)
        return Neighbours.build(self._store, keys, self._exact), len(keys)

    def _changes(self, current: Neighbours, shards: list[Shard]) -> tuple[np.ndarray, np.ndarray]:
        """The keys that the index lacks, and which of its own are gone."""
        known = {*self._shards}
        if only_added := known <= {shard.path.name for shard in shards}:
            shards = [shard for shard in shards if shard.path.name not in known]
        keys = np.concatenate([current.keys[:0], *(shard.public_keys() for shard in shards)])
        # Eight bytes sort many times faster than sixteen, and a collision could only hide a hit.
        held, (stored, first) = prefixes(current.keys), np.unique(prefixes(keys), return_index=True)
        gone = (
            np.zeros(len(held), bool) if only_added else ~np.isin(held, stored, assume_unique=True)
        )
        return keys[first[~np.isin(stored, held, assume_unique=True)]], gone

    def _load(self) -> Neighbours | None:
        import faiss

        try:
            with np.load(self._path, allow_pickle=False) as file:
                about = json.loads(str(file["about"]))
                if (about["version"], about["space"]) != (_VERSION, self._store.spec.id):
                    raise ValueError(f"it is of the space {about['space']}, or of a newer version")
                index, keys = faiss.deserialize_index(file["index"]), file["keys"]
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            log.warning(
                "%s is refused for %s (%s); making it again.",
                self._path,
                self._store.spec.id,
                error,
            )
            return None
        self._shards = about["shards"]
        return Neighbours(index, keys, about["trained_on"])

    def _write(self, current: Neighbours) -> None:
        import faiss

        about = {
            "version": _VERSION,
            "space": self._store.spec.id,
            "shards": self._shards,
            "trained_on": current.trained_on,
        }
        try:
            # Under the lock and with every shard still there, no removal can have come between.
            with maintenance(self._cache.shards, wait=False):
                if {*self._shards} <= {*self._listing()}:
                    with Output(self._path, disposable=True).writing() as draft:
                        data = faiss.serialize_index(current.index)
                        np.savez(draft, about=json.dumps(about), keys=current.keys, index=data)
        except (StoreError, OSError) as error:
            log.warning("The index could not be saved, and will be made again: %s", error)


def _checked(k: int) -> int:
    if k < 1:
        raise UsageError(f"k is {k}; ask for at least one hit.")
    return k
