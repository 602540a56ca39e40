"""A space's folder listing, which is its only manifest."""

from __future__ import annotations

import logging
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from embedcache.errors import StoreError
from embedcache.store import layout
from embedcache.store.shard import Shard

log = logging.getLogger(__name__)

_MAX_LISTINGS = 20
# A folder's time stamp is coarse, so a young one may not yet show a second change.
_SETTLE_NS = 2_500_000_000


@dataclass(frozen=True)
class Unreadable:
    path: Path
    reason: str
    damaged: bool  # False for a newer format or a refused read, which a repair must leave alone.


class Listing:
    """The shards of one folder, kept in step with what other processes do to it."""

    def __init__(self, folder: Path, quiet: bool = False) -> None:
        self.folder = folder
        self.unreadable: dict[str, Unreadable] = {}
        self._name = str(folder)
        self._quiet = quiet
        self._shards: dict[str, Shard] = {}
        self._current: list[Shard] = []
        self._names: set[str] = set()
        self._stamp: int | None = None
        self._lock = threading.Lock()

    def recent(self) -> list[Shard]:
        """Cheap, and good enough for hits: a racing compaction may hide a shard from it."""
        try:
            stamp = os.stat(self._name).st_mtime_ns
        except OSError:
            stamp = 0
        if stamp != self._stamp:
            with self._lock:
                settled = time.time_ns() - stamp > _SETTLE_NS
                self._adopt(self._list())
                self._stamp = stamp if settled else None
        return self._current

    def complete(self) -> list[Shard]:
        """List until two listings agree: one alone can miss both a shard and its successor."""
        with self._lock:
            names = self._list()
            for _ in range(_MAX_LISTINGS):
                whole = self._adopt(names)
                previous, names = names, self._list()
                if whole and previous == names:
                    break
            return self._current

    def _list(self) -> set[str]:
        try:
            names = os.listdir(self._name)
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise StoreError(
                f"cannot list {self.folder}: {error.strerror}; check the path and its permissions."
            ) from error
        return {name for name in names if name.endswith(layout.SUFFIX) and name[0] != "."}

    def _adopt(self, names: set[str]) -> bool:
        """Open what is new and forget what is gone. False if a listed file has vanished."""
        if names == self._names and not self.unreadable:
            return True
        shards, unreadable = {}, {}
        for name in sorted(names):
            try:
                shards[name] = self._shards.get(name) or self._open(name)
            except FileNotFoundError:
                continue
            except (StoreError, OSError) as error:
                damaged = isinstance(error, layout.DamagedShard)
                reason = str(error.strerror if isinstance(error, OSError) else error)
                unreadable[name] = Unreadable(self.folder / name, reason, damaged)
                if name not in self.unreadable and not self._quiet:
                    log.warning("%s is passed over: %s.", self.folder / name, reason)
        self._shards, self.unreadable = shards, unreadable
        self._names = {*shards, *unreadable}
        if list(shards.values()) != self._current:
            self._current = list(shards.values())
        return self._names == names

    def _open(self, name: str) -> Shard:
        shard = Shard(self.folder / name)
        if shard.header.spec.id != self.folder.name:
            raise StoreError(f"it belongs to the space {shard.header.spec.id}; move it there")
        return shard
