"""A build on several devices: one process for each, with one part of the work."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedcache.builds.stream import Builder, divide
from embedcache.encoders.model import Model
from embedcache.errors import ModelError
from embedcache.keys import Entry
from embedcache.lookup import Writing
from embedcache.store.catalog import Space

_inbox: Any = None  # In a worker: the queue that it is fed through.


@dataclass(frozen=True)
class Task:
    """All that a worker needs, so that every worker fills the same spaces."""

    root: Path
    spaces: list[Space]
    keep_texts: bool
    model: str
    revision: str | None


class Worker:
    """Keeps the model and the shards' keys loaded from one share of a task to the next."""

    def __init__(self, task: Task, device: str) -> None:
        self._model = Model(task.model, task.revision, device, task.spaces[0].origin)
        self._builder = Builder(task.root, task.spaces, Writing(task.keep_texts, compact=False))

    def encode(self, entries: Iterable[Entry]) -> int:
        """Encode what is still missing, and return how many of the texts are truncated."""
        builder = self._builder
        builder.start_afresh()
        builder.encode(builder.chunks(entries), self._model)
        return builder.report.truncated


def run(task: Task, misses: Iterator[list[Entry]], devices: list[str], progress: bool) -> int:
    from tqdm import tqdm

    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    threads = max(1, (os.cpu_count() or 1) // len(devices))
    try:
        with ExitStack() as stack:
            workers: list[tuple[Any, Future[int]]] = []
            for device in devices:
                inbox = context.Queue(maxsize=2)
                inbox.cancel_join_thread()
                pool = stack.enter_context(
                    ProcessPoolExecutor(1, context, _start, (inbox, threads))
                )
                workers.append((inbox, pool.submit(_work, task, device)))
            for worker in workers:  # Last in, so that all are told to end before any is awaited.
                stack.callback(_send, *worker, None)
            bar = stack.enter_context(tqdm(unit="text", disable=None if progress else True))
            for entries in misses:
                shares = divide(entries, len(workers), again=True)
                for (inbox, result), share in zip(workers, shares, strict=True):
                    _send(inbox, result, share)
                    if result.done():
                        result.result()
                bar.update(len(entries))
        return sum(result.result() for _, result in workers)
    except BrokenProcessPool as error:
        raise ModelError("a worker died; run again to go on where it stopped.") from error


def _send(inbox: Any, result: Future[int], share: list[Entry] | None) -> None:
    while not result.done():
        with suppress(queue.Full):
            inbox.put(share, timeout=0.5)
            return


def _start(inbox: Any, threads: int) -> None:
    global _inbox
    _inbox = inbox
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Commit, as on Ctrl-C.


def _work(task: Task, device: str) -> int:
    try:
        return Worker(task, device).encode(_received())
    finally:
        if not _parent_lives():
            os._exit(1)  # Nobody is left to shut the pool down.


def _received() -> Iterator[Entry]:
    while _parent_lives():
        with suppress(queue.Empty):
            if (share := _inbox.get(timeout=1)) is None:
                return
            yield from share


def _parent_lives() -> bool:
    parent = multiprocessing.parent_process()
    return parent is not None and parent.is_alive()
