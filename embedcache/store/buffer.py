"""Writing behind the encoder's back, so that the disk never holds the model up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from embedcache.store.space import Rows, SpaceStore

_COMMIT_BYTES = 1 << 24
_COMMIT_ROWS = 1 << 15
_COMMIT_TEXT_BYTES = 1 << 22


class WriteBuffer:
    """Commits added rows within `delay` seconds, and sooner when many are waiting.

    A failed commit is raised by the next `add` or `close`.
    """

    def __init__(
        self, store: SpaceStore, delay: float, committed: Callable[[Rows], object] = lambda _: None
    ) -> None:
        self._committed = committed
        self._store = store
        self._delay = delay
        self._most_rows = max(1, min(_COMMIT_ROWS, _COMMIT_BYTES // (4 * store.spec.dim)))
        self._parts: list[Rows] = []
        self._load = 0.0  # The share of a full commit that is waiting.
        self._due = 0.0
        self._closing = False
        self._error: Exception | None = None
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="embedcache-writer", daemon=True)
        self._thread.start()

    def add(self, rows: Rows) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._load < 1 or self._error)
            if self._error:
                raise self._error
            if not self._parts:
                self._due = time.monotonic() + self._delay
            self._parts.append(rows)
            text_bytes = sum(map(len, rows.texts))
            self._load += max(len(rows.keys) / self._most_rows, text_bytes / _COMMIT_TEXT_BYTES)
            self._changed.notify_all()

    def close(self) -> None:
        """Commit what is left."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        while parts := self._take():
            try:
                rows = Rows.join(parts)
                self._store.write(rows)
                self._committed(rows)
            except Exception as error:
                with self._changed:
                    self._error = error
                    self._changed.notify_all()
                return

    def _take(self) -> list[Rows]:
        with self._changed:
            self._changed.wait_for(lambda: self._parts or self._closing)
            self._changed.wait_for(
                lambda: self._load >= 1 or self._closing, self._due - time.monotonic()
            )
            parts, self._parts, self._load = self._parts, [], 0.0
            self._changed.notify_all()
            return parts
