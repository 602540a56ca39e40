"""Reading one shard through its header's offsets. Every vector is checked before it is served."""

from __future__ import annotations

import logging
import weakref
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from embedcache.keys import KEY_BYTES, hash_blobs, prefixes
from embedcache.store import handles, layout

log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20  # A block is gathered, checked and copied while it is in the CPU's cache.
_SCAN_BYTES = 1 << 22
_MAP_FROM_ROWS = 16


class Shard:
    """Any method raises FileNotFoundError once compaction or removal has taken the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        self._token = object()
        weakref.finalize(self, handles.release, self._token)
        self._index: tuple[np.ndarray, np.ndarray | None] | None = None
        self.reported = False
        self.header, self._header_sound = self._read_header()
        self.rows = self.header.rows
        self._dtype = layout.vector_dtype(self.header.spec)
        self._width = self.header.spec.dim * self._dtype.itemsize

    def _handle(self) -> handles.Handle:
        return handles.acquire(self._token, self._name)

    def _read_header(self) -> tuple[layout.Header, bool]:
        handle = self._handle()
        try:
            header, sound = layout.unpack_header(handle.read(0, 4096))
            if header.body_start <= 4096:
                return header, sound
        except layout.DamagedShard:
            pass
        return layout.unpack_header(handle.read(0, min(handle.size(), layout.MAX_HEADER_BYTES)))

    def close(self) -> None:
        handles.release(self._token)

    def _report_damage(self) -> None:
        if not self.reported:
            self.reported = True
            log.warning(
                "%s is damaged or still being copied. Its bad rows count as not cached; "
                "`embedcache verify --repair` keeps the good ones.",
                self.path,
            )

    def _load_index(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The keys' sorted prefixes, and their rows where damage has upset the order."""
        if self._index is not None:
            return self._index
        values = np.empty(self.rows, np.uint64)
        digest = xxh3_64()
        for start in range(0, self.rows, step := _SCAN_BYTES // KEY_BYTES):
            keys = self.keys(start, min(start + step, self.rows))
            digest.update(keys.data)
            values[start : start + step] = prefixes(keys)
        if digest.intdigest() == self.header.keys_checksum:
            self._index = values, None
            return self._index
        # Not kept, since a copy in progress will be whole later.
        self._report_damage()
        self.close()
        order = values.argsort(kind="stable")
        return values[order], order

    def read_one(self, key: bytes, prefix: int) -> layout.Row | None:
        """One key's sound row. For so little work, plain Python is many times faster than numpy."""
        values, order = self._load_index()
        ordered = values.data
        spot = bisect_left(ordered, prefix)
        while spot < self.rows and ordered[spot] == prefix:
            row = spot if order is None else int(order[spot])
            read, offsets, size = self._handle().read, self.header.offsets, layout.RECORD.itemsize
            record = read(offsets["rows"] + row * size, size)
            vector = read(offsets["vectors"] + row * self._width, self._width)
            if found := layout.check_row(key, record, vector):
                return found
            self.sound_rows(np.array([row]))  # Reports it, if this is damage.
            spot += 1
        return None

    def find(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield positions in `wanted` (key prefixes) and their rows; again if rows share one."""
        values, order = self._load_index()
        if not self.rows:
            return
        spots = values.searchsorted(wanted)
        positions = (values.take(spots, mode="clip") == wanted).nonzero()[0]
        spots = spots[positions]
        while len(positions):
            yield positions, spots if order is None else order[spots]
            spots = spots + 1
            more = (values.take(spots, mode="clip") == wanted[positions]) & (spots < self.rows)
            positions, spots = positions[more], spots[more]

    def keys(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        count = (self.rows if stop is None else stop) - start
        offset = self.header.offsets["keys"] + start * KEY_BYTES
        data = self._handle().read(offset, count * KEY_BYTES)
        return np.frombuffer(data, np.uint8).reshape(count, KEY_BYTES)

    def public_keys(self) -> np.ndarray:
        """The keys of the rows that are not private."""
        return self.keys()[self._public_rows()]

    @property
    def has_texts(self) -> bool:
        return bool(self.rows) and "texts" in self.header.offsets

    @cached_property
    def has_public_rows(self) -> bool:
        return bool(self._public_rows().any())

    @cached_property
    def callers_bytes(self) -> int:
        """The share of the file that holds the rows of a service's callers."""
        rows = np.flatnonzero(layout.owners(self._all_records()["written"]))
        if 0 < len(rows) == self.rows:
            return self.header.size
        return len(rows) * layout.row_bytes(self.header.spec) + int(self.text_bounds(rows)[1].sum())

    def _public_rows(self) -> np.ndarray:
        return ~layout.is_private(self._all_records())

    def _all_records(self) -> np.ndarray:
        data = self._handle().read(self.header.offsets["rows"], self.rows * layout.RECORD.itemsize)
        return np.frombuffer(data, layout.RECORD)

    def keys_at(self, rows: np.ndarray) -> np.ndarray:
        return self._gather("keys", KEY_BYTES, rows)

    def records(self, rows: np.ndarray, mapped: bool = False) -> np.ndarray:
        return self._gather("rows", layout.RECORD.itemsize, rows, mapped).view(layout.RECORD)[:, 0]

    def unchecked_vectors(self, rows: np.ndarray, mapped: bool = False) -> np.ndarray:
        return self._gather("vectors", self._width, rows, mapped).view(self._dtype)

    def _gather(self, name: str, width: int, rows: np.ndarray, mapped: bool = False) -> np.ndarray:
        handle, offset = self._handle(), self.header.offsets[name]
        if mapped and len(rows) >= _MAP_FROM_ROWS and (view := handle.mapped(self.header.size)):
            table = np.frombuffer(view, np.uint8, self.rows * width, offset)
            return table.reshape(self.rows, width).take(rows, axis=0, mode="clip")
        return handle.gather(offset, width, rows)

    def checked_vectors(
        self, keys: np.ndarray, rows: np.ndarray, records: np.ndarray, mapped: bool = False
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Yield, block by block, which of `rows` are sound rows of `keys`, and their vectors."""
        expected = layout.row_salts(keys, records) ^ records["checksum"]
        step = max(_MAP_FROM_ROWS, _BLOCK_BYTES // self._width)
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            vectors = self.unchecked_vectors(rows[block], mapped)
            sound = layout.hash_vectors(vectors) == expected[block]
            if sound.all():
                yield block, vectors
                continue
            # A row that only shares its prefix with the wanted key is no damage.
            stored = self.keys_at(rows[block])
            salts = layout.row_salts(stored, records[block])
            if (layout.hash_vectors(vectors) ^ salts != records["checksum"][block]).any():
                self._report_damage()
                self.close()  # A good copy may have been moved over this file since.
            yield start + sound.nonzero()[0], vectors[sound]

    def sound_rows(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that pass their checksums."""
        blocks = self.checked_vectors(self.keys_at(rows), rows, self.records(rows))
        return np.concatenate([rows[:0], *(rows[which] for which, _ in blocks)])

    def text_bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's text as a file offset and a length, which is 0 where none is stored."""
        if "texts" not in self.header.offsets:
            return np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
        base = self.header.offsets["texts"]
        starts = self._gather("text_offsets", 8, rows).view("<i8")[:, 0]
        ends = self._gather("text_offsets", 8, rows + 1).view("<i8")[:, 0]
        sane = (starts >= 0) & (starts <= ends) & (ends <= self.header.size - base)
        return np.where(sane, starts + base, 0), np.where(sane, ends - starts, 0)

    def unchecked_texts(self, rows: np.ndarray) -> list[bytes]:
        starts, lengths = self.text_bounds(rows)
        return list(map(self._handle().read, starts.tolist(), lengths.tolist()))

    def texts(self, rows: np.ndarray) -> list[bytes | None]:
        """Stored texts, each checked against its key; None where there is no sound one."""
        blobs = self.unchecked_texts(rows)
        sound = (hash_blobs(blobs) == self.keys_at(rows)).all(axis=1)
        return [blob if good else None for blob, good in zip(blobs, sound, strict=True)]

    def is_intact(self) -> bool:
        """Whether every byte of the file is as it was written."""
        handle, header = self._handle(), self.header
        if not self._header_sound or handle.size() != header.size:
            return False
        digest = xxh3_64()
        for start in range(header.body_start, header.size, _SCAN_BYTES):
            digest.update(handle.read(start, min(_SCAN_BYTES, header.size - start)))
        return digest.intdigest() == header.body_checksum
