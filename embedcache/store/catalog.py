"""The spaces that a cache folder holds, read from the shards' headers."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedcache.errors import StoreError, UsageError
from embedcache.files import PathLike
from embedcache.spec import Origin, Spec, as_json
from embedcache.store.listing import Listing

INDEX_FOLDER = "index"
TRIAL_MARK = "trial"  # An empty file, in a space that was made only to compare encoders.
NO_TEXTS_MARK = "no-texts"  # An empty file, in a space without texts that has lost rows.
_URL = re.compile("[a-z][a-z0-9+]+:/", re.IGNORECASE)  # A Path keeps only one of the slashes.
_SPACE_NAME = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class Space:
    """A spec, and the model that gives its vectors."""

    spec: Spec
    origin: Origin

    @property
    def id(self) -> str:
        return self.spec.id

    def __str__(self) -> str:
        spec = self.spec
        words = [self.id, self.origin.name, f"pool={spec.pool}"]
        if spec.layer is not None:
            words += [f"layer={spec.layer}", f"max-tokens={spec.max_tokens}"]
        words += [f"upstream-version={self.origin.commit}"] * (self.origin.kind == "upstream")
        words += [f"dim={spec.dim}", spec.precision]
        words += [f"long={spec.long}"] * (spec.long != "truncate")
        words += [f"prompt={spec.prompt[:40]!r}"] * bool(spec.prompt)
        words += [f"route={spec.route}"] * bool(spec.route)
        words += ["normalized"] * spec.normalize + ["stored=fp16"] * (spec.store_dtype == "fp16")
        return " ".join(words)

    def to_json(self) -> dict[str, Any]:
        return as_json(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Space:
        return Space(Spec(**data["spec"]), Origin(**data["origin"]))


def cache_root(shards: PathLike | None) -> Path:
    name = os.fspath(shards or os.environ.get("EMBEDCACHE_DIR") or "shards")
    refuse_url(name)
    return Path(name).expanduser().absolute()


def refuse_url(name: str) -> None:
    if scheme := _URL.match(name):
        raise UsageError(
            f"a cache is a folder, not a URL ({scheme[0]}/...); give a folder, and sync it with "
            "rsync or your object store's own tool."
        )


def space_folders(root: Path) -> list[Path]:
    try:
        return sorted(root / name for name in os.listdir(root) if _SPACE_NAME.fullmatch(name))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise StoreError(
            f"cannot read the cache {root}: {error.strerror}; check --shards."
        ) from error


def catalog(root: Path) -> list[Space]:
    """One entry for each space and each name that its model has been given."""
    spaces: dict[Space, None] = {}
    for folder in space_folders(root):
        listing = Listing(folder, quiet=True)
        if not (shards := listing.complete()) and listing.unreadable:
            Listing(folder).recent()  # Nothing will open this space, so report its files now.
        for header in (shard.header for shard in shards):
            spaces.update({Space(header.spec, origin): None for origin in header.origins})
    # Of two records of one name, the one that knows the model's token ids is the fuller.
    ordered = sorted(spaces, key=lambda s: (s.id, s.origin.name, s.origin.detail))
    return list(
        {(s.id, s.origin.name, s.origin.source, s.origin.commit): s for s in ordered}.values()
    )
