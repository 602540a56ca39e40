"""The misses of all requests, batched for each model by fair queueing. Runs on the event loop."""

from __future__ import annotations

import asyncio
import heapq
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from embedcache.chunk import Chunk
from embedcache.encoders.model import Model
from embedcache.encoders.remote_api import UpstreamError
from embedcache.errors import TextError
from embedcache.keys import Text, text_of
from embedcache.service.limits import Limits, Refusal
from embedcache.store.space import SpaceStore

BATCH_TEXTS = 256
BATCH_CHARS = 32_000  # A new request waits for the batch that is running, so that must be short.
_UPSTREAM_BATCH_CHARS = 250_000
_MAX_COST = 4096  # Of one text, in characters. It bounds how long short texts can hold one back.
_SMALL_REQUEST_BYTES = 1 << 16
_LINGER_SECONDS = 0.002
_LINGER_ROUNDS = 8


class Vector(NamedTuple):
    values: np.ndarray
    tokens: int
    truncated: bool


Outcome = Vector | Exception


@dataclass(eq=False)
class Miss:
    """A text that one space lacks. `deliver` takes that space's share of a finished batch."""

    store: SpaceStore
    deliver: Callable[[dict[Miss, Outcome]], Awaitable[None]]
    text: Text
    key: bytes
    blob: bytes
    keep: bool = False
    result: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)


class EncoderQueue:
    """What all models share: the queue's limits, and one thread for those that run here."""

    def __init__(self, limits: Limits) -> None:
        self.thread = ThreadPoolExecutor(1, "embedcache-encoder")
        self.texts = 0
        self.closed = False
        self._limits, self._bytes = limits, 0

    @contextmanager
    def admit(self, new_texts: int, size: int) -> Iterator[None]:
        """Hold a place for a request of `size` bytes, for as long as it waits."""
        limits = self._limits
        if self.closed:
            raise stopping()
        too_large = self._bytes and self._bytes + size > limits.queue_bytes
        if self.texts + new_texts > limits.queue or (too_large and size > _SMALL_REQUEST_BYTES):
            remedy = "send fewer new texts" if new_texts > limits.queue else "retry shortly"
            raise Refusal(429, f"the encoder's queue is full; {remedy}.", code="overloaded")
        self._bytes += size
        try:
            yield
        finally:
            self._bytes -= size


class _DaemonThreads(Executor):
    """A pool's threads are joined at exit, which an API that hangs would put off for minutes."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, name="embedcache-upstream", daemon=True).start()
        return future


class Batcher:
    """One model's misses. A text that several spaces lack takes one forward pass.

    Each request's texts are stamped with the running total of their lengths, counted from the
    stamp last served, and the lowest stamps go first. So requests share the encoder equally.
    """

    def __init__(self, model: Model, queue: EncoderQueue) -> None:
        self.model, self._queue = model, queue
        self._waiting: dict[Text, list[Miss]] = {}
        self._heap: list[tuple[int, int, Text]] = []
        self._served, self._arrivals = 0, count()
        self._workers: set[asyncio.Task[None]] = set()
        self._most_workers, self._most_texts, self._most_chars = 1, BATCH_TEXTS, BATCH_CHARS
        self._threads: Executor = queue.thread
        if api := model.upstream:
            self._most_workers, self._most_texts = api.concurrency, api.batch_size
            self._most_chars = _UPSTREAM_BATCH_CHARS
            self._threads = _DaemonThreads()

    def count_new(self, misses: Sequence[Miss]) -> int:
        return len({miss.text for miss in misses if miss.text not in self._waiting})

    def submit(self, new: Sequence[Miss], awaited: Sequence[Miss]) -> None:
        """Queue one request's new misses, and stamp all that it awaits, whoever asked first."""
        self._queue.texts += self.count_new(new)
        for miss in new:
            self._waiting.setdefault(miss.text, []).append(miss)
        stamp = self._served
        for text in (miss.text for miss in awaited if miss.text in self._waiting):
            stamp += _cost(text)
            heapq.heappush(self._heap, (stamp, next(self._arrivals), text))
        self._add_worker()

    async def finish(self) -> None:
        while running := [worker for worker in self._workers if not worker.done()]:
            await asyncio.wait(running)

    def _add_worker(self) -> None:
        self._workers = {worker for worker in self._workers if not worker.done()}
        if self._waiting and len(self._workers) < self._most_workers:
            self._workers.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            # While requests keep coming, a short wait makes one good batch of several poor ones.
            for _ in range(_LINGER_ROUNDS):
                before = len(self._waiting)
                await asyncio.sleep(_LINGER_SECONDS)
                if not before < len(self._waiting) < self._most_texts:
                    break
            batch = self._take()
            self._add_worker()
            outcomes = await loop.run_in_executor(self._threads, self._encode_batch, batch)
            self._queue.texts -= len(batch)
            for deliver in {miss.deliver for miss in outcomes}:
                await deliver({m: each for m, each in outcomes.items() if m.deliver == deliver})

    def _take(self) -> list[list[Miss]]:
        """The misses of each text of the next batch."""
        batch: list[list[Miss]] = []
        chars = 0
        while self._heap and len(batch) < self._most_texts:
            stamp, _, text = self._heap[0]
            if text in self._waiting:
                chars += len(text_of(text))
                if batch and chars > self._most_chars:
                    break
                batch.append(self._waiting.pop(text))
                # Only to the text's middle, so that a short one goes before others as long.
                self._served = max(self._served, stamp - _cost(text) // 2)
            heapq.heappop(self._heap)
        if not self._waiting:
            self._heap.clear()
        return batch

    def _encode_batch(self, batch: list[list[Miss]]) -> dict[Miss, Outcome]:
        """In the encoder's thread."""
        if self._queue.closed:
            return {miss: stopping() for misses in batch for miss in misses}
        by_spaces = defaultdict(list)
        for misses in batch:
            by_spaces[frozenset(miss.store for miss in misses)].append(misses)
        return {
            miss: each for some in by_spaces.values() for miss, each in self._encode(some).items()
        }

    def _encode(self, batch: list[list[Miss]]) -> dict[Miss, Outcome]:
        """Encode texts that the same spaces lack. A text that fails takes no other with it."""
        chunk = Chunk([miss.store for miss in batch[0]], [misses[0].text for misses in batch])
        left = {(m.store.spec, index): m for index, misses in enumerate(batch) for m in misses}
        done: dict[Miss, Outcome] = {}
        while left:
            wanted = {spec: [i for own, i in left if own is spec] for spec in chunk.stores}
            chunk.misses = {spec: np.array(indexes, np.intp) for spec, indexes in wanted.items()}
            try:
                for part in chunk.encode(self.model):
                    values = part.vectors.astype(np.float32)
                    rows = map(Vector, values, part.tokens.tolist(), part.truncated.tolist())
                    for index, row in zip(part.indexes.tolist(), rows, strict=True):
                        done[left.pop((part.spec, index))] = row
                done |= {left.pop(at): chunk.refused[at[1]] for at in list(left)}
            except TextError as error:
                done |= {left.pop(at): error for at in list(left) if at[1] == error.index}
            except Exception as error:
                if len(batch) == 1 or isinstance(error, UpstreamError):
                    return done | dict.fromkeys(left.values(), error)
                for miss in left.values():  # No text is named, so find the culprit one by one.
                    done |= self._encode([[miss]])
                break
        return done


def _cost(text: Text) -> int:
    return min(len(text_of(text)) + 1, _MAX_COST)


def stopping() -> Refusal:
    return Refusal(503, "the service is stopping; try again when it is back.")
