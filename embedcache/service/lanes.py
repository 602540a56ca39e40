"""Serving one space: hits at once, misses through the shared queue. Runs on the event loop."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embedcache.encoders.model import Model
from embedcache.errors import EmbedcacheError, TextError
from embedcache.keys import KEY_BYTES, Text, hash_blobs, serialise
from embedcache.lookup import Chunk, chunked
from embedcache.service.limits import FLUSH_SECONDS, Limits, Refusal
from embedcache.service.metrics import Metrics
from embedcache.store import layout
from embedcache.store.buffer import WriteBuffer
from embedcache.store.space import Rows, SpaceStore

log = logging.getLogger(__name__)

_BATCH_TEXTS = 256
_LINGER_SECONDS = 0.002
_LINGER_ROUNDS = 8
_SHARD_OVERHEAD = 16384


class Vector(NamedTuple):
    values: np.ndarray
    tokens: int
    truncated: bool


class Answer(NamedTuple):
    vectors: np.ndarray
    tokens: int
    truncated: bool


@dataclass
class _Miss:
    text: Text
    blob: bytes
    keep: bool
    result: asyncio.Future[Vector | Exception]


class EncoderQueue:
    """What all lanes share: one encoder thread, the queue's limit and the disk's."""

    def __init__(self, root: Path, limits: Limits, metrics: Metrics) -> None:
        self.limits, self.metrics = limits, metrics
        self.thread = ThreadPoolExecutor(1, "embedcache-encoder")
        self.scoring = ThreadPoolExecutor(1, "embedcache-scorer")  # for pairs with misses
        self.queued = 0
        self._root = root
        self._stored = self._promised = 0
        self._full = False
        self.settle(0)
        metrics.queue.set_function(lambda: self.queued)

    def admit(self, count: int) -> None:
        if self.queued + count > self.limits.queue:
            remedy = "send fewer new texts" if count > self.limits.queue else "retry shortly"
            raise Refusal(429, f"the encoder's queue is full; {remedy}.", code="overloaded")
        self.queued += count

    def reserve(self, size: int) -> bool:
        """Whether the cache may grow by this much."""
        limit = self.limits.cache_bytes
        if limit is not None and self._stored + self._promised + size + _SHARD_OVERHEAD > limit:
            if not self._full:
                log.warning("The cache has reached --max-size; new vectors are no longer kept.")
            self._full = True
            return False
        self._promised += size
        return True

    def settle(self, size: int) -> None:
        """Reserved bytes have reached the disk."""
        self._promised -= size
        if self.limits.cache_bytes is not None:
            self._stored = 0
            for path in self._root.glob("*/*" + layout.SUFFIX):
                with suppress(FileNotFoundError):
                    self._stored += path.stat().st_size


class Lane:
    def __init__(self, store: SpaceStore, model: Model | None, queue: EncoderQueue) -> None:
        self.store = store
        self._model, self._queue = model, queue
        self._misses: dict[bytes, _Miss] = {}  # Oldest first, until encoded.
        self._unsaved: dict[bytes, Vector] = {}
        self._buffer: WriteBuffer | None = None
        self._worker: asyncio.Task[None] | None = None

    async def vectors(
        self, texts: Sequence[Text], encode: bool = True, keep: bool = True
    ) -> Answer:
        """Raises TextError for a text that cannot be encoded."""
        store, metrics = self.store, self._queue.metrics
        blobs = serialise(texts, store.spec.spans)
        if len(blobs) == 1 and (row := store.read_one(sha256(blobs[0]).digest()[:KEY_BYTES])):
            metrics.hits += 1
            vector = np.frombuffer(row.vector, store.dtype).astype(np.float32, copy=False)
            return Answer(vector[None], row.tokens, bool(row.truncated))

        keys = hash_blobs(blobs)
        found = store.read(keys)
        tokens, truncated = (
            int(found.records["tokens"].sum()),
            bool(found.records["truncated"].any()),
        )
        lacking = {index: keys[index].tobytes() for index in np.flatnonzero(~found.hit).tolist()}
        ready = {
            index: self._unsaved[key] for index, key in lacking.items() if key in self._unsaved
        }
        lacking = {index: key for index, key in lacking.items() if index not in ready}
        metrics.hits += len(texts) - len(lacking)
        metrics.misses += len(lacking)
        if lacking and (not encode or self._model is None):
            message = (
                f"{len(lacking)} of {len(texts)} texts are not cached, first text {min(lacking)}."
            )
            raise Refusal(404, message, code="not_cached", missing=list(lacking))
        self._queue.admit(len(set(lacking.values()).difference(self._misses)))
        waits = {i: self._enqueue(key, texts[i], blobs[i], keep) for i, key in lacking.items()}
        for index, wait in waits.items():
            # Shielded, since other requests may be waiting for the same text.
            outcome = wait.result() if wait.done() else await asyncio.shield(wait)
            if isinstance(outcome, Exception):
                raise (
                    TextError(index, outcome.reason) if isinstance(outcome, TextError) else outcome
                )
            ready[index] = outcome
        for index, new in ready.items():
            found.vectors[index] = new.values
            tokens, truncated = tokens + new.tokens, truncated or new.truncated
        return Answer(found.vectors, tokens, truncated)

    async def close(self) -> None:
        if self._worker is not None:
            await self._worker
        if self._buffer is not None:
            try:
                await asyncio.to_thread(self._buffer.close)
            except EmbedcacheError as error:
                log.error("%s", error)

    def _enqueue(
        self, key: bytes, text: Text, blob: bytes, keep: bool
    ) -> asyncio.Future[Vector | Exception]:
        if key not in self._misses:
            self._misses[key] = _Miss(text, blob, keep, asyncio.get_running_loop().create_future())
        self._misses[key].keep |= keep
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return self._misses[key].result

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._misses:
            # While requests keep coming, a short wait makes one good batch of several poor ones.
            for _ in range(_LINGER_ROUNDS):
                before = len(self._misses)
                await asyncio.sleep(_LINGER_SECONDS)
                if not before < len(self._misses) < _BATCH_TEXTS:
                    break
            oldest = islice(self._misses.items(), _BATCH_TEXTS)
            batch = dict(next(chunked(oldest, lambda item: item[1].text)))
            texts = [miss.text for miss in batch.values()]
            outcomes = await loop.run_in_executor(self._queue.thread, self._encode, texts)
            kept = {}
            for (key, miss), outcome in zip(batch.items(), outcomes, strict=True):
                del self._misses[key]
                miss.result.set_result(outcome)
                if isinstance(outcome, Vector):
                    self._queue.metrics.encoded += 1
                    if miss.keep and self._queue.reserve(self._size(miss.blob)):
                        kept[key] = outcome
            self._queue.queued -= len(batch)
            if kept:
                await self._save(kept, [batch[key].blob for key in kept])

    def _encode(self, texts: list[Text]) -> list[Vector | Exception]:
        """In the encoder's thread. A text that fails takes no other with it."""
        assert self._model is not None
        chunk = Chunk([self.store], texts)
        done: dict[int, Vector | Exception] = {}
        while left := [index for index in range(len(texts)) if index not in done]:
            try:
                chunk.misses = {self.store.spec: np.array(left)}
                for part in chunk.encode(self._model):
                    values = part.vectors.astype(np.float32)
                    rows = map(Vector, values, part.tokens.tolist(), part.truncated.tolist())
                    done.update(zip(part.indexes.tolist(), rows, strict=True))
            except TextError as error:
                done[error.index] = error
            except Exception as error:  # No text is named, so find the culprit one by one.
                for index in set(left) - set(done):
                    done[index] = error if len(texts) == 1 else self._encode([texts[index]])[0]
        return [done[index] for index in range(len(texts))]

    def _size(self, blob: bytes) -> int:
        return layout.row_bytes(self.store.spec) + len(blob) + 8

    async def _save(self, kept: dict[bytes, Vector], blobs: list[bytes]) -> None:
        loop = asyncio.get_running_loop()
        if self._buffer is None:
            self._buffer = WriteBuffer(
                self.store, FLUSH_SECONDS, lambda rows: loop.call_soon_threadsafe(self._saved, rows)
            )
        self._unsaved.update(kept)
        keys = np.frombuffer(b"".join(kept), np.uint8).reshape(-1, KEY_BYTES)
        values, tokens, truncated = map(np.array, zip(*kept.values(), strict=True))
        try:
            await asyncio.to_thread(self._buffer.add, Rows(keys, values, tokens, truncated, blobs))
        except Exception as error:  # A full disk must not stop the answers. The next batch retries.
            log.error("New vectors were not kept: %s", error)
            self._queue.settle(len(self._unsaved) * self._size(b""))
            self._unsaved.clear()
            self._buffer = None

    def _saved(self, rows: Rows) -> None:
        for key in rows.keys:
            self._unsaved.pop(key.tobytes(), None)
        self._queue.settle(sum(map(self._size, rows.texts)))
