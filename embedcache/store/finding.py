"""Finding keys in a list of shards. Of a key's sound rows, the oldest is the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from embedcache.keys import prefixes
from embedcache.store import layout
from embedcache.store.shard import Shard

_FEW_KEYS = 8
_HELPER_FROM_BYTES = 1 << 23


@dataclass(frozen=True)
class Found:
    """A lookup's result, in the keys' order. Where `hit` is False the rest means nothing."""

    hit: np.ndarray
    vectors: np.ndarray
    records: np.ndarray

    @staticmethod
    def nothing(count: int, dim: int) -> Found:
        """With a `dim` of 0, no vectors are wanted."""
        vectors = np.empty((count, dim), np.float32)
        return Found(np.zeros(count, bool), vectors, np.zeros(count, layout.RECORD))

    @property
    def private(self) -> np.ndarray:
        return self.hit & layout.is_private(self.records)

    @property
    def of_callers(self) -> np.ndarray:
        """The hits that only a service's callers have asked for, private or not."""
        return self.hit & (self.records["written"] >= np.uint64(layout.CALLER))


def find(shards: list[Shard], keys: np.ndarray, found: Found, dtype: np.dtype, mmap: bool) -> bool:
    """Fill in `found`, and say whether every key is a hit."""
    if len(keys) <= _FEW_KEYS:
        return _find_few(shards, keys, found, dtype)
    put = found.vectors.__setitem__
    if found.vectors.nbytes < _HELPER_FROM_BYTES:
        return _gather(shards, keys, found, mmap, put)
    # Filling fresh memory needs no GIL, so a second thread does it during the next checks.
    with ThreadPoolExecutor(1) as helper:
        copies: list[Future[None]] = []
        whole = _gather(shards, keys, found, mmap, lambda *a: copies.append(helper.submit(put, *a)))
    for copy in copies:
        copy.result()
    return whole


def _find_few(shards: list[Shard], keys: np.ndarray, found: Found, dtype: np.dtype) -> bool:
    for position, key in enumerate(keys):
        if row := oldest(shards, key.tobytes()):
            found.hit[position] = True
            found.records[position] = row.checksum, row.written, row.tokens, row.truncated
            if found.vectors.shape[1]:
                found.vectors[position] = np.frombuffer(row.vector, dtype)
    return bool(found.hit.all())


def _gather(
    shards: list[Shard], keys: np.ndarray, found: Found, mmap: bool, put: Callable[..., object]
) -> bool:
    for shard, positions, rows in locate(shards, keys):
        records = shard.records(rows, mmap)
        if (taken := found.hit[positions]).any():
            # The oldest sound row wins, so an answer never changes with the shards' layout.
            held = found.records[positions]
            tied = records["written"] == held["written"]
            wins = ~taken | (records["written"] < held["written"])
            wins |= tied & (records["checksum"] < held["checksum"])
            positions, rows, records = positions[wins], rows[wins], records[wins]
        sound = np.zeros(len(rows), bool)
        for which, block in shard.checked_vectors(keys[positions], rows, records, mmap):
            sound[which] = True
            if found.vectors.shape[1]:
                put(positions[which], block)
        positions = positions[sound]
        found.hit[positions] = True
        # Numpy copies opaque bytes many times faster than it copies fields.
        opaque = f"V{layout.RECORD.itemsize}"
        found.records.view(opaque)[positions] = records.view(opaque)[sound]
    return bool(found.hit.all())


def oldest(shards: list[Shard], key: bytes) -> layout.Row | None:
    prefix = int.from_bytes(key[:8])
    return min([row for shard in shards if (row := shard.read_one(key, prefix))], default=None)


def locate(shards: list[Shard], keys: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
    """Yield each shard, positions in `keys`, and the rows whose keys begin as those do."""
    wanted = prefixes(keys)
    order = wanted.argsort()
    wanted = wanted[order]
    for shard in shards:
        for positions, rows in shard.find(wanted):
            yield shard, order[positions], rows


def locate_exactly(
    shards: list[Shard], keys: np.ndarray
) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
    """As `locate`, for callers that do not go on to check the rows against the keys."""
    for shard, positions, rows in locate(shards, keys):
        same = (shard.keys_at(rows) == keys[positions]).all(axis=1)
        yield shard, positions[same], rows[same]
