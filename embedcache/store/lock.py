"""The lock held by whoever deletes shards, and the notice of rows that are not yet on disk."""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from embedcache.errors import StoreError

log = logging.getLogger(__name__)

_WAIT_SECONDS = 600
_WRITER_SECONDS = 15.0
# The kinds of notice: for texts that wait for the encoder, and for rows that wait for the disk.
QUEUED, UNSAVED = ".queued-", ".pending-"


@contextmanager
def maintenance(root: Path, wait: bool = True) -> Iterator[None]:
    """Without it, a compaction could bring back texts that a removal has just erased.

    The operating system drops the lock when its holder dies, so none is ever left stale.
    """
    import filelock

    lock = filelock.FileLock(root / ".lock", fallback_to_soft=False)
    try:
        lock.acquire(timeout=_WAIT_SECONDS if wait else 0)
    except filelock.Timeout as error:
        raise StoreError(
            f"another process is compacting or removing in {root}; try again when it ends."
        ) from error
    except (OSError, NotImplementedError) as error:
        raise StoreError(
            f"cannot lock {root} ({getattr(error, 'strerror', None) or error}), so nothing was "
            "changed. Reads still work; to compact or remove, use a writable, local copy."
        ) from error
    try:
        yield
    finally:
        lock.release()


class Pending:
    """A locked file that tells a removal to wait, for rows that are on their way to the disk."""

    def __init__(self, root: Path, kind: str) -> None:
        import filelock

        self._path = root / (kind + secrets.token_hex(8))
        self._lock = filelock.FileLock(self._path, thread_local=False, fallback_to_soft=False)
        # Where no file can be made or locked, no commit or no removal can succeed either.
        with suppress(OSError, NotImplementedError):
            self._lock.acquire()

    def close(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


def wait_for_writers(root: Path, *kinds: str) -> None:
    """Wait for the notices of each kind in turn, so that a removal can find their rows."""
    import filelock

    deadline, sure = time.monotonic() + _WRITER_SECONDS, True
    for kind in kinds:
        for path in list(root.glob(kind + "*")):
            seconds = max(0.0, deadline - time.monotonic())
            try:
                with filelock.FileLock(path, timeout=seconds, fallback_to_soft=False):
                    pass
            except (OSError, NotImplementedError):  # A time-out too.
                sure = False
            else:
                with suppress(OSError):
                    path.unlink()
    if not sure:
        log.warning(
            "A service on %s has not committed all that it was sent, so it is not sure that "
            "every vector is gone. Run this again when it has, or stop it first.",
            root,
        )
