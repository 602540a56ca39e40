"""The bytes of a shard: its header, its row records and their checksums. See docs/format.md."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from embedcache.errors import StoreError
from embedcache.spec import Origin, Spec, as_json

VERSION = 1
SUFFIX = ".h5"
TEMPORARY = ".tmp"
MAGIC = b"EMBCACHE"
MAX_HEADER_BYTES = 1 << 22
# The frame is the same in every version, so that a newer shard is told from a damaged one.
FRAME = struct.Struct("<8sQII")  # magic, checksum of all that follows it, version, JSON length
RECORD = np.dtype([("checksum", "<u8"), ("written", "<u8"), ("tokens", "<u4"), ("truncated", "u1")])
# The top two bits of `written` say who asked for a row. The checksum covers them, and every copy of
# the row carries them. The lower `written` wins, so an operator's row takes a caller's place.
OPERATOR = 0
CALLER = 1 << 62  # A service's caller, whose text the operator chose to keep.
PRIVATE = 1 << 63  # Any other caller. The row has no text, and is out of every search.


class DamagedShard(StoreError):
    """A file whose header cannot be trusted."""


class NewerShard(StoreError):
    """A sound file in a format that this version does not know."""


@dataclass(frozen=True)
class Header:
    spec: Spec
    origins: tuple[Origin, ...]
    rows: int
    size: int
    offsets: dict[str, int]
    body_start: int
    body_checksum: int
    keys_checksum: int

    def pack(self) -> bytes:
        """Two copies, so that one flipped byte here does not cost a whole shard."""
        body = json.dumps(as_json(self), separators=(",", ":")).encode()
        covered = struct.pack("<II", VERSION, len(body)) + body
        return 2 * (MAGIC + struct.pack("<Q", xxh3_64_intdigest(covered)) + covered)


def unpack_header(data: bytes) -> tuple[Header, bool]:
    """Return the header in a file's first bytes, and whether both of its copies are sound."""
    start = data.find(MAGIC)
    while 0 <= start <= len(data) - FRAME.size:
        _, checksum, version, length = FRAME.unpack_from(data, start)
        end = start + FRAME.size + length
        if xxh3_64_intdigest(data[start + 16 : end]) == checksum:
            if version != VERSION:
                raise NewerShard(
                    f"it has format version {version}, and this embedcache reads {VERSION}; "
                    "upgrade embedcache"
                )
            header = _header(json.loads(data[start + FRAME.size : end]))
            padded = (2 * data[:end]).ljust(header.body_start, b"\0")
            return header, start == 0 and data.startswith(padded)
        start = data.find(MAGIC, start + 1)
    raise DamagedShard("its header is damaged or missing")


def _header(fields: dict[str, Any]) -> Header:
    try:
        fields["origins"] = tuple(Origin(**origin) for origin in fields["origins"])
        fields["spec"] = Spec(**fields["spec"])
        return Header(**fields)
    except TypeError as error:
        raise NewerShard("it has settings that are unknown here; upgrade embedcache") from error


def vector_dtype(spec: Spec) -> np.dtype:
    return np.dtype("<f2" if spec.store_dtype == "fp16" else "<f4")


def row_bytes(spec: Spec) -> int:
    """The disk that one row takes, its text aside."""
    return 16 + RECORD.itemsize + spec.dim * vector_dtype(spec).itemsize


def owners(written: np.ndarray) -> np.ndarray:
    """`OPERATOR`, `CALLER` or `PRIVATE`."""
    return written & np.uint64(CALLER | PRIVATE)


def is_private(records: np.ndarray) -> np.ndarray:
    return records["written"] >= np.uint64(PRIVATE)


def write_times(written: np.ndarray) -> np.ndarray:
    """In nanoseconds since 1970."""
    return (written & np.uint64(CALLER - 1)).astype(np.int64)


def hash_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, vectors), np.uint64, len(vectors))


class Row(NamedTuple):
    """One sound row. Of two for one key, the lesser wins."""

    written: int
    checksum: int
    tokens: int
    truncated: int
    vector: bytes


def check_row(key: bytes, record: bytes, vector: bytes) -> Row | None:
    """The scalar twin of `hash_vectors` and `row_salts`."""
    checksum, written, tokens, truncated = struct.unpack("<QQIB", record)
    low, high = struct.unpack("<QQ", key)
    if xxh3_64_intdigest(vector) ^ low ^ high ^ written ^ tokens ^ (truncated << 32) != checksum:
        return None
    return Row(written, checksum, tokens, truncated, vector)


def row_salts(keys: np.ndarray, records: np.ndarray) -> np.ndarray:
    """A row's checksum is this XOR the hash of its vector, which binds all its fields together."""
    halves = keys.view("<u8")
    marks = records["truncated"].astype(np.uint64) << np.uint64(32)
    return halves[:, 0] ^ halves[:, 1] ^ records["written"] ^ records["tokens"] ^ marks
