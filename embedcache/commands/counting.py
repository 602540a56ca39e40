"""Counting the texts of files while they are built, so that a long build can tell its time left."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from embedcache.keys import Entry
    from embedcache.tables import Reader


class CountedTexts:
    """Asking for the length starts a second reading in another process, and never waits for it."""

    def __init__(self, reader: Reader, sources: Sequence[str]) -> None:
        self._reader, self._sources = reader, sources
        self._count: Any = None

    def __iter__(self) -> Iterator[Entry]:
        return self._reader.texts(self._sources)

    def __length_hint__(self) -> int:
        """0 while it is not known. A pipe can be read only once, and so is never counted."""
        if self._count is None:
            import multiprocessing

            context: Any = multiprocessing.get_context("spawn")
            self._count = context.RawValue("q", 0)
            if all(map(_can_be_read_again, self._sources)):
                arguments = type(self._reader)(self._reader.options), self._sources, self._count
                context.Process(target=_count, args=arguments, daemon=True).start()
        return int(self._count.value)


def _can_be_read_again(source: str) -> bool:
    return source != "-" and (os.path.isfile(source) or os.path.isdir(source))


def _count(reader: Reader, sources: Sequence[str], count: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    with suppress(Exception):  # The build's own reading reports every fault.
        count.value = sum(1 for _ in reader.texts(sources))
