"""Reading and adding the vectors of one space."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from embedcache.errors import ModelError, StoreError
from embedcache.keys import KEY_BYTES, comparable
from embedcache.spec import RULES, Origin, Spec
from embedcache.store import compaction, layout, probes, taught
from embedcache.store.catalog import NO_TEXTS_MARK, space_folders
from embedcache.store.finding import Found, find, locate_exactly, oldest
from embedcache.store.listing import Listing
from embedcache.store.shard import Shard
from embedcache.store.writer import Content, write_shard

T = TypeVar("T")
_ATTEMPTS = 50


@dataclass(frozen=True)
class Rows:
    """New rows. `texts` are the hashed bytes, which the store may be told not to keep.

    An empty one stands for a text that is withheld. `owner` says who asked for the rows: see
    `layout.OPERATOR`.
    """

    keys: np.ndarray
    vectors: np.ndarray
    tokens: np.ndarray
    truncated: np.ndarray
    texts: Sequence[bytes]
    owner: int = layout.OPERATOR

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.truncated for part in parts]),
            [text for part in parts for text in part.texts],
            max(part.owner for part in parts),
        )


def _as_stored(spec: Spec, vectors: np.ndarray) -> np.ndarray:
    """Round vectors to the stored type, and refuse any that are not finite in it."""
    with np.errstate(over="ignore"):
        stored = np.ascontiguousarray(vectors, layout.vector_dtype(spec))
    if not np.isfinite(stored).all():
        raise ModelError(
            f"a vector is not finite as {spec.store_dtype}, so it was not cached; "
            "check the model, or use --store-dtype fp32."
        )
    return stored


class SpaceStore:
    """Safe to share between threads. Any number of processes may use one folder."""

    def __init__(
        self,
        root: Path,
        spec: Spec,
        origin: Origin,
        *,
        mmap: bool = True,
        keep_texts: bool = True,
        compact: bool = True,
    ) -> None:
        self.spec = spec
        self.origin = origin
        self.dtype = layout.vector_dtype(spec)
        self.folder = root / spec.id
        self.listing = Listing(self.folder)
        self._mmap = mmap
        self._keep_texts = keep_texts
        self._compact = compact
        self._others: dict[Path, SpaceStore] = {}
        self._probe: np.ndarray | None = None  # That of the model whose vectors are being added.
        self._taught = taught.NONE  # The rows that fine-tuned it, for the next write to record.
        self._may_be_mixed = origin.kind == "upstream"

    def relatives(self) -> list[SpaceStore]:
        """The cache's other spaces of the same model."""
        folders = [folder for folder in space_folders(self.folder.parent) if folder != self.folder]
        for folder in {*folders} - {*self._others}:
            for shard in Listing(folder, quiet=True).recent()[:1]:
                spec, [origin, *_] = shard.header.spec, shard.header.origins
                self._others[folder] = SpaceStore(folder.parent, spec, origin, mmap=False)
        others = filter(None, map(self._others.get, folders))
        return [other for other in others if other.spec.model == self.spec.model]

    def read(self, keys: np.ndarray, vectors: bool = True) -> Found:
        """Look keys up. Rows are checked even where the vectors are not wanted."""
        found = Found.nothing(len(keys), self.spec.dim if vectors else 0)
        self._until_sure(lambda shards: find(shards, keys, found, self.dtype, self._mmap))
        return found

    def read_one(self, key: bytes) -> layout.Row | None:
        return self._until_sure(lambda shards: oldest(shards, key))

    def _until_sure(self, search: Callable[[list[Shard]], T]) -> T:
        """A hit can be believed at once; a miss, only on a listing that is known to be whole."""
        if self._may_be_mixed:
            probes.check_unmixed(self.folder)
            self._may_be_mixed = False
        seen = self.listing.recent()
        with suppress(FileNotFoundError):
            if (result := search(seen)) or self.listing.complete() is seen:
                return result
        return self.with_shards(search)

    def with_shards(self, action: Callable[[list[Shard]], T]) -> T:
        """Run `action` on all the shards, again if a compaction takes one from under it."""
        for _ in range(_ATTEMPTS):
            try:
                return action(self.listing.complete())
            except FileNotFoundError:
                continue
        raise StoreError(f"the shards in {self.folder} keep changing; try again.")

    def keys(self, private: bool = True) -> np.ndarray:
        """Every distinct key, sorted, with or without the private ones. Rows are not checked."""
        keys_in = Shard.keys if private else Shard.public_keys
        parts = self.with_shards(lambda shards: list(map(keys_in, shards)))
        keys = np.concatenate([np.empty((0, KEY_BYTES), np.uint8), *parts])
        return keys[np.unique(comparable(keys), return_index=True)[1]]

    def texts(self, keys: np.ndarray) -> list[bytes | None]:
        def collect(shards: list[Shard]) -> list[bytes | None]:
            texts: list[bytes | None] = [None] * len(keys)
            for shard, positions, rows in locate_exactly(shards, keys):
                for position, text in zip(positions.tolist(), shard.texts(rows), strict=True):
                    texts[position] = texts[position] or text
            return texts

        return self.with_shards(collect)

    def withheld(self, keys: np.ndarray) -> np.ndarray:
        """Which keys the operator stored without their texts."""

        def collect(shards: list[Shard]) -> np.ndarray:
            public, has_text = np.zeros((2, len(keys)), bool)
            for shard, positions, rows in locate_exactly(shards, keys):
                public[positions] |= ~layout.is_private(shard.records(rows))
                has_text[positions] |= shard.text_bounds(rows)[1] > 0
            return public & ~has_text

        return self.with_shards(collect)

    def covers(self, shard: Shard, rows: np.ndarray) -> np.ndarray:
        """Which rows of another cache's shard would add nothing here."""
        found = self.read(shard.keys_at(rows), vectors=False)
        here, there = found.records["written"], shard.records(rows)["written"]
        return found.hit & (layout.owners(here) <= layout.owners(there))

    def callers_bytes(self) -> int:
        """The disk that eviction could free."""
        return self.with_shards(lambda shards: sum(shard.callers_bytes for shard in shards))

    def write(self, rows: Rows) -> None:
        """Commit rows; of a repeated key, the first."""
        if self.spec.rules != RULES:
            raise StoreError(
                f"the space {self.spec.id} follows encoding rules {self.spec.rules}, and this "
                f"embedcache follows {RULES}. To add to it, use the version that made it."
            )
        vectors = _as_stored(self.spec, rows.vectors)
        if self._probe is not None:
            probes.record(self.folder, self._probe)
        taught.record(self.folder, self._taught)
        order = np.unique(comparable(rows.keys), return_index=True)[1]
        step = max(1, compaction.MAX_SHARD_BYTES // layout.row_bytes(self.spec))
        for start in range(0, max(1, len(order)), step):
            self._write_sorted(rows, vectors, order[start : start + step])
        if self._compact:
            compaction.compact_tiers(self.listing)

    def accept(self, origin: Origin) -> None:
        """Check that this model's vectors may join those here, and record what is new of it."""
        for shard in self.listing.recent():
            for recorded in shard.header.origins:
                recorded.check_same(origin)
        self.origin = self.origin.updated(origin)

    def accept_probe(self, probe: np.ndarray) -> None:
        """Check an API's probe against all the model's spaces. The next write records it."""
        if probe is not self._probe:
            for store in (self, *self.relatives()):
                probes.check(store.folder, probe)
            self._probe = probe

    def accept_taught(self, hashes: np.ndarray) -> None:
        """Take the hashes of rows that fine-tuned the model. The next write records them."""
        self._taught = np.union1d(self._taught, hashes)

    def accept_identity_of(self, source: SpaceStore) -> None:
        """Accept another space's probe and taught rows, before its vectors are used here."""
        for probe in probes.stored(source.folder):
            self.accept_probe(probe)
        self.accept_taught(taught.stored(source.folder))

    def taught_rows(self) -> np.ndarray:
        """The hashes of the rows that fine-tuned the model, as any of its spaces records them."""
        stores = self, *self.relatives()
        return np.unique(np.concatenate([taught.stored(store.folder) for store in stores]))

    def copy_identity_of(self, source: SpaceStore) -> None:
        """Check and record what another cache knows of the model, before its rows are copied."""
        probes.check_unmixed(source.folder)
        self.accept_identity_of(source)
        self.accept_taught(source.taught_rows())
        if self._probe is not None:
            probes.record(self.folder, self._probe)
        taught.record(self.folder, self._taught)

    def record_origin(self) -> None:
        """Commit a shard with no rows, so that the model's name resolves to this space."""
        none = np.empty(0)
        keys = np.empty((0, KEY_BYTES), np.uint8)
        self.write(Rows(keys, np.empty((0, self.spec.dim)), none, none, []))

    def keeps_texts(self) -> bool:
        """A space that was built without texts stays so, whichever command adds to it."""
        if not self._keep_texts or self._has_texts():
            return self._keep_texts
        return not (self.has_public_rows() or (self.folder / NO_TEXTS_MARK).exists())

    def withhold_texts_as(self, source: SpaceStore) -> None:
        """A new space that is derived from one without texts has none either."""
        if self._keep_texts and not self._has_texts() and not source.keeps_texts():
            self._keep_texts = False

    def has_public_rows(self) -> bool:
        return self.with_shards(lambda shards: any(shard.has_public_rows for shard in shards))

    def _has_texts(self) -> bool:
        return any(shard.has_texts for shard in self.listing.complete())

    def _write_sorted(self, rows: Rows, vectors: np.ndarray, order: np.ndarray) -> None:
        keys, vectors = rows.keys[order], vectors[order]
        records = np.zeros(len(order), layout.RECORD)
        records["written"] = time.time_ns() | rows.owner
        records["tokens"], records["truncated"] = rows.tokens[order], rows.truncated[order]
        records["checksum"] = layout.hash_vectors(vectors) ^ layout.row_salts(keys, records)
        with_texts = rows.owner != layout.PRIVATE and self.keeps_texts()
        texts = [rows.texts[row] for row in order.tolist()] if with_texts else []
        lengths = np.fromiter(map(len, texts), np.int64, len(texts)) if texts else None
        content = Content(keys, records, lambda: [vectors], lengths, lambda: [b"".join(texts)])
        write_shard(self.folder, self.spec, [self.origin], content)
