"""The lock held by whoever deletes shards, and the notice of rows that are not yet on disk."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from embedcache.errors import StoreError

log = logging.getLogger(__name__)

_WAIT_SECONDS = 600
_WRITER_SECONDS = 15.0
_PENDING = ".pending-"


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
    """A locked file that tells a removal to wait, for rows that were served but not committed."""

    def __init__(self, root: Path) -> None:
        import filelock

        self._path = root / (_PENDING + secrets.token_hex(8))
        self._lock = filelock.FileLock(self._path, thread_local=False, fallback_to_soft=False)
        # Where no file can be made or locked, no commit or no removal can succeed either.
        with suppress(OSError, NotImplementedError):
            self._lock.acquire()

    def close(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


def wait_for_writers(root: Path) -> None:
    """Wait until all that a service has answered so far is on disk, where a removal can find it."""
    import filelock

    for path in list(root.glob(_PENDING + "*")):
        try:
            with filelock.FileLock(path, timeout=_WRITER_SECONDS, fallback_to_soft=False):
                pass
        except (OSError, NotImplementedError):  # A time-out too.
            log.warning(
                "A service on %s has not committed all that it has answered, so it is not sure "
                "that every vector is gone. Run this again when it has, or stop it first.",
                root,
            )
        else:
            with suppress(OSError):
                path.unlink()
