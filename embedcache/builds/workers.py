"""A build on several devices: one process for each, with one part of the work."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from embedcache.builds.stream import Builder, divide
from embedcache.encoders.devices import cards, pick_device, usable
from embedcache.encoders.model import Inspection, Model
from embedcache.errors import ModelError
from embedcache.keys import Entry
from embedcache.lookup import Writing
from embedcache.spec import Origin
from embedcache.store.catalog import Space

T = TypeVar("T")

# In a worker: the queue that it is fed through, and its count of encoded texts.
_inbox: Any = None
_done: Any = None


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

    def encode(
        self, entries: Iterable[Entry], advance: Callable[[int], None] = lambda _: None
    ) -> int:
        """Encode what is still missing, and return how many of the texts are truncated."""
        builder = self._builder
        builder.start_afresh()
        builder.encode(builder.chunks(entries), self._model, advance)
        return builder.report.truncated


def listed(device: str) -> list[str]:
    """The devices named with commas, or for `auto` the several cards. This opens none of them."""
    if device == "auto" and len(found := cards()) > 1:
        return found
    return [name.strip() for name in device.split(",")]


def working(device: str) -> list[str]:
    """The devices of a build. `auto` passes over the cards that torch cannot use."""
    devices = listed(device)
    if len(devices) == 1:
        return devices
    found = _in_new_process(usable if device == "auto" else _checked, devices)
    return found or ["cpu"]


def inspect(name: str, revision: str | None, device: str, origin: Origin | None) -> Inspection:
    return Model(name, revision, device, origin).inspect()


def inspect_apart(model: Model, device: str) -> Inspection | None:
    """With several devices, the parent must hold neither the model nor a card."""
    if len(listed(device)) == 1:
        return None
    return _in_new_process(inspect, model.name, model.revision, model.device, model.origin)


def _checked(devices: list[str]) -> list[str]:
    return list(map(pick_device, devices))


def _in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise ModelError("a worker died as it started; check --device and memory.") from error


def run(
    task: Task, misses: Iterator[list[Entry]], devices: list[str], advance: Callable[[int], None]
) -> int:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    threads = max(1, (os.cpu_count() or 1) // len(devices))
    # A count for each worker, since one that is killed would leave a shared lock held.
    counts, reported = [context.RawValue("q", 0) for _ in devices], 0
    workers: list[tuple[Any, Future[int]]] = []

    def report() -> None:
        nonlocal reported
        before, reported = reported, sum(count.value for count in counts)
        advance(reported - before)

    def finish() -> None:
        while wait([result for _, result in workers], timeout=0.5).not_done:
            report()
        report()

    try:
        with ExitStack() as stack:
            for device, done in zip(devices, counts, strict=True):
                inbox = context.Queue(maxsize=2)
                inbox.cancel_join_thread()
                pool = stack.enter_context(
                    ProcessPoolExecutor(1, context, _start, (inbox, done, threads))
                )
                workers.append((inbox, pool.submit(_work, task, device)))
            stack.callback(finish)
            for worker in workers:  # Last in, so that all are told to end before any is awaited.
                stack.callback(_send, *worker, None, report)
            for entries in misses:
                shares = divide(entries, len(workers), again=True)
                for (inbox, result), share in zip(workers, shares, strict=True):
                    _send(inbox, result, share, report)
                    if result.done():
                        result.result()
        return sum(result.result() for _, result in workers)
    except BrokenProcessPool as error:
        raise ModelError("a worker died; run again to go on where it stopped.") from error


def _send(
    inbox: Any, result: Future[int], share: list[Entry] | None, report: Callable[[], None]
) -> None:
    while not result.done():
        report()
        with suppress(queue.Full):
            inbox.put(share, timeout=0.5)
            return


def _start(inbox: Any, done: Any, threads: int) -> None:
    global _inbox, _done
    _inbox, _done = inbox, done
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Commit, as on Ctrl-C.


def _work(task: Task, device: str) -> int:
    try:
        return Worker(task, device).encode(_received(), _count)
    finally:
        if not _parent_lives():
            os._exit(1)  # Nobody is left to shut the pool down.


def _count(texts: int) -> None:
    _done.value += texts


def _received() -> Iterator[Entry]:
    while _parent_lives():
        with suppress(queue.Empty):
            if (share := _inbox.get(timeout=1)) is None:
                return
            yield from share


def _parent_lives() -> bool:
    parent = multiprocessing.parent_process()
    return parent is not None and parent.is_alive()
