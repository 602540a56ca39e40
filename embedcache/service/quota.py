"""Keeping the cache under its size: by storing no more, or by evicting the oldest vectors."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from embedcache.admin.pruning import prune, stored_bytes
from embedcache.errors import StoreError
from embedcache.keys import Text
from embedcache.service.limits import Limits
from embedcache.service.metrics import Metrics
from embedcache.store.catalog import space_folders

log = logging.getLogger(__name__)

_SHARD_OVERHEAD = 16384
# Shares of the limit. Eviction starts before the cache is full, so that a miss seldom waits for it.
_EVICT_FROM, _EVICT_TO = 0.95, 0.8
_RETRY_SECONDS = 30


class DiskQuota:
    """Runs on the event loop. The vectors of `protected` are never evicted."""

    def __init__(
        self, root: Path, limits: Limits, metrics: Metrics, protected: Sequence[Text] = ()
    ) -> None:
        self._root, self._limit, self._metrics = root, limits.cache_bytes, metrics
        self._evicts, self._protected = limits.evict, protected
        self._reserved: Counter[str] = Counter()  # By space; each will write a shard of its own.
        self._stored = 0
        self._eviction: asyncio.Task[None] | None = None
        self._not_before = 0.0
        self._warned = False
        self.measure()

    async def reserve(self, space: str, sizes: list[int]) -> int:
        """Reserve room for as many of the first rows as fit, and return their number."""
        if (limit := self._limit) is None:
            return len(sizes)
        needed = sum(sizes)
        for _ in range(2):  # An eviction that was under way did not reckon with these rows.
            if self._evicts and self._used(space) + needed > _EVICT_FROM * limit:
                self._start_eviction(int(_EVICT_TO * limit) - needed - _SHARD_OVERHEAD)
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
            self._stored = sum(map(stored_bytes, space_folders(self._root)))

    def _used(self, space: str) -> int:
        pending = +self._reserved
        return self._stored + pending.total() + _SHARD_OVERHEAD * len({space, *pending})

    def _start_eviction(self, size: int) -> None:
        if self._eviction is None and time.monotonic() >= self._not_before:
            self._eviction = asyncio.create_task(self._evict(max(0, size)))

    async def _evict(self, size: int) -> None:
        try:
            report = await asyncio.to_thread(prune, self._root, keep=self._protected, max_size=size)
            self._metrics.evicted += report["removed"]
            stuck = report["bytes_after"] > size and not report["removed"]
        except (StoreError, OSError) as error:
            log.error("Nothing was evicted: %s", error)
            stuck = True
        finally:
            self._eviction = None
        self._not_before = time.monotonic() + _RETRY_SECONDS * stuck
        self.measure()
