"""`prune`: erasing the vectors that are outside some data sets, too old, or past a size."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import numpy as np

from embedcache.admin.choice import checked_spaces, chosen_folders, existing_root
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text, as_entries, comparable
from embedcache.store import compaction, layout, removal
from embedcache.store.catalog import Space
from embedcache.store.lock import UNSAVED, maintenance, wait_for_writers
from embedcache.store.shard import Shard

log = logging.getLogger(__name__)

_PADDING_BYTES = 5 * 64  # The most that aligning a shard's data sets can add.


def prune(
    shards: PathLike | None = None,
    *,
    keep: Iterable[Text | Entry] | None = None,
    older_than: timedelta | None = None,
    max_size: int | None = None,
    space: Sequence[Space] | None = None,
    dry_run: bool = False,
) -> dict[str, int]:
    """Erase vectors from the given spaces, or from all, as `remove` does.

    Those written more than `older_than` ago go, and then the oldest, until the shards fit
    `max_size` bytes. The texts of `keep` always stay; given alone, they are all that stays.
    If none of them is cached, the call is refused. A dry run's `bytes_after` is an upper bound.
    """
    root, spaces = existing_root(shards), checked_spaces(space)
    if keep is None and older_than is None and max_size is None:
        raise UsageError("say what to prune: give keep, older_than or max_size.")
    if (older_than or timedelta(0)) < timedelta(0) or (max_size or 0) < 0:
        raise UsageError("older_than or max_size is negative, which all would exceed; check it.")
    texts = None if keep is None else [entry.text for entry in as_entries(keep)]
    only_kept = older_than is None and max_size is None
    if not dry_run:
        wait_for_writers(root, UNSAVED)  # Queued texts may be waiting for this very eviction.
    with nullcontext() if dry_run else maintenance(root):
        plans = _plans(chosen_folders(root, spaces), texts)
        before = sum(shard.header.size for plan in plans for shard in plan.shards)
        for plan in plans:
            if only_kept:
                plan.doomed = ~plan.protected
            elif older_than is not None:
                cutoff = time.time_ns() - int(older_than.total_seconds() * 1e9)
                plan.doomed = (plan.written < cutoff) & ~plan.protected
        if shrink := max_size is not None and before > max_size:
            _fit(plans, max_size or 0)
        is_keep_wrong = keep is not None and not any(plan.holds_kept for plan in plans)
        if is_keep_wrong and any(plan.doomed.any() for plan in plans):
            raise UsageError(
                "none of the texts to keep is cached, so nothing was erased; check the data and "
                "--column, or prune without --keep."
            )
        after = sum(plan.size_after(shrink) for plan in plans)
        if not dry_run:
            for plan in plans:
                plan.carry_out(shrink)
            after = sum(stored_bytes(plan.folder) for plan in plans)
    removed = sum(int(plan.doomed.sum()) for plan in plans)
    kept = sum(len(plan.doomed) for plan in plans) - removed
    return {"removed": removed, "kept": kept, "bytes_before": before, "bytes_after": after}


def evict(root: Path, spaces: Sequence[Space], max_size: int) -> int:
    """Erase callers' oldest vectors until these spaces fit `max_size`, and return their number."""
    wait_for_writers(root, UNSAVED)
    with maintenance(root):
        plans = _plans([root / space.id for space in spaces], None)
        for plan in plans:
            plan.protected = plan.owners == layout.OPERATOR
        _fit(plans, max_size)
        for plan in plans:
            plan.carry_out(shrink=True)
    return sum(int(plan.doomed.sum()) for plan in plans)


def stored_bytes(folder: Path) -> int:
    """The size of one space's shards."""
    while True:
        try:
            return sum(path.stat().st_size for path in folder.glob("*" + layout.SUFFIX))
        except FileNotFoundError:  # A compaction came between.
            continue


