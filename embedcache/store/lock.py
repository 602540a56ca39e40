"""The one lock, held by whoever deletes shards. Readers and writers never take it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from embedcache.errors import StoreError

_WAIT_SECONDS = 600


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
