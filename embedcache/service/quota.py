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
from embedcache.errors import EmbedcacheError, UsageError
from embedcache.keys import Text, text_of
from embedcache.service.limits import Limits
from embedcache.service.metrics import Metrics
from embedcache.store import layout
from embedcache.store.catalog import Space, space_folders

log = logging.getLogger(__name__)

_SHARD_OVERHEAD = 16384
# Shares of the served spaces' room. Eviction starts early, so that a miss seldom waits for it.
_EVICT_FROM, _EVICT_TO = 0.95, 0.8
_RETRY_SECONDS = 30


class DiskQuota:
    """Runs on the event loop. The whole folder counts, but only served spaces are evicted from."""

    def __init__(self, root: Path, limits: Limits, metrics: Metrics) -> None:
        self._root, self._limit, self._metrics = root, limits.cache_bytes, metrics
        self._evicts = limits.evict
        self._served: Sequence[Space] = ()
        self._protected: Sequence[Text] = ()
        self._reserved: Counter[str] = Counter()  # By space; each will write a shard of its own.
        self._stored = self._unserved = 0  # Bytes: of all spaces, and of those not served.
        self._eviction: asyncio.Task[None] | None = None
        self._not_before = 0.0
        self._warned = False

    def start(self, served: Sequence[Space], protected: Sequence[Text]) -> None:
        """The vectors of `protected` are never evicted. Refuse a size that leaves no room."""
        self._served, self._protected = served, protected
        self.measure()
        if not self._evicts or self._limit is None:
            return
        if not served:
            raise UsageError("--evict erases only from served spaces; add --model or --space.")
        row_bytes = max(layout.row_bytes(space.spec) for space in served)
        corpus = sum(row_bytes + len(text_of(text).encode()) for text in set(protected))
        least = self._unserved + int((corpus + row_bytes + _SHARD_OVERHEAD) / _EVICT_TO)
        if self._limit < least:
            raise UsageError(
                f"--max-size leaves no room in {self._root}, since --evict erases neither the "
                f"spaces that are not served ({self._unserved:,} bytes) nor the corpus; give it "
                f"more than {least:,} bytes, or serve from another folder with --shards."
            )
        log.info("At --max-size, the oldest vectors are erased from: %s", _names(served))

    async def reserve(self, space: str, sizes: list[int]) -> int:
        """Reserve room for as many of the first rows as fit, and return their number."""
        if (limit := self._limit) is None:
            return len(sizes)
        needed = sum(sizes)
        for _ in range(2):  # An eviction that was under way did not reckon with these rows.
            share = limit - self._unserved
            if self._evicts and self._used(space) - self._unserved + needed > _EVICT_FROM * share:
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
            self._unserved = self._stored - sum(sizes.get(space.id, 0) for space in self._served)

    def _used(self, space: str) -> int:
        pending = +self._reserved
        return self._stored + pending.total() + _SHARD_OVERHEAD * len({space, *pending})

    def _start_eviction(self, limit: int, needed: int) -> None:
        if self._eviction is None and time.monotonic() >= self._not_before:
            self.measure()
            most = int(_EVICT_TO * (limit - self._unserved)) - _SHARD_OVERHEAD
            # Where other spaces have taken all the room, erasing would gain nothing.
            if most > 0:
                size = max(most - needed, most // 4)  # Nor may one huge batch empty the cache.
                self._eviction = asyncio.create_task(self._evict(size))

    async def _evict(self, size: int) -> None:
        try:
            report = await asyncio.to_thread(
                prune, self._root, keep=self._protected or None, max_size=size, space=self._served
            )
            self._metrics.evicted += report["removed"]
            if report["removed"]:
                count = f"{report['removed']:,}"
                log.info("Evicted the %s oldest vectors of: %s", count, _names(self._served))
            stuck = report["bytes_after"] > size and not report["removed"]
        except (EmbedcacheError, OSError) as error:
            log.error("Nothing was evicted: %s", error)
            stuck = True
        finally:
            self._eviction = None
        self._not_before = time.monotonic() + _RETRY_SECONDS * stuck
        self.measure()


def _names(spaces: Sequence[Space]) -> str:
    return ", ".join(f"{space.id} ({space.origin.name})" for space in spaces)