class _Plan:
    """What becomes of each distinct key of a space. All rows of one key stay or go together."""

    def __init__(self, folder: Path, shards: list[Shard], keep: Sequence[Text] | None) -> None:
        self.folder, self.shards = folder, shards
        keys = np.concatenate([comparable(shard.keys()) for shard in shards])
        distinct, numbers = np.unique(keys, return_inverse=True)
        ends = np.cumsum([shard.rows for shard in shards])
        self._numbers = dict(zip(shards, np.split(numbers, ends[:-1]), strict=True))
        self._overhead: dict[Shard, int] = {}
        served = np.full(len(distinct), np.iinfo(np.uint64).max, np.uint64)  # The lowest `written`.
        self.sizes = np.zeros(len(distinct), np.int64)
        self.protected, self.doomed = np.zeros((2, len(distinct)), bool)
        row_bytes = layout.row_bytes(shards[0].header.spec)
        offset_bytes = 8 * any("texts" in shard.header.offsets for shard in shards)
        for shard, own in self._numbers.items():
            rows = np.arange(shard.rows)
            served[own] = np.minimum(served[own], shard.records(rows)["written"])
            sizes = row_bytes + shard.text_bounds(rows)[1]
            self.sizes[own] += sizes + offset_bytes
            offsets = 8 * shard.rows * ("texts" in shard.header.offsets)
            self._overhead[shard] = shard.header.size - int(sizes.sum()) - offsets
        self.written, self.owners = layout.write_times(served), layout.owners(served)
        self.holds_kept = False
        if keep is not None:
            for shard, (named, unsure) in zip(shards, removal.rows_of(shards, keep), strict=True):
                self.protected[self._numbers[shard][named | unsure]] = True
                self.holds_kept |= bool(named.any())

    def _groups(self, shrink: bool) -> list[list[Shard]]:
        """The shards to rewrite as one. To `shrink`, small ones are merged for their headers."""
        touched = {shard for shard, own in self._numbers.items() if self.doomed[own].any()}
        groups = compaction.within_cap(s for s in self.shards if shrink or s in touched)
        return [group for group in groups if len(group) > 1 or group[0] in touched]

    def size_after(self, shrink: bool) -> int:
        overhead = sum(self._overhead.values())
        for group in self._groups(shrink):
            own = [self._overhead[shard] for shard in group]
            overhead += max(own) + _PADDING_BYTES - sum(own)
        return overhead + int(self.sizes[~self.doomed].sum())

    def carry_out(self, shrink: bool) -> None:
        compaction.sweep(self.folder, older_than=0)
        for path in removal.set_aside(self.folder):
            log.warning("Pruned texts may survive in %s, which a repair has kept.", path)
        for group in self._groups(shrink):
            picks = [(shard, np.flatnonzero(~self.doomed[self._numbers[shard]])) for shard in group]
            removal.keep_only(self.folder, picks)


def _plans(folders: list[Path], keep: Sequence[Text] | None) -> list[_Plan]:
    stored = [(folder, removal.sound_shards(folder)) for folder in folders]
    return [_Plan(folder, shards, keep) for folder, shards in stored if shards]


def _fit(plans: list[_Plan], max_size: int) -> None:
    """Doom the oldest keys of all the spaces, until the rest fit."""
    while (excess := sum(plan.size_after(True) for plan in plans) - max_size) > 0:
        free = [np.flatnonzero(~plan.doomed & ~plan.protected) for plan in plans]
        if not any(map(len, free)):
            log.warning("The cache stays above %s bytes: the rest must be kept.", f"{max_size:,}")
            return
        written = np.concatenate([plan.written[at] for plan, at in zip(plans, free, strict=True)])
        sizes = np.concatenate([plan.sizes[at] for plan, at in zip(plans, free, strict=True)])
        order = np.argsort(written, kind="stable")
        chosen = np.zeros(len(order), bool)
        chosen[order[: np.cumsum(sizes[order]).searchsorted(excess) + 1]] = True
        parts = np.split(chosen, np.cumsum([len(at) for at in free])[:-1])
        for plan, at, part in zip(plans, free, parts, strict=True):
            plan.doomed[at[part]] = True
