"""Checking every byte of a space, and saving what is sound."""

from __future__ import annotations

import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embedcache.store import compaction, handles, probes, taught
from embedcache.store.listing import Listing
from embedcache.store.rewrite import Picks, copy_rows
from embedcache.store.salvage import salvage
from embedcache.store.shard import Shard

SET_ASIDE = ".damaged"  # The ending of a file that a repair could not read whole, and so has kept.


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
            saved = len(sound)
            reason = f"it is damaged; {saved} of its {shard.rows} rows are sound"
            # If its layout is still ours, every row was read, and the bad ones are no loss.
            same_size = shard.path.stat().st_size == shard.header.size
            is_read_whole = same_size and (saved or not shard.rows)
            if repair and is_read_whole:
                compaction.replace([(shard, sound)])
            elif repair:
                saved, reason = _rescue(shard.path, [(shard, sound)])
            elif not is_read_whole:
                reason += ". It may have been cut short, or rewritten by another program"
            rows += saved
            problems.append(Problem(str(shard.path), reason, repair))
    for file in listing.unreadable.values():
        repaired = repair and file.damaged
        saved, reason = _rescue(file.path) if repaired else (0, file.reason)
        rows += saved
        problems.append(Problem(str(file.path), reason, repaired))
    problems += [Problem(*each) for each in probes.audit(folder, repair)]
    problems += [Problem(*each) for each in taught.audit(folder)]
    return len(shards), rows, problems


def _rescue(path: Path, picks: Picks = ()) -> tuple[int, str]:
    """Save the rows that h5py or our own reading finds sound, and keep the file beside them."""
    saved = salvage(path)
    if any(len(sound) and saved < shard.rows for shard, sound in picks):
        saved = max(saved, copy_rows(picks, path.parent).rows)
    handles.release_all(str(path))
    kept = path.rename(path.with_name(f"{path.stem}-{secrets.token_hex(4)}{SET_ASIDE}"))
    return saved, (
        f"it is not as we wrote it; {saved} rows were saved, and the file is kept as {kept.name} "
        "until you delete it"
    )
