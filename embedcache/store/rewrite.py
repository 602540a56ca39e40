"""Copying rows into a new shard with their checksums and write times unchanged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embedcache.keys import comparable
from embedcache.store import layout
from embedcache.store.shard import Shard
from embedcache.store.writer import Content, write_shard

_BLOCK_BYTES = 1 << 23


Picks = Sequence[tuple[Shard, np.ndarray]]


class Copy(NamedTuple):
    path: Path
    rows: int


def copy_rows(picks: Picks, folder: Path, texts: bool = True) -> Copy:
    """Write the picked rows as one shard, the oldest of each key.

    The caller has checked the rows: a damaged one must not displace a sound twin.
    """
    shards = [shard for shard, _ in picks]
    spec = shards[0].header.spec
    source = np.concatenate([np.full(len(rows), n, np.int32) for n, (_, rows) in enumerate(picks)])
    row = np.concatenate([rows for _, rows in picks])
    keys = np.concatenate([shard.keys_at(rows) for shard, rows in picks])
    records = np.concatenate([shard.records(rows) for shard, rows in picks])
    lengths = np.concatenate([_text_lengths(shard, rows, texts) for shard, rows in picks])
    winners = _first_of_each(keys, np.lexsort((records["checksum"], records["written"])))
    # A twin may hold the text where the winner was stored without one.
    with_text = _first_of_each(keys, np.argsort(-lengths, kind="stable"))

    def by_shard(chosen: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        for number in np.unique(source[chosen]):
            positions = np.flatnonzero(source[chosen] == number)
            yield shards[number], positions, row[chosen[positions]]

    def vector_blocks() -> Iterator[np.ndarray]:
        step = max(1, _BLOCK_BYTES // layout.row_bytes(spec))
        for start in range(0, len(winners), step):
            chosen = winners[start : start + step]
            block = np.empty((len(chosen), spec.dim), layout.vector_dtype(spec))
            for shard, positions, rows in by_shard(chosen):
                block[positions] = shard.unchecked_vectors(rows)
            yield block

    def text_blocks() -> Iterator[bytes]:
        stored = with_text[lengths[with_text] > 0]
        blocks = np.cumsum(lengths[stored]) // _BLOCK_BYTES
        for chosen in np.split(stored, np.flatnonzero(np.diff(blocks)) + 1):
            block = np.empty(len(chosen), object)
            for shard, positions, rows in by_shard(chosen):
                block[positions] = np.array(shard.unchecked_texts(rows), object)
            yield b"".join(block)

    origins = list(dict.fromkeys(origin for shard in shards for origin in shard.header.origins))
    keeps = texts and any("texts" in shard.header.offsets for shard in shards)
    kept = lengths[with_text] if keeps else None
    content = Content(keys[winners], records[winners], vector_blocks, kept, text_blocks)
    return Copy(write_shard(folder, spec, origins, content), len(winners))


def _first_of_each(keys: np.ndarray, preference: np.ndarray) -> np.ndarray:
    return preference[np.unique(comparable(keys)[preference], return_index=True)[1]]


def _text_lengths(shard: Shard, rows: np.ndarray, wanted: bool) -> np.ndarray:
    if not wanted:
        return np.zeros(len(rows), np.int64)
    if shard.is_intact():
        return shard.text_bounds(rows)[1]
    return np.array([len(text or b"") for text in shard.texts(rows)], np.int64)
