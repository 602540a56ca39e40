"""Raw reads from shard files, with a cap on how many are open."""

from __future__ import annotations

import io
import mmap
import os
import threading
from contextlib import suppress

import numpy as np

MAX_OPEN = 48
_PAGE = 4096


class Handle:
    """An open file. It closes with its last user, so eviction never breaks another thread."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = io.FileIO(path)
        self._descriptor = self._file.fileno()
        self._map: mmap.mmap | None = None
        self._seeking = threading.Lock()

    def __del__(self) -> None:
        with suppress(AttributeError):
            self._file.close()

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        """Past the end of a cut file come zeros, which then fail their checksums."""
        if hasattr(os, "pread"):
            data = os.pread(self._descriptor, length, offset)
        else:
            with self._seeking:
                self._file.seek(offset)
                data = self._file.read(length)
        return data.ljust(length, b"\0")

    def gather(self, offset: int, width: int, rows: np.ndarray) -> np.ndarray:
        """Return uint8 (len(rows), width) from the table at `offset`."""
        picks = rows.tolist()
        if len(picks) > 4:
            low, count = min(picks), max(picks) - min(picks) + 1
            if count * width <= len(picks) * (_PAGE + width):  # One read beats many.
                table = np.frombuffer(self.read(offset + low * width, count * width), np.uint8)
                return table.reshape(count, width).take(rows - low, axis=0)
        data = b"".join([self.read(offset + row * width, width) for row in picks])
        return np.frombuffer(data, np.uint8).reshape(len(picks), width)

    def mapped(self, size: int) -> mmap.mmap | None:
        """Map the file, unless it has been cut: touching a lost page would kill the process."""
        if self.size() < size:
            return None
        if self._map is None:
            with suppress(OSError, ValueError):
                self._map = mmap.mmap(self._descriptor, size, access=mmap.ACCESS_READ)
        return self._map


_open: dict[object, Handle] = {}
_lock = threading.RLock()


def acquire(owner: object, path: str) -> Handle:
    """Return the owner's handle, closing the least recently used one if too many are open."""
    with _lock:
        if (handle := _open.pop(owner, None)) is None:
            for oldest in list(_open)[: max(0, len(_open) + 1 - _most_open())]:
                _open.pop(oldest, None)
            handle = Handle(path)
        _open[owner] = handle
        return handle


def _most_open() -> int:
    """A mapped file takes two descriptors, and half of the process's limit is left to others."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return MAX_OPEN if limit < 0 else max(1, min(MAX_OPEN, limit // 4))


def release_all(path: str) -> None:
    """Close every owner's handle of a file, since Windows cannot delete an open one."""
    with _lock:
        for owner, handle in list(_open.items()):
            if handle.path == path:
                _open.pop(owner, None)


def release(owner: object) -> None:
    with _lock:
        _open.pop(owner, None)
