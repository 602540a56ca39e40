"""Serving one space: hits at once, misses through its model's batcher. Runs on the event loop."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

import numpy as np

from embedcache.errors import EmbedcacheError, TextError
from embedcache.keys import KEY_BYTES, Text, hash_blobs, serialise
from embedcache.service.batching import Batcher, EncoderQueue, Miss, Outcome, Vector, stopping
from embedcache.service.limits import FLUSH_SECONDS, Refusal
from embedcache.service.metrics import Metrics
from embedcache.service.quota import DiskQuota
from embedcache.store import layout
from embedcache.store.buffer import WriteBuffer
from embedcache.store.finding import Found
from embedcache.store.lock import QUEUED, Pending
from embedcache.store.space import Rows, SpaceStore

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    vectors: np.ndarray
    tokens: int
    truncated: int  # How many of the texts were cut at the token limit.


class Lane:
    """Without a `batcher` a miss is refused, and without a `quota` no new vector is kept.

    A `private` lane stores no text, and nothing that a search can find.
    """

    def __init__(
        self,
        store: SpaceStore,
        *,
        batcher: Batcher | None,
        queue: EncoderQueue,
        quota: DiskQuota | None,
        metrics: Metrics,
        private: bool,
    ) -> None:
        self.store, self._private = store, private
        self._batcher, self._queue, self._quota, self._metrics = batcher, queue, quota, metrics
        self._misses: dict[bytes, Miss] = {}  # Waiting, or being encoded.
        self._unsaved: dict[bytes, Vector] = {}
        self._buffer: WriteBuffer | None = None
        self._saving = asyncio.Lock()
        self._notices: set[asyncio.Task[None]] = set()
        self._noticed = False  # Whether the newest notice will cover a miss that comes now.

    async def vectors(
        self, texts: Sequence[Text], encode: bool = True, keep: bool = True
    ) -> Answer:
        """Raises TextError for a text that cannot be encoded."""
        store, metrics = self.store, self._metrics
        blobs = serialise(texts, store.spec.spans)
        publish = keep and encode and not self._private
        row = store.read_one(sha256(blobs[0]).digest()[:KEY_BYTES]) if len(blobs) == 1 else None
        if row and not (publish and row.written >= layout.PRIVATE):
            metrics.hits += 1
            metrics.tokens_saved += row.tokens
            metrics.truncated += row.truncated
            vector = np.ndarray((1, store.spec.dim), store.dtype, row.vector)
            return Answer(vector.astype(np.float32, copy=False), row.tokens, row.truncated)

        keys = hash_blobs(blobs)
        found = store.read(keys)
        tokens, truncated = found.records["tokens"], found.records["truncated"]
        if publish and found.private.any():
            await self._publish(keys, blobs, found)
        lacking = {}
        for index in np.flatnonzero(~found.hit).tolist():
            if unsaved := self._unsaved.get(key := keys[index].tobytes()):
                found.vectors[index], tokens[index], truncated[index] = unsaved
            else:
                lacking[index] = key
        metrics.hits += len(texts) - len(lacking)
        metrics.misses += len(lacking)
        charged = []  # The texts that are encoded because of this request.
        if lacking:
            if not encode or self._batcher is None:
                count = f"{len(lacking)} of {len(texts)} texts"
                message = f"{count} are not cached, first text {min(lacking)}."
                raise Refusal(404, message, code="not_cached", missing=list(lacking))
            firsts = {key: index for index, key in lacking.items() if key not in self._misses}
            charged = list(firsts.values())
            new = [Miss(store, self._deliver, texts[i], lacking[i], blobs[i]) for i in charged]
            size = sum(map(len, blobs)) + found.vectors.nbytes
            with self._queue.admit(self._batcher.count_new(new), size):
                self._misses.update((miss.key, miss) for miss in new)
                awaited = {index: self._misses[key] for index, key in lacking.items()}
                for miss in awaited.values():
                    miss.keep |= keep
                if keep and self._quota and not self._noticed:
                    self._notices.add(notice := asyncio.create_task(self._hold_notice()))
                    notice.add_done_callback(self._notices.discard)
                    self._noticed = True
                self._batcher.submit(new, list(awaited.values()))
                for index, miss in awaited.items():
                    found.vectors[index], tokens[index], truncated[index] = await _wait(index, miss)
        answer = Answer(found.vectors, int(tokens.sum()), int(truncated.sum()))
        metrics.tokens_saved += answer.tokens - (int(tokens[charged].sum()) if charged else 0)
        metrics.truncated += answer.truncated
        return answer

    def refuse_waiting(self) -> None:
        for miss in self._misses.values():
            _resolve(miss, stopping())

    async def close(self) -> None:
        for notice in self._notices:
            notice.cancel()
        async with self._saving:
            buffer, self._buffer = self._buffer, None
            try:
                if buffer is not None:
                    await asyncio.to_thread(buffer.close)
            except EmbedcacheError as error:
                log.error("%s", error)

    async def _hold_notice(self) -> None:
        """Make a removal wait for this second's misses, until the write buffer has them."""
        with closing(Pending(self.store.folder.parent, QUEUED)):
            await asyncio.sleep(FLUSH_SECONDS)
            self._noticed = False
            if waiting := [miss.result for miss in self._misses.values()]:
                await asyncio.wait(waiting)

    async def _deliver(self, outcomes: dict[Miss, Outcome]) -> None:
        kept = {}
        for miss, outcome in outcomes.items():
            if isinstance(outcome, Vector):
                self._metrics.encoded += 1
                self._metrics.tokens_encoded += outcome.tokens
                if miss.keep and self._quota:
                    kept[miss] = outcome
            if miss not in kept:
                _resolve(self._misses.pop(miss.key), outcome)
        # Saved before they are answered, so that a removal that follows the answer finds them.
        if kept:
            await self._keep({miss.key: (miss.blob, vector) for miss, vector in kept.items()})
        for miss, vector in kept.items():
            _resolve(self._misses.pop(miss.key), vector)

    async def _publish(self, keys: np.ndarray, blobs: list[bytes], found: Found) -> None:
        """Store the texts of hits that were first cached without them."""
        new = {}
        for index in np.flatnonzero(found.private).tolist():
            if (key := keys[index].tobytes()) not in self._unsaved:
                record = found.records[index]
                counts = int(record["tokens"]), bool(record["truncated"])
                new[key] = blobs[index], Vector(found.vectors[index].copy(), *counts)
        await self._keep(new)

    async def _keep(self, new: dict[bytes, tuple[bytes, Vector]]) -> None:
        """`new` has each key's text and vector."""
        try:
            async with self._saving:
                await self._save(new)
        except Exception as error:  # A failing disk must not stop the answers.
            log.error("New vectors were not kept: %s", error)

    async def _save(self, new: dict[bytes, tuple[bytes, Vector]]) -> None:
        assert self._quota is not None
        blobs = [b"" if self._private else blob for blob, _ in new.values()]
        if not (count := await self._quota.reserve(self.store.spec.id, [*map(self._size, blobs)])):
            return
        vectors = {key: vector for key, (_, vector) in islice(new.items(), count)}
        self._unsaved |= vectors
        keys = np.frombuffer(b"".join(vectors), np.uint8).reshape(-1, KEY_BYTES)
        values, tokens, truncated = map(np.array, zip(*vectors.values(), strict=True))
        owner = layout.PRIVATE if self._private else layout.CALLER
        rows = Rows(keys, values, tokens, truncated, blobs[:count], owner)
        if self._buffer is not None:
            try:
                return await asyncio.to_thread(self._buffer.add, rows)
            except Exception as error:  # Its last commit failed; a new one tries again.
                log.error("New vectors were not kept: %s", error)
        soon = asyncio.get_running_loop().call_soon_threadsafe
        self._buffer = WriteBuffer(self.store, FLUSH_SECONDS, lambda r: soon(self._settled, r))
        await asyncio.to_thread(self._buffer.add, rows)

    def _size(self, blob: bytes) -> int:
        return layout.row_bytes(self.store.spec) + len(blob) + 8

    def _settled(self, rows: Rows) -> None:
        assert self._quota is not None
        for key in rows.keys:
            self._unsaved.pop(key.tobytes(), None)
        self._quota.release(self.store.spec.id, sum(map(self._size, rows.texts)))


def _resolve(miss: Miss, outcome: Outcome) -> None:
    if not miss.result.done():  # It was refused, as the service stops.
        miss.result.set_result(outcome)


async def _wait(index: int, miss: Miss) -> Vector:
    # Shielded, since other requests may be waiting for the same text.
    outcome = miss.result.result() if miss.result.done() else await asyncio.shield(miss.result)
    if isinstance(outcome, TextError):
        raise TextError(index, outcome.reason)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
