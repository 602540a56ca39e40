"""Describing, verifying, compacting and merging caches, and removing from them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from embedcache.admin.choice import checked_spaces, chosen_folders, existing_root
from embedcache.builds.stream import Builder, sampled
from embedcache.errors import StoreError, UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text, as_entries
from embedcache.lookup import Writing
from embedcache.selection import resolve
from embedcache.store import audit, compaction, removal
from embedcache.store.catalog import Space, cache_root, space_folders
from embedcache.store.listing import Listing
from embedcache.store.lock import QUEUED, UNSAVED, maintenance, wait_for_writers
from embedcache.store.rewrite import copy_rows
from embedcache.store.shard import Shard
from embedcache.store.space import SpaceStore


def info(shards: PathLike | None = None) -> dict[str, Any]:
    """Describe each space: its spec and model, and its numbers of vectors, shards and bytes."""
    root = existing_root(shards)
    described = []
    for space in resolve(root, required=False).spaces:
        store = SpaceStore(root, space.spec, space.origin)
        files = store.listing.complete()
        counts = {
            "vectors": len(store.keys()),
            "shards": len(files),
            "bytes": sum(shard.header.size for shard in files),
        }
        described.append({"id": space.id, "model": space.origin.name, **counts, **space.to_json()})
    return {"shards": str(root), "spaces": described}


def verify(
    shards: PathLike | None = None,
    *,
    repair: bool = False,
    covers: Iterable[Text | Entry] | None = None,
    space: Sequence[Space] | None = None,
) -> dict[str, Any]:
    """Check every byte. `ok` is False if damage remains, or a text of `covers` is not cached.

    A repair writes a damaged shard's sound rows to a new shard. A file that it could not read whole
    is kept, with the ending .damaged. Coverage is checked in the given spaces, or else in the one
    that is selected for those texts.
    """
    root, spaces = existing_root(shards), checked_spaces(space)
    folders = chosen_folders(root, spaces)
    with maintenance(root) if repair else nullcontext():
        audits = [audit.audit(folder, repair) for folder in folders]
    problems = [asdict(problem) for *_, found in audits for problem in found]
    report: dict[str, Any] = {
        "ok": all(problem["repaired"] for problem in problems),
        "shards": sum(count for count, *_ in audits),
        "rows": sum(rows for _, rows, _ in audits),
        "problems": problems,
    }
    if covers is not None:
        sample, entries = sampled(covers)
        builder = Builder(root, spaces or [resolve(root).one(sample)], Writing())
        place = builder.first_missing(entries)
        report["ok"] &= place is None
        report |= {"missing": builder.report.missing, "first_missing": place}
    return report


def compact(shards: PathLike | None = None) -> dict[str, int]:
    """Merge each space into as few shards as their size allows. Damaged ones are left alone."""
    root = existing_root(shards)
    before = after = 0
    with maintenance(root):
        for listing in map(Listing, space_folders(root)):
            before += len(listing.complete())
            compaction.compact_all(listing)
            after += len(listing.complete())
    return {"shards_before": before, "shards_after": after}


def merge(sources: PathLike | Sequence[PathLike], shards: PathLike | None = None) -> dict[str, int]:
    """Add other caches' sound rows to this one. Texts that were removed here come back."""
    root = cache_root(shards)
    names = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if "" in names:
        raise UsageError("a source is empty; name the cache's folder.")
    roots = list(map(existing_root, names))
    for source in roots:
        if source.resolve() == root.resolve() or not space_folders(source):
            raise UsageError(
                f"{source} is the destination, or holds no shards; give another cache."
            )
    counts = {"added": 0, "present": 0, "damaged": 0, "unreadable_shards": 0}
    keeps_texts: dict[str, bool] = {}  # As before the merge, so the sources' order has no say.
    for source in roots:
        for space in resolve(source, required=False).spaces:
            target = SpaceStore(root, space.spec, space.origin, mmap=False)
            target.accept(space.origin)
            texts = keeps_texts.setdefault(space.id, target.keeps_texts())
            other = SpaceStore(source, space.spec, space.origin)
            target.copy_identity_of(other)
            other.with_shards(partial(_absorb, target, texts, counts))
            compaction.compact_tiers(target.listing)
        for listing in (Listing(folder, quiet=True) for folder in space_folders(source)):
            listing.complete()
            counts["unreadable_shards"] += len(listing.unreadable)
    return counts


def _absorb(target: SpaceStore, texts: bool, counts: dict[str, int], shards: list[Shard]) -> None:
    for group in compaction.within_cap(shards):
        picks = []
        for shard in group:
            rows = audit.good_rows(shard)
            present = target.covers(shard, rows)
            counts["damaged"] += shard.rows - len(rows)
            counts["present"] += int(present.sum())
            picks.append((shard, rows[~present]))
        if any(len(rows) for _, rows in picks):
            counts["added"] += copy_rows(picks, target.folder, texts).rows


def remove(
    shards: PathLike | None = None,
    *,
    texts: Iterable[Text | Entry] | None = None,
    space: Sequence[Space] | None = None,
) -> dict[str, int]:
    """Erase texts from the given spaces, or from all; without `texts`, erase those spaces whole.

    A plain text takes all its spans with it. Indexes that held a removed vector are erased too.
    """
    root, spaces = existing_root(shards), checked_spaces(space)
    if texts is None and not spaces:
        raise UsageError("say what to remove: texts, or a space.")
    doomed = None if texts is None else [e.text for e in as_entries(texts)]
    if doomed == []:
        raise UsageError("there are no texts to remove; check the data and --column.")
    wait_for_writers(root, QUEUED, UNSAVED)
    with maintenance(root):
        folders = chosen_folders(root, spaces)
        if doomed is None:
            sizes = [len(SpaceStore(root, each.spec, each.origin).keys()) for each in spaces]
            for folder in filter(Path.exists, folders):
                removal.erase_space(folder)
        else:
            if unread := [path for folder in folders for path in removal.set_aside(folder)]:
                raise StoreError(
                    f"nothing was removed, since the texts could survive in {unread[0]}, which a "
                    "repair has kept; delete that file, and run again."
                )
            checked = [(folder, removal.sound_shards(folder)) for folder in folders]
            sizes = [removal.erase_texts(folder, found, doomed) for folder, found in checked]
    return {"removed": sum(sizes), "spaces": int(np.count_nonzero(sizes))}
