"""Filling spaces from a stream of texts: each distinct text once. Only keys stay in memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np

from embedcache.chunk import Chunk
from embedcache.encoders.model import Model
from embedcache.errors import InputError, TextError
from embedcache.keys import Entry, KeySet, Text, as_entries, keys_of
from embedcache.lookup import Writing, chunked, fill
from embedcache.store import layout
from embedcache.store.catalog import Space
from embedcache.store.space import SpaceStore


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


class PlacedChunk(Chunk):
    """A chunk whose errors name a text by its place in the user's files."""

    def __init__(self, stores: Sequence[SpaceStore], entries: list[Entry]) -> None:
        self.entries = entries
        super().__init__(stores, [e.text for e in entries], lambda error: _placed(entries, error))

    def missing_entries(self) -> list[Entry]:
        """What a worker has to encode or publish."""
        return [self.entries[index] for index in self.unfinished().tolist()]


class Builder:
    def __init__(
        self,
        root: Path,
        spaces: Sequence[Space],
        writing: Writing,
        part: tuple[int, int] | None = None,
    ) -> None:
        self._stores = list({space.id: writing.open(root, space) for space in spaces}.values())
        self._keep_texts = writing.keep_texts
        self._part = part
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the texts and the counts, but keep the shards' keys loaded."""
        self._seen = {store.spec.spans: KeySet() for store in self._stores}
        self.report = BuildReport(spaces=[store.spec.id for store in self._stores])

    def chunks(self, texts: Iterable[Entry]) -> Iterator[PlacedChunk]:
        """Count and look up the texts, and yield the chunks that leave something to write."""
        for entries in chunked(texts, attrgetter("text")):
            if self._part is not None:
                entries = divide(entries, self._part[1])[self._part[0] % self._part[1]]
            chunk = PlacedChunk(self._stores, entries)
            distinct, missing = chunk.look_up(self._seen), chunk.missing()
            self.report.texts += len(entries)
            self.report.unique += int(distinct.sum())
            self.report.missing += len(missing)
            distinct[missing] = chunk.truncated[missing] = False  # They count once encoded.
            self.report.cached += int(distinct.sum())
            self.report.truncated += int(chunk.truncated.sum())
            for spec, indexes in chunk.misses.items():
                self.report.bytes_needed += len(indexes) * layout.row_bytes(spec)
                if self._keep_texts:
                    sizes = np.fromiter(map(len, chunk.blobs[spec.spans]), np.int64)
                    self.report.bytes_needed += int(sizes[indexes].sum()) + 8 * len(indexes)
            if len(chunk.unfinished()):
                yield chunk

    def first_missing(self, texts: Iterable[Text | Entry]) -> str | None:
        """Count all the texts, and return the place of the first that is not cached."""
        chunks = self.chunks(as_entries(texts))
        places = [chunk.entries[index].place for chunk in chunks for index in chunk.missing()[:1]]
        return places[0] if places else None

    def encode(
        self, chunks: Iterator[Chunk], model: Model, advance: Callable[[int], None] = lambda _: None
    ) -> None:
        """`advance` is told how many more texts are done."""
        started, truncated, current = time.perf_counter() - model.load_seconds, 0, None
        with closing(fill(chunks, model)) as parts:
            for chunk, part in parts:
                if chunk is not current:  # A text has a vector for each space, but counts once.
                    current, (done, cut) = chunk, np.zeros((2, len(chunk.texts)), bool)
                advance(int((~done[part.indexes]).sum()))
                truncated += int((part.truncated & ~cut[part.indexes]).sum())
                done[part.indexes] = cut[part.indexes[part.truncated]] = True
        self.report.encoded = self.report.missing
        self.report.truncated += truncated
        self.report.encode_seconds = round(time.perf_counter() - model.load_seconds - started, 3)


def sampled(texts: Iterable[Text | Entry]) -> tuple[list[Text], Iterator[Entry]]:
    """A stream's first texts, to select a space by, and the whole stream."""
    entries = as_entries(texts)
    first = next(chunked(entries, attrgetter("text")), [])
    return [entry.text for entry in first], chain(first, entries)


def divide(entries: list[Entry], count: int, again: bool = False) -> list[list[Entry]]:
    """Divide by the plain text's key, so that all spans of a text meet in one part.

    `again` goes by the key's other half, for texts that may be all of one part already.
    """
    try:
        keys = keys_of([entry.text for entry in entries], spans=False)
    except TextError as error:
        raise _placed(entries, error) from None
    numbers = keys.view(">u8")[:, int(again)] % np.uint64(count)
    parts: list[list[Entry]] = [[] for _ in range(count)]
    for entry, part in zip(entries, numbers.tolist(), strict=True):
        parts[part].append(entry)
    return parts


def _placed(entries: list[Entry], error: TextError) -> InputError:
    return InputError(f"{entries[error.index].place}: {error.reason}.")
