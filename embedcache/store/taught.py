"""The hashes of the labelled rows that fine-tuned a space's encoder.

Its vectors give those rows' labels away, so the hashes go wherever the vectors go. Each set is a
file named by its content, and a space's rows are those of all its files.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from embedcache.errors import StoreError
from embedcache.store.writer import write_file

SUFFIX = ".taught"
NONE = np.empty(0, "<i8")


def stored(folder: Path) -> np.ndarray:
    sets = [NONE]
    for path in folder.glob("[!.]*" + SUFFIX):
        if xxh3_64_hexdigest(data := path.read_bytes()) != path.stem:
            raise StoreError(f"{path} is damaged; copy it again, or erase this space and build it.")
        sets.append(np.frombuffer(data, NONE.dtype))
    return np.unique(np.concatenate(sets))


def record(folder: Path, hashes: np.ndarray) -> None:
    data = hashes.astype(NONE.dtype).tobytes()
    if data and not (folder / (name := xxh3_64_hexdigest(data) + SUFFIX)).exists():
        write_file(folder, lambda: name, lambda file: file.write(data))
