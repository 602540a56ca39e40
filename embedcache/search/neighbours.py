"""A FAISS index over some of a store's keys: exact when small, compressed when large."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache.encoders.base import unit
from embedcache.forks import one_thread_in_children
from embedcache.store.space import SpaceStore

EXACT_UP_TO = 50_000
OVERFETCH = 3  # Candidates for each hit; they are ranked again by their true vectors.
_BLOCK_ROWS = 16384
_TUNING_QUERIES = 256
_TUNING_RECALL = 0.98


def blocks(store: SpaceStore, keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of keys that have sound rows, with their unit vectors."""
    for start in range(0, len(keys), _BLOCK_ROWS):
        found = store.read(keys[start : start + _BLOCK_ROWS])
        if found.hit.any():
            yield start + np.flatnonzero(found.hit), unit(found.vectors[found.hit])


@dataclass
class Neighbours:
    index: Any
    keys: np.ndarray  # in the index's order
    trained_on: int  # 0 for an exact index
    removed: int = 0

    def __post_init__(self) -> None:
        import faiss

        one_thread_in_children(faiss.omp_set_num_threads)

    @staticmethod
    def build(store: SpaceStore, keys: np.ndarray, exact: bool | None = None) -> Neighbours:
        import faiss

        dim, count = store.spec.dim, len(keys)
        if not count or (count <= EXACT_UP_TO if exact is None else exact):
            made = Neighbours(faiss.IndexFlatIP(dim), keys[:0], 0)
            made.add(store, keys)
            return made
        lists = max(1, min(int(2 * count**0.5), count // 40))
        index: Any = faiss.index_factory(dim, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        chosen = np.random.default_rng(0).permutation(count)[: 64 * lists]
        sample = np.concatenate([vectors for _, vectors in blocks(store, keys[chosen])])
        # The queries that tune the search stay out of the clustering, as real ones will.
        held = min(_TUNING_QUERIES, len(sample) // 2)
        index.cp.min_points_per_centroid = 1
        index.train(sample[held:])
        made = Neighbours(index, keys[:0], count)
        made.add(store, keys)
        made._tune(sample[: max(1, held)])
        return made

    def add(self, store: SpaceStore, keys: np.ndarray) -> None:
        added = [self.keys]
        for positions, vectors in blocks(store, keys):
            self.index.add(vectors)
            added.append(keys[positions])
        self.keys = np.concatenate(added)

    def remove(self, gone: np.ndarray) -> None:
        """Drop the marked keys without training again, and number the rest from 0."""
        import faiss

        if not gone.any():
            return
        self.index.remove_ids(np.flatnonzero(gone))
        numbers = np.cumsum(~gone) - 1
        # A flat index closes its gaps by itself; an inverted file keeps the old numbers.
        for number in range(self.index.nlist if self.trained_on else 0):
            if size := self.index.invlists.list_size(number):
                ids = faiss.rev_swig_ptr(self.index.invlists.get_ids(number), size)
                ids[:] = numbers[ids]
        self.keys = self.keys[~gone]
        self.removed += int(gone.sum())

    def _tune(self, queries: np.ndarray) -> None:
        """Probe as few lists as give the recall that we want on this data."""
        self.index.nprobe = self.index.nlist
        true = self.index.search(queries, 11)[1][:, 1:]  # The first is the query itself.
        self.index.nprobe = 1
        while self.index.nprobe < self.index.nlist:
            found = self.index.search(queries, 11)[1]
            if (true[:, :, None] == found[:, None, :]).any(axis=2).mean() >= _TUNING_RECALL:
                break
            self.index.nprobe = min(self.index.nlist, int(self.index.nprobe * 1.3) + 1)

    def search(
        self, store: SpaceStore, queries: np.ndarray, k: int
    ) -> list[list[tuple[int, float]]]:
        """For each unit query, positions in `keys` with their cosines, best first.

        Each is read from the store again, so a removed or damaged row is never returned.
        """
        wanted = max(1, min(len(self.keys), k * OVERFETCH if self.trained_on else k))
        step = max(1, _BLOCK_ROWS // wanted)
        results = []
        for start in range(0, len(queries), step):
            block = queries[start : start + step]
            candidates = self.index.search(block, wanted)[1]
            rows, columns = np.nonzero(candidates >= 0)
            scores = np.full(candidates.shape, -np.inf)
            scores[rows, columns] = self.cosines(store, block[rows], candidates[rows, columns])
            for ids, values in zip(candidates, scores, strict=True):
                best = np.argsort(-values, kind="stable")[:k]
                results.append([(int(ids[i]), float(values[i])) for i in best if values[i] >= -1])
        return results

    def cosines(self, store: SpaceStore, queries: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Row by row, from the true vectors; minus infinity for one that is gone."""
        found = store.read(self.keys[positions])
        found.vectors[~found.hit] = 0
        lengths = np.sqrt(np.einsum("ij,ij->i", found.vectors, found.vectors))
        values = np.einsum("ij,ij->i", queries, found.vectors) / np.maximum(lengths, 1e-12)
        return np.where(found.hit, values.clip(-1, 1), -np.inf)
