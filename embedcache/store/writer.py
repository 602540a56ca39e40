"""Writing one shard: under a temporary name, synced, renamed, and never changed again."""

from __future__ import annotations

import io
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from embedcache.errors import StoreError
from embedcache.spec import Origin, Spec, as_json
from embedcache.store import layout

_ATTEMPTS = 5


@dataclass(frozen=True)
class Content:
    """A shard's rows in key order. Vectors and texts come in blocks, to bound memory."""

    keys: np.ndarray
    records: np.ndarray
    vectors: Callable[[], Iterable[np.ndarray]]
    text_lengths: np.ndarray | None  # None for a shard that keeps no texts
    texts: Callable[[], Iterable[bytes]]


def write_shard(folder: Path, spec: Spec, origins: Sequence[Origin], content: Content) -> Path:
    return write_file(
        folder,
        lambda: secrets.token_hex(12) + layout.SUFFIX,
        lambda file: _fill(file, spec, tuple(origins), content),
    )


def write_file(folder: Path, name: Callable[[], str], fill: Callable[[BinaryIO], object]) -> Path:
    """Commit a file of a space: once this returns, it survives a crash."""
    for attempt in range(1, _ATTEMPTS + 1):
        final, draft = folder / name(), folder / (secrets.token_hex(12) + layout.TEMPORARY)
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                sync_folder(folder.parent)
            with open(draft, "w+b") as file:
                fill(file)
                file.flush()
                _sync(file.fileno())
            # Rename last, so that a reader never opens half a shard.
            os.replace(draft, final)
            sync_folder(folder)
            break
        except OSError as error:
            # A removal sweeps every temporary file, a live writer's too.
            if not isinstance(error, FileNotFoundError) or attempt == _ATTEMPTS:
                raise StoreError(
                    f"cannot write to {folder}: {error.strerror}. What was cached is safe; "
                    "free some space or make the folder writable, then run again."
                ) from error
        finally:
            with suppress(OSError):
                draft.unlink()
    return final


def sync_folder(folder: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot sync a folder.
            _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):  # Network file systems refuse it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _fill(file: BinaryIO, spec: Spec, origins: tuple[Origin, ...], content: Content) -> None:
    rows = len(content.keys)
    shapes: dict[str, tuple[tuple[int, ...], np.dtype]] = {
        "keys": ((rows, 16), np.dtype("u1")),
        "rows": ((rows,), layout.RECORD),
        "vectors": ((rows, spec.dim), layout.vector_dtype(spec)),
    }
    blocks: dict[str, Iterable[Any]] = {
        "keys": [content.keys],
        "rows": [content.records],
        "vectors": content.vectors(),
    }
    if content.text_lengths is not None:
        shapes["text_offsets"] = ((rows + 1,), np.dtype("<u8"))
        shapes["texts"] = ((int(content.text_lengths.sum()),), np.dtype("u1"))
        blocks["text_offsets"] = [np.r_[0, np.cumsum(content.text_lengths)].astype("<u8")]
        blocks["texts"] = content.texts()

    most = 2**64 - 1
    widest = layout.Header(spec, origins, rows, most, dict.fromkeys(shapes, most), most, most, most)
    body_start = 1 << (len(widest.pack()) - 1).bit_length()
    if body_start > layout.MAX_HEADER_BYTES:
        raise StoreError("the prompt is too long to record in a shard; shorten it.")
    skeleton, offsets = _lay_out(spec, origins, tuple(shapes.items()), body_start)
    for position, data in skeleton.writes:
        file.seek(position)
        file.write(data)
    for name, offset in offsets.items():
        file.seek(offset)
        for block in blocks[name]:
            file.write(block if isinstance(block, bytes) else block.reshape(-1).view("u1").data)
    file.truncate(skeleton.size)

    file.seek(body_start)
    body = xxh3_64()
    while chunk := file.read(1 << 20):
        body.update(chunk)
    keys_checksum = xxh3_64_intdigest(content.keys.tobytes())
    header = layout.Header(
        spec, origins, rows, skeleton.size, offsets, body_start, body.intdigest(), keys_checksum
    )
    file.seek(0)
    file.write(header.pack())


@lru_cache(maxsize=256)  # It is most of the cost of committing one row.
def _lay_out(
    spec: Spec,
    origins: tuple[Origin, ...],
    shapes: tuple[tuple[str, tuple[tuple[int, ...], np.dtype]], ...],
    body_start: int,
) -> tuple[_Skeleton, dict[str, int]]:
    """Have h5py place empty, contiguous data sets, and return its metadata and their offsets."""
    import h5py

    skeleton = _Skeleton()
    offsets = {}
    with h5py.File(
        skeleton,
        "w",
        libver=("v108", "v108"),
        userblock_size=body_start,
        alignment_threshold=1,  # Unaligned vectors make numpy's gathers hundreds of times slower.
        alignment_interval=64,
    ) as hdf:
        hdf.attrs["format_version"] = layout.VERSION
        hdf.attrs["spec"] = spec.canonical()
        hdf.attrs["origins"] = json.dumps(list(map(as_json, origins)))
        for name, (shape, dtype) in shapes:
            plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = hdf.create_dataset(name, shape, dtype, dcpl=plan, fill_time="never")
            offsets[name] = dataset.id.get_offset() or body_start
    return skeleton, offsets


class _Skeleton(io.RawIOBase):
    """A sparse file in memory. h5py crashes when a write fails, so it never meets the disk."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.size = 0
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def write(self, data: Any) -> int:
        block = bytes(data)
        self.writes.append((self._position, block))
        self._position += len(block)
        self.size = max(self.size, self._position)
        return len(block)

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, self._position + len(buffer)
        result = bytearray(end - start)
        for position, data in self.writes:
            low, high = max(start, position), min(end, position + len(data))
            if low < high:
                result[low - start : high - start] = data[low - position : high - position]
        memoryview(buffer).cast("B")[:] = result
        self._position = end
        return end - start

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size
