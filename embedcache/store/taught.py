"""The hashes of the labelled rows that fine-tuned a space's encoder.

Its vectors give those rows' labels away, so the hashes go wherever the vectors go. Each set is a
sidecar file, and a space's rows are those of all its files.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from embedcache.errors import StoreError
from embedcache.store import sidecars

SUFFIX = ".taught"
NONE = np.empty(0, "<i8")
_DAMAGED = (
    "this list of the rows that fine-tuned the model is damaged; copy it from another copy of the "
    "cache, or erase the space with `embedcache remove --space {}` and build it again"
)


def stored(folder: Path) -> np.ndarray:
    sound, damaged = sidecars.read(folder, SUFFIX)
    if damaged:
        raise StoreError(f"{damaged[0]}: {_DAMAGED.format(folder.name)}.")
    return np.unique(np.frombuffer(b"".join(sound), NONE.dtype))


def record(folder: Path, hashes: np.ndarray) -> None:
    if len(hashes):
        sidecars.write(folder, SUFFIX, hashes.astype(NONE.dtype).tobytes())


def audit(folder: Path) -> Iterator[tuple[str, str]]:
    """Each problem's path and reason. A repair deletes none, or seen rows would pass for new."""
    for path in sidecars.read(folder, SUFFIX)[1]:
        yield str(path), _DAMAGED.format(folder.name)
