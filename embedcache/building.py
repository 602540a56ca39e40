"""Filling spaces from a stream of texts: each distinct text once. Only keys stay in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import TypeVar

import numpy as np

from embedcache.encoders.base import Encoded, finite
from embedcache.errors import InputError, TextError
from embedcache.keys import (
    Entry,
    KeySet,
    Text,
    as_entries,
    hash_blobs,
    serialise,
    text_of,
)
from embedcache.resolve import Model
from embedcache.spec import Spec
from embedcache.store import layout
from embedcache.store.buffer import WriteBuffer
from embedcache.store.catalog import Space
from embedcache.store.space import Rows, SpaceStore

T = TypeVar("T")

COMMIT_SECONDS = 15.0
_CHUNK_TEXTS = 8192  # Texts are sorted by length within a chunk.
_CHUNK_CHARS = 4_000_000


@dataclass
class BuildReport:
    """`unique` counts distinct texts, each of which is either `cached` in all spaces or not."""

    texts: int = 0
    unique: int = 0
    cached: int = 0
    encoded: int = 0
    missing: int = 0  # Not cached at the start; a dry run leaves these unencoded.
    truncated: int = 0
    bytes_needed: int = 0
    seconds: float = 0.0
    encode_seconds: float = 0.0  # Without the loading of the model; 0 where workers encode.
    spaces: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Writing:
    """How rows are stored, which has no bearing on the vectors."""

    keep_texts: bool = True
    compact: bool = True

    def open(self, root: Path, space: Space, mmap: bool = False) -> SpaceStore:
        return SpaceStore(
            root,
            space.spec,
            space.origin,
            mmap=mmap,
            keep_texts=self.keep_texts,
            compact=self.compact,
        )


@dataclass(frozen=True)
class Job:
    """A chunk of the input, and which of its texts each space lacks."""

    entries: list[Entry]
    keyed: dict[bool, tuple[list[bytes], np.ndarray]]  # by whether spans count
    wanted: dict[Spec, list[int]]
    missing: np.ndarray
    truncated: np.ndarray  # Among the missing texts; filled in as they are encoded.

    def misses(self) -> list[Entry]:
        return list(compress(self.entries, self.missing))

    def rows(self, part: Encoded) -> Rows:
        blobs, keys = self.keyed[part.spec.spans]
        texts = [blobs[index] for index in part.indexes.tolist()]
        return Rows(keys[part.indexes], part.vectors, part.tokens, part.truncated, texts)


class Builder:
    def __init__(
        self,
        root: Path,
        spaces: Sequence[Space],
        writing: Writing,
        part: tuple[int, int] | None = None,
    ) -> None:
        self._stores = {space.spec: writing.open(root, space) for space in spaces}
        self._keep_texts = writing.keep_texts
        self._part = part
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the texts and the counts, but keep the shards' keys loaded."""
        self._seen = {spec.spans: KeySet() for spec in self._stores}
        self.report = BuildReport(spaces=[spec.id for spec in self._stores])

    def jobs(self, texts: Iterable[Text | Entry]) -> Iterator[Job]:
        """Count and look up the texts, and yield the chunks that hold misses."""
        for entries in _chunks(texts):
            with _naming(entries):
                own = self._own_share(entries)
            with _naming(own):
                job = self._look_up(own)
            if job.wanted:
                yield job

    def encode(self, jobs: Iterator[Job], model: Model, progress: bool = False) -> None:
        """Encode the misses. Whatever ends this, the vectors made so far are committed."""
        from tqdm import tqdm

        encoder = model.load()
        encoder.prepare(list(self._stores))
        for store in self._stores.values():
            store.accept(encoder.origin)

        def start(job: Job) -> tuple[Job, Iterator[Encoded]]:
            with _naming(job.entries):
                return job, encoder.encode([entry.text for entry in job.entries], job.wanted)

        cut, started = 0, time.perf_counter()
        with ExitStack() as stack:
            buffers = {
                spec: stack.enter_context(closing(WriteBuffer(store, COMMIT_SECONDS)))
                for spec, store in self._stores.items()
            }
            bar = stack.enter_context(tqdm(unit="text", disable=None if progress else True))
            for job, parts in _ahead(map(start, jobs)):
                bar.total = self.report.missing
                done = np.zeros(len(job.entries), bool)
                with _naming(job.entries):
                    for part in finite(parts):
                        buffers[part.spec].add(job.rows(part))
                        job.truncated[part.indexes[part.truncated]] = True
                        bar.update(int((~done[part.indexes]).sum()))
                        done[part.indexes] = True
                cut += int(job.truncated.sum())
        self.report.encoded = self.report.missing
        self.report.truncated += cut
        self.report.encode_seconds = round(time.perf_counter() - started, 3)

    def _own_share(self, entries: list[Entry]) -> list[Entry]:
        if self._part is None:
            return entries
        return divide(entries, self._part[1])[self._part[0] % self._part[1]]

    def _look_up(self, entries: list[Entry]) -> Job:
        texts = [entry.text for entry in entries]
        keyed, fresh = {}, {}
        for spans, seen in self._seen.items():
            blobs = serialise(texts, spans)
            keyed[spans] = blobs, hash_blobs(blobs)
            fresh[spans] = seen.add(keyed[spans][1])
        missing, truncated = np.zeros((2, len(entries)), bool)
        wanted = {}
        for spec, store in self._stores.items():
            blobs, keys = keyed[spec.spans]
            asked = np.flatnonzero(fresh[spec.spans])
            found = store.read(keys[asked], vectors=False)
            truncated[asked[found.records["truncated"] != 0]] = True
            if lacking := asked[~found.hit].tolist():
                wanted[spec] = lacking
                missing[lacking] = True
                self.report.bytes_needed += len(lacking) * layout.row_bytes(spec)
                if self._keep_texts:
                    self.report.bytes_needed += sum(len(blobs[index]) + 8 for index in lacking)
        distinct = fresh[max(fresh)]
        self.report.texts += len(entries)
        self.report.unique += int(distinct.sum())
        self.report.cached += int((distinct & ~missing).sum())
        self.report.missing += int(missing.sum())
        self.report.truncated += int((truncated & ~missing).sum())
        return Job(entries, keyed, wanted, missing, truncated & missing)


