"""Erasing rows and spaces from disk. The caller holds the lock."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from embedcache.errors import StoreError
from embedcache.keys import Span, Text, comparable, deserialise, keys_of
from embedcache.store import compaction, handles, layout, probes, taught
from embedcache.store.audit import SET_ASIDE
from embedcache.store.catalog import INDEX_FOLDER, NO_TEXTS_MARK, TRIAL_MARK
from embedcache.store.listing import Listing
from embedcache.store.rewrite import Picks
from embedcache.store.shard import Shard

log = logging.getLogger(__name__)

_TEXT_ROWS = 1 << 15
_OUR_ENDINGS = (layout.SUFFIX, layout.TEMPORARY, SET_ASIDE, ".merged", probes.SUFFIX, taught.SUFFIX)
_OUR_MARKS = (NO_TEXTS_MARK, TRIAL_MARK)


def sound_shards(folder: Path) -> list[Shard]:
    """Refuse a space with damage, since a text could live on in the part that we cannot read."""
    listing = Listing(folder, quiet=True)
    shards = listing.complete()
    bad = [f"{file.path}: {file.reason}" for file in listing.unreadable.values()]
    bad += [f"{shard.path}: it is damaged" for shard in shards if not shard.is_intact()]
    if bad:
        raise StoreError(
            f"{bad[0]}. Nothing was removed, since the texts could survive in that file; "
            "see `embedcache verify --repair`."
        )
    return shards


def set_aside(folder: Path) -> list[Path]:
    """The files that a repair has kept. Any text may be in them."""
    return sorted(folder.glob("*" + SET_ASIDE))


def erase_texts(folder: Path, shards: list[Shard], texts: Sequence[Text]) -> int:
    """Rewrite each shard that holds any of the texts, and return the number of keys removed."""
    compaction.sweep(folder, older_than=0)
    if not shards:
        return 0
    removed = []
    for shard, (doomed, _) in zip(shards, rows_of(shards, texts), strict=True):
        if doomed.any():
            removed.append(comparable(shard.keys())[doomed])
            keep_only(folder, [(shard, np.flatnonzero(~doomed))])
    return len(np.unique(np.concatenate(removed))) if removed else 0


def keep_only(folder: Path, picks: Picks) -> None:
    # The index goes first, so that a kill cannot leave it behind the rows.
    shutil.rmtree(folder / INDEX_FOLDER, ignore_errors=True)
    _mark_if_without_texts(folder, [shard for shard, _ in picks])
    compaction.replace(picks)


def _mark_if_without_texts(folder: Path, shrinking: list[Shard]) -> None:
    """Only its rows show that a space was built without texts, and it may lose them all."""
    if any(shard.has_public_rows and not shard.has_texts for shard in shrinking) and not any(
        shard.has_texts for shard in Listing(folder, quiet=True).complete()
    ):
        (folder / NO_TEXTS_MARK).touch()


def rows_of(shards: list[Shard], texts: Sequence[Text]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each shard of a space, which rows are these texts, or spans of the plain ones.

    With them come the rows that may be: spans that were stored without their texts.
    """
    spans = shards[0].header.spec.spans
    keyed = [text for text in texts if isinstance(text, Span) or not spans]
    keys = np.unique(comparable(keys_of(keyed, spans)))
    whole = {text for text in texts if isinstance(text, str) and spans}
    for shard in shards:
        own = comparable(shard.keys())
        named = keys.searchsorted(own, "right") > keys.searchsorted(own)
        of_whole, textless = _spans_of(shard, whole)
        yield named | of_whole, textless


def _spans_of(shard: Shard, texts: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are spans of these texts, whatever their offsets; and which have no text."""
    marks, textless = np.zeros((2, shard.rows), bool)
    for start in range(0, shard.rows if texts else 0, _TEXT_ROWS):
        rows = np.arange(start, min(start + _TEXT_ROWS, shard.rows))
        stored = [blob and deserialise(blob) for blob in shard.texts(rows)]
        marks[rows] = [isinstance(span, Span) and span.text in texts for span in stored]
        textless[rows] = [not isinstance(span, Span) for span in stored]
    if textless.any():
        log.warning(
            "%s has %d spans without texts; only their offsets can name them.",
            shard.path,
            textless.sum(),
        )
    return marks, textless


def erase_space(folder: Path) -> None:
    """Whatever else the user keeps in its folder stays."""
    shutil.rmtree(folder / INDEX_FOLDER, ignore_errors=True)
    for path in list(folder.iterdir()):
        if path.is_file() and (path.suffix in _OUR_ENDINGS or path.name in _OUR_MARKS):
            handles.release_all(str(path))
            path.unlink(missing_ok=True)
    with suppress(OSError):  # It holds the user's files, or a writer has just added to it.
        folder.rmdir()
