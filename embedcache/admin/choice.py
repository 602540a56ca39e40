"""Which cache and which spaces a call is about. An empty choice never stands for all."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from embedcache.errors import StoreError, UsageError
from embedcache.files import PathLike
from embedcache.store.catalog import Space, cache_root, space_folders


def existing_root(shards: PathLike | None) -> Path:
    if shards == "":  # As from a shell variable that is not set.
        raise UsageError("--shards is empty; name the cache's folder, or leave the flag out.")
    if not (root := cache_root(shards)).is_dir():
        raise StoreError(f"there is no cache at {root}; check --shards, or run `embedcache build`.")
    return root


def checked_spaces(space: Sequence[Space] | None) -> list[Space]:
    """The given spaces, each once; none only for None."""
    if space is None:
        return []
    spaces = [space] if isinstance(space, Space | str) else list(space)
    if not spaces:
        raise UsageError("`space` is empty, so no space is chosen; to mean all, leave it out.")
    if not all(isinstance(each, Space) for each in spaces):
        raise UsageError("`space` takes the spaces that `embedcache.spaces` returns, not names.")
    return list({each.id: each for each in spaces}.values())


def chosen_folders(root: Path, spaces: list[Space]) -> list[Path]:
    """The folders of `checked_spaces`, or of all if there are none."""
    return [root / each.id for each in spaces] or space_folders(root)
