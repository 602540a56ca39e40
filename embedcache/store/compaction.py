"""Merging small shards. The merged shard is committed before its sources are deleted."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from embedcache.errors import StoreError
from embedcache.store import layout
from embedcache.store.listing import Listing
from embedcache.store.lock import maintenance
from embedcache.store.rewrite import copy_rows
from embedcache.store.shard import Shard
from embedcache.store.writer import sync_folder

log = logging.getLogger(__name__)

MAX_SHARD_BYTES = 1 << 29
_MAX_MERGED_ROWS = 1 << 18  # Bounds the memory of a merge when the vectors are narrow.
_FAN_IN = 8
_STALE_SECONDS = 3600


def compact_tiers(listing: Listing) -> None:
    """Merge every eight shards of like size. It is optional work, so it never waits or fails."""
    if next(_full_tiers(listing.recent()), None) is None:
        return
    try:
        with maintenance(listing.folder.parent, wait=False):
            while any(_merge(tier) for tier in _full_tiers(listing.complete())):
                pass
            sweep(listing.folder)
    except (StoreError, OSError) as error:
        log.debug("compaction skipped: %s", error)


def compact_all(listing: Listing) -> None:
    """Merge into as few shards as the cap allows. The caller holds the lock."""
    _merge(listing.complete())
    sweep(listing.folder)


def sweep(folder: Path, older_than: float = _STALE_SECONDS) -> None:
    """Delete the temporary files that killed writers left."""
    for path in folder.glob("*" + layout.TEMPORARY):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - path.stat().st_mtime > older_than:
                path.unlink()


def delete(shards: list[Shard]) -> None:
    for shard in shards:
        shard.close()
        shard.path.unlink(missing_ok=True)
    sync_folder(shards[0].path.parent)


def within_cap(shards: Iterable[Shard]) -> Iterator[list[Shard]]:
    """Group shards, smallest first, so that no group outgrows one shard."""
    group: list[Shard] = []
    load = 0.0
    for shard in sorted(shards, key=_load):
        if group and load + _load(shard) > 1:
            yield group
            group, load = [], 0.0
        group.append(shard)
        load += _load(shard)
    if group:
        yield group


def _load(shard: Shard) -> float:
    return max(shard.header.size / MAX_SHARD_BYTES, shard.rows / _MAX_MERGED_ROWS)


def _full_tiers(shards: list[Shard]) -> Iterator[list[Shard]]:
    tiers = defaultdict(list)
    for shard in shards:
        if _load(shard) <= 0.5:
            tiers[(max(1, shard.rows).bit_length() - 1) // 3].append(shard)
    return (tier for _, tier in sorted(tiers.items()) if len(tier) >= _FAN_IN)


def _merge(shards: list[Shard]) -> bool:
    merged = False
    for group in within_cap(shards):
        # A damaged shard is never deleted unasked: that is what a repair is for.
        intact = [shard for shard in group if len(group) > 1 and shard.is_intact()]
        if len(intact) > 1:
            copy_rows([(shard, np.arange(shard.rows)) for shard in intact], intact[0].path.parent)
            delete(intact)
            merged = True
    return merged
