"""A space's search index, kept in step with its shards."""

from __future__ import annotations

import json
import logging
import threading
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache import lookup
from embedcache.cache import Cache
from embedcache.encoders.base import unit
from embedcache.encoders.keywords import as_list
from embedcache.errors import InputError, MissingVectors, StoreError, UsageError
from embedcache.files import staged
from embedcache.keys import Entry, Span, Text, as_entries, comparable, deserialise, keys_of
from embedcache.search import neighbours
from embedcache.search.neighbours import Neighbours
from embedcache.store.catalog import INDEX_FOLDER
from embedcache.store.lock import maintenance

log = logging.getLogger(__name__)

_VERSION = 1
_RETRAIN_AT_GROWTH = 4
_QUANTISATION_MARGIN = 0.02


@dataclass(frozen=True)
class Hit:
    text: Text | None  # None where the cache keeps no texts.
    score: float
    key: str
    ids: tuple[str, ...] = ()


def hit_json(hit: Hit) -> dict[str, Any]:
    text = vars(hit.text) if isinstance(hit.text, Span) else {"text": hit.text}
    return {**text, "score": hit.score, "key": hit.key} | ({"ids": hit.ids} if hit.ids else {})


@dataclass(frozen=True)
class Duplicate:
    first: Entry
    second: Entry
    score: float


class Index:
    """Cosine search over a cache's space. `exact` overrides the choice by size.

    With `save=False` a stored index is used, but changes to it stay in memory.
    """

    def __init__(self, cache: Cache, *, exact: bool | None = None, save: bool = True) -> None:
        self._cache, self._exact, self._save = cache, exact, save
        self._store = cache._store(cache._options, (), load=True)
        self._path = self._store.folder / INDEX_FOLDER / "index.npz"
        self._neighbours: Neighbours | None = None
        self._shards: list[str] = []
        self._lock = threading.RLock()

    def update(self) -> dict[str, Any]:
        """Build the index or bring it up to date, and say what it holds."""
        with self._lock:
            if not (shards := self._listing()):
                raise MissingVectors(f"{self._cache.space} is empty; run `embedcache build`.")
            current = self._neighbours or self._load()
            if current and self._exact not in (None, not current.trained_on):
                current = None
            added = 0
            if current is None or shards != self._shards:
                current, added = self._catch_up(current)
                self._shards = shards
                if self._save:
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
        rows, chosen = self._subset(among, exact=True)
        results: list[list[Hit]] = []
        for hits in chosen.search(self._store, unit(vectors), _checked(k)):
            results.append([])
            for position, score in hits:
                key = chosen.keys[position].tobytes()
                ids = dict.fromkeys(entry.id or entry.place for entry in rows[key])
                results[-1].append(Hit(rows[key][0].text, score, key.hex(), tuple(ids)))
        return results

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
        """
        rows, own = self._subset(texts, self._exact)
        other_rows, other = (rows, own) if others is None else self._subset(others, self._exact)
        pairs = []
        if others is None:
            pairs = [
                Duplicate(first, again, 1.0) for first, *rest in rows.values() for again in rest
            ]
        radius = threshold - (_QUANTISATION_MARGIN if other.trained_on else 1e-5)
        for positions, vectors in neighbours.blocks(self._store, own.keys):
            bounds, _, partners = other.index.range_search(vectors, radius)
            local = np.repeat(np.arange(len(vectors)), np.diff(bounds.astype(np.int64)))
            if others is None:
                later = positions[local] < partners
                local, partners = local[later], partners[later]
            for start in range(0, len(local), step := 16384):
                ours, theirs = local[start : start + step], partners[start : start + step]
                scores = other.cosines(self._store, vectors[ours], theirs)
                for at in np.flatnonzero(scores >= threshold - 1e-6):
                    first = rows[own.keys[positions[ours[at]]].tobytes()][0]
                    second = other_rows[other.keys[theirs[at]].tobytes()][0]
                    pairs.append(Duplicate(first, second, float(scores[at])))
        return sorted(pairs, key=lambda pair: -pair.score)

    def _subset(
        self, texts: Iterable[Text | Entry], exact: bool | None
    ) -> tuple[dict[bytes, list[Entry]], Neighbours]:
        entries = list(as_entries(texts))
        plain: Sequence[Text] = [entry.text for entry in entries]
        own = keys_of(plain, self._store.spec.spans)
        lacking = np.flatnonzero(~self._store.read(own, vectors=False).hit)
        lookup.vectors([self._store], [plain[i] for i in lacking.tolist()], self._cache._model)
        rows = defaultdict(list)
        for key, entry in zip(own, entries, strict=True):
            rows[key.tobytes()].append(entry)
        keys = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, 16)
        return rows, Neighbours.build(self._store, keys, exact)

    def _listing(self) -> list[str]:
        return [shard.path.name for shard in self._store.listing.complete()]

    def _catch_up(self, current: Neighbours | None) -> tuple[Neighbours, int]:
        keys = self._store.keys()
        if current is not None:
            new = keys[~np.isin(comparable(keys), comparable(current.keys))]
            limit = current.trained_on * _RETRAIN_AT_GROWTH or neighbours.EXACT_UP_TO
            none_gone = len(current.keys) + len(new) == len(keys)
            if none_gone and (len(keys) <= limit or self._exact):
                current.add(self._store, new)
                return current, len(new)
        return Neighbours.build(self._store, keys, self._exact), len(keys)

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
                    with staged(self._path) as draft:
                        data = faiss.serialize_index(current.index)
                        np.savez(draft, about=json.dumps(about), keys=current.keys, index=data)
        except (StoreError, OSError) as error:
            log.warning("The index could not be saved, and will be made again: %s", error)


def _checked(k: int) -> int:
    if k < 1:
        raise UsageError(f"k is {k}; ask for at least one hit.")
    return k
