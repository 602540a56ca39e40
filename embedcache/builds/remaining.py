"""How many texts a build has to encode, for its progress."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from operator import length_hint

from embedcache.builds.stream import Builder, BuildReport, PlacedChunk
from embedcache.errors import InputError
from embedcache.keys import as_entries

_QUICK_SECONDS = 10.0


class Workload:
    """Exact for texts in memory. For a stream it is an estimate, until the stream has ended."""

    def __init__(self, source: object, report: BuildReport, parts: int) -> None:
        self._source, self._report, self._parts = source, report, parts
        self._exact: int | None = None
        self._miss_rate = 1.0
        self._started = time.monotonic()

    def count(self, new_builder: Callable[[], Builder]) -> None:
        """Look the texts up in advance, if they can be read twice. Nothing may be written yet."""
        if isinstance(self._source, Collection):
            builder = new_builder()
            with suppress(InputError):  # The build reports it, having encoded the texts before it.
                sum(1 for _ in builder.chunks(as_entries(self._source)))
                self._exact = builder.report.missing

    def watch(self, chunks: Iterator[PlacedChunk]) -> Iterator[PlacedChunk]:
        for chunk in chunks:
            # The latest rate, since a build that resumes has its hits at the start.
            self._miss_rate = len(chunk.missing()) / len(chunk.texts)
            yield chunk
        self._exact = self._report.missing

    def total(self) -> int | None:
        if self._exact is not None:
            return self._exact
        if time.monotonic() - self._started < _QUICK_SECONDS:
            return None  # Asking for the length may cost a second reading.
        length = length_hint(self._source) // self._parts
        unread = max(0, length - self._report.texts)
        return self._report.missing + round(unread * self._miss_rate) if length else None
