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
from embedcache.store import handles, layout
from embedcache.store.listing import Listing
from embedcache.store.lock import maintenance
from embedcache.store.rewrite import Picks, copy_rows
from embedcache.store.shard import Shard
from embedcache.store.writer import sync_folder

log = logging.getLogger(__name__)

MAX_SHARD_BYTES = 1 << 29
_MAX_MERGED_ROWS = 1 << 18  # Bounds the memory of a merge when the vectors are narrow.
_FAN_IN = 8
_STALE_SECONDS = 3600
_MERGED = ".merged"  # An empty file, beside a shard that was merged but could not be deleted.


def compact_tiers(listing: Listing) -> None:
    """Merge every eight shards of like size. It is optional work, so it never waits or fails."""
    if next(_full_tiers(listing.recent()), None) is None:
        return
    try:
        with maintenance(listing.folder.parent, wait=False):
            while any(_merge(tier) for tier in _full_tiers(_unmerged(listing))):
                pass
            sweep(listing.folder)
    except (StoreError, OSError) as error:
        log.debug("compaction skipped: %s", error)


def compact_all(listing: Listing) -> None:
    """Merge into as few shards as the cap allows. The caller holds the lock."""
    _merge(_unmerged(listing))
    sweep(listing.folder)


def sweep(folder: Path, older_than: float = _STALE_SECONDS) -> None:
    """Delete the temporary files that killed writers left."""
    for path in folder.glob("*" + layout.TEMPORARY):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - path.stat().st_mtime > older_than:
                path.unlink()


def replace(picks: Picks) -> None:
    """Replace shards by one that holds only the picked rows."""
    if stuck := _replace(picks):
        raise StoreError(
            f"cannot delete {stuck[0]}; stop the programs that have it open, or check its "
            "permissions, and run again."
        )


def _replace(picks: Picks) -> list[Path]:
    """Return the sources that could not be deleted, as on Windows while they are open."""
    folder = picks[0][0].path.parent
    copy = copy_rows(picks, folder)
    stuck = [shard.path for shard, _ in picks if not _delete(shard.path)]
    if len(stuck) < len(picks) or not _delete(copy.path):
        for path in stuck:  # Marked, or every later compaction would copy them again.
            path.with_suffix(_MERGED).touch()
    sync_folder(folder)
    return stuck


def _delete(path: Path) -> bool:
    handles.release_all(str(path))
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return False
    return True


def _unmerged(listing: Listing) -> list[Shard]:
    """Try again to delete the shards that were merged, and return the others."""
    for mark in listing.folder.glob("*" + _MERGED):
        if _delete(mark.with_suffix(layout.SUFFIX)):
            mark.unlink()
    return [shard for shard in listing.complete() if not shard.path.with_suffix(_MERGED).exists()]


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
            stuck = _replace([(shard, np.arange(shard.rows)) for shard in intact])
            merged |= len(stuck) < len(intact)
    return merged
