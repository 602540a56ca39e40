"""Checking every byte of a space, and saving what is sound."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embedcache.store import compaction, probes
from embedcache.store.listing import Listing
from embedcache.store.shard import Shard


@dataclass(frozen=True)
class Problem:
    path: str
    reason: str
    repaired: bool = False


def good_rows(shard: Shard) -> np.ndarray:
    rows = np.arange(shard.rows)
    return rows if shard.is_intact() else shard.sound_rows(rows)


def audit(folder: Path, repair: bool) -> tuple[int, int, list[Problem]]:
    """Return the number of shards and of sound rows, and what is wrong. A repair needs the lock."""
    listing = Listing(folder, quiet=True)
    shards = listing.complete()
    rows, problems = 0, []
    for shard in shards:
        with suppress(FileNotFoundError):  # Compacted meanwhile, which checks it too.
            if shard.is_intact():
                rows += shard.rows
                continue
            shard.reported = True
            sound = shard.sound_rows(np.arange(shard.rows))
            rows += len(sound)
            if repair:
                compaction.replace([(shard, sound)])
            reason = f"it is damaged; {len(sound)} of its {shard.rows} rows are sound"
            problems.append(Problem(str(shard.path), reason, repair))
    for file in listing.unreadable.values():
        if repaired := repair and file.damaged:
            file.path.unlink(missing_ok=True)
        problems.append(Problem(str(file.path), file.reason, repaired))
    problems += [Problem(*each) for each in probes.audit(folder, repair)]
    return len(shards), rows, problems
