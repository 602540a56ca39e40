"""Writing behind the encoder's back, so that the disk never holds the model up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from embedcache.store.lock import UNSAVED, Pending
from embedcache.store.space import Rows, SpaceStore

_COMMIT_BYTES = 1 << 24
_COMMIT_ROWS = 1 << 15
_COMMIT_TEXT_BYTES = 1 << 22


class WriteBuffer:
    """Commits added rows within `delay` seconds, and sooner when many are waiting.

    A failed commit is raised by the next `add` or `close`. A writer that hands out vectors before
    they are committed gives `settled`, which is called with the rows once they are on disk or
    lost; a removal then waits for them.
    """

    def __init__(
        self, store: SpaceStore, delay: float, settled: Callable[[Rows], object] | None = None
    ) -> None:
        self._settled = settled
        self._pending: Pending | None = None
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
                root = self._store.folder.parent
                self._pending = Pending(root, UNSAVED) if self._settled else None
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
        while (taken := self._take())[0]:
            rows, pending = Rows.join(taken[0]), taken[1]
            try:
                if not self._error:
                    self._store.write(rows)
            except Exception as error:
                with self._changed:
                    self._error, self._closing = error, True
                    self._changed.notify_all()
            if self._settled and pending:
                self._settled(rows)
                pending.close()

    def _take(self) -> tuple[list[Rows], Pending | None]:
        with self._changed:
            self._changed.wait_for(lambda: self._parts or self._closing)
            self._changed.wait_for(
                lambda: self._load >= 1 or self._closing, self._due - time.monotonic()
            )
            parts, self._parts, self._load = self._parts, [], 0.0
            self._changed.notify_all()
            return parts, self._pending