def divide(entries: list[Entry], count: int, again: bool = False) -> list[list[Entry]]:
    """Divide by the plain text's key, so that all spans of a text meet in one part.

    `again` goes by the key's other half, for texts that may be all of one part already.
    """
    keys = hash_blobs(serialise([entry.text for entry in entries], spans=False))
    numbers = keys.view(">u8")[:, int(again)] % np.uint64(count)
    parts: list[list[Entry]] = [[] for _ in range(count)]
    for entry, part in zip(entries, numbers.tolist(), strict=True):
        parts[part].append(entry)
    return parts


def _chunks(texts: Iterable[Text | Entry]) -> Iterator[list[Entry]]:
    chunk: list[Entry] = []
    size = 0
    for entry in as_entries(texts):
        chunk.append(entry)
        plain = text_of(entry.text)
        size += len(plain) if isinstance(plain, str) else 0
        if len(chunk) == _CHUNK_TEXTS or size >= _CHUNK_CHARS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@contextmanager
def _naming(entries: Sequence[Entry]) -> Iterator[None]:
    try:
        yield
    except TextError as error:
        raise InputError(f"{entries[error.index].place}: {error.reason}.") from error


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item in a thread, so that reading and tokenising overlap with the model."""

    def coming() -> Future[T | None]:
        future: Future[T | None] = Future()

        def make() -> None:
            try:
                future.set_result(next(items, None))
            except Exception as error:
                future.set_exception(error)

        # A daemon that is never joined, or Ctrl-C would wait for a slow or stalled input.
        threading.Thread(target=make, name="embedcache-reader", daemon=True).start()
        return future

    waiting = coming()
    while (item := waiting.result()) is not None:
        waiting = coming()
        yield item
