"""Keeping the cache under its size: by storing no more, or by evicting callers' oldest vectors."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from embedcache.admin.pruning import evict, stored_bytes
from embedcache.errors import EmbedcacheError, UsageError
from embedcache.service.limits import Limits
from embedcache.service.metrics import Metrics
from embedcache.store import layout
from embedcache.store.catalog import Space, space_folders
from embedcache.store.space import SpaceStore

log = logging.getLogger(__name__)

_SHARD_OVERHEAD = 16384
# Shares of the callers' room. Eviction starts early, so that a miss seldom waits for it.
_EVICT_FROM, _EVICT_TO = 0.95, 0.8
_RETRY_SECONDS = 30


class DiskQuota:
    """Runs on the event loop. The whole folder counts.

    Only callers' vectors in the served spaces are evicted: never one that the operator added.
    """

    def __init__(self, root: Path, limits: Limits, metrics: Metrics) -> None:
        self._root, self._limit, self._metrics = root, limits.cache_bytes, metrics
        self._evicts = limits.evict
        self._served: Sequence[SpaceStore] = ()
        self._reserved: Counter[str] = Counter()  # By space; each will write a shard of its own.
        # Bytes: of all spaces, of those that are not served, and of all that is never evicted.
        self._stored = self._unserved = self._fixed = 0
        self._eviction: asyncio.Task[None] | None = None
        self._not_before = 0.0
        self._warned = False

    def start(self, served: Sequence[SpaceStore]) -> None:
        """Refuse a size that leaves an evicting service no room."""
        self._served = served
        self.measure()
        if not self._evicts or self._limit is None:
            return
        row_bytes = max((layout.row_bytes(store.spec) for store in served), default=0)
        least = self._fixed + int((row_bytes + _SHARD_OVERHEAD) / _EVICT_TO)
        if self._limit < least:
            raise UsageError(
                f"--max-size leaves no room in {self._root}, since --evict erases only callers' "
                f"vectors in the served spaces, and all else takes {self._fixed:,} bytes; give it "
                f"more than {least:,} bytes, or make room with `embedcache prune`."
            )
        if not served:
            raise UsageError("--evict needs a model that encodes; add --model or --upstream.")
        log.info("At --max-size, callers' oldest vectors are erased from: %s", _names(served))

    async def reserve(self, space: str, sizes: list[int]) -> int:
        """Reserve room for as many of the first rows as fit, and return their number."""
        if (limit := self._limit) is None:
            return len(sizes)
        needed = sum(sizes)
        for _ in range(2):  # An eviction that was under way did not reckon with these rows.
            share = limit - self._fixed
            if self._evicts and self._used(space) - self._fixed + needed > _EVICT_FROM * share:
                self._start_eviction(limit, needed)
            if self._eviction and self._used(space) + needed > limit:
                await asyncio.shield(self._eviction)
        if self._used(space) + needed > limit:
            self.measure()  # Another process may have made room.
        room = limit - self._used(space)
        count = sum(total <= room for total in accumulate(sizes))
        if count < len(sizes) and not self._warned:
            self._warned = True
            remedy = "raise it" if self._evicts else "raise it, or pass --evict"
            log.warning(
                "The cache has reached --max-size, so new vectors are not kept; %s.", remedy
            )
        self._reserved[space] += sum(sizes[:count])
        return count

    def release(self, space: str, size: int) -> None:
        """Reserved bytes have reached the disk, or never will."""
        self._reserved[space] -= size
        self.measure()

    def measure(self) -> None:
        if self._limit is not None:
            sizes = {folder.name: stored_bytes(folder) for folder in space_folders(self._root)}
            self._stored = sum(sizes.values())
            self._unserved = self._stored - sum(sizes.get(s.spec.id, 0) for s in self._served)
            if self._evicts:
                self._fixed = self._stored - sum(store.callers_bytes() for store in self._served)

    def _used(self, space: str) -> int:
        pending = +self._reserved
        return self._stored + pending.total() + _SHARD_OVERHEAD * len({space, *pending})

    def _start_eviction(self, limit: int, needed: int) -> None:
        if self._eviction is None and time.monotonic() >= self._not_before:
            self.measure()
            most = int(_EVICT_TO * (limit - self._fixed)) - _SHARD_OVERHEAD
            # Where the operator's vectors have taken all the room, erasing would gain nothing.
            if most > 0:
                size = max(most - needed, most // 4)  # Nor may one huge batch empty the cache.
                served_fixed = self._fixed - self._unserved
                self._eviction = asyncio.create_task(self._evict(size + served_fixed))

    async def _evict(self, size: int) -> None:
        """Shrink the served spaces to `size` bytes."""
        spaces = [Space(store.spec, store.origin) for store in self._served]
        try:
            removed = await asyncio.to_thread(evict, self._root, spaces, size)
            self._metrics.evicted += removed
            if removed:
                names = _names(self._served)
                log.info("Evicted the %s oldest vectors of callers from: %s", f"{removed:,}", names)
            self.measure()
            stuck = not removed and self._stored - self._unserved > size
        except (EmbedcacheError, OSError) as error:
            log.error("Nothing was evicted: %s", error)
            stuck = True
        finally:
            self._eviction = None
        self._not_before = time.monotonic() + _RETRY_SECONDS * stuck


def _names(stores: Sequence[SpaceStore]) -> str:
    return ", ".join(f"{store.spec.id} ({store.origin.name})" for store in stores)
