"""The probe of an API's space: the vector of a fixed text, which tells one model from another.

A probe is a file of its own, named by its content. So copying one cache's files over another's
keeps both probes, and the mixture can be seen.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from embedcache.errors import ModelError, StoreError
from embedcache.store.writer import write_file

SUFFIX = ".probe"
_NOISE = 0.1  # A share of the vector's length. Between unit vectors, it is a cosine of 0.995.
_MIXED = (
    "it holds the vectors of two models under one name, as after copying two caches together; "
    "erase it with `embedcache remove --space {}`, and build each with its own --upstream-version"
)


class OtherModel(ModelError):
    """A probe disagrees with the one that a space keeps."""


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one model can have given both. Length counts, so normalising is a difference."""
    if first.shape != second.shape:
        return False
    return bool(np.linalg.norm(first - second) <= _NOISE * np.linalg.norm(first))


def stored(folder: Path) -> list[np.ndarray]:
    """The sound probes of a space."""
    return [vector for _, vector in _files(folder) if vector is not None]


def check(folder: Path, probe: np.ndarray) -> None:
    if not all(agree(kept, probe) for kept in stored(folder)):
        raise OtherModel(
            f"the vectors in {folder} are of another model under the same name, so the two were "
            "not mixed. Give the new one another --upstream-version, or another folder with "
            "--shards."
        )


def check_unmixed(folder: Path) -> None:
    if _is_mixed(folder):
        raise StoreError(f"{folder}: {_MIXED.format(folder.name)}.")


def record(folder: Path, probe: np.ndarray) -> None:
    """Give a space its probe, unless it has one."""
    if stored(folder):
        return check(folder, probe)
    data = probe.astype("<f4").tobytes()
    path = write_file(folder, lambda: xxh3_64_hexdigest(data) + SUFFIX, lambda f: f.write(data))
    try:
        check(folder, probe)  # Another process may have recorded one in the same moment.
    except OtherModel:
        path.unlink(missing_ok=True)
        raise


def audit(folder: Path, repair: bool) -> Iterator[tuple[str, str, bool]]:
    """Each problem's path and reason, and whether it was repaired."""
    for path, vector in _files(folder):
        if vector is None:
            if repair:  # The next vector that the API gives brings a new one.
                path.unlink(missing_ok=True)
            yield str(path), "this probe is damaged", repair
    if _is_mixed(folder):
        yield str(folder), _MIXED.format(folder.name), False


def _is_mixed(folder: Path) -> bool:
    return not all(agree(*pair) for pair in combinations(stored(folder), 2))


def _files(folder: Path) -> Iterator[tuple[Path, np.ndarray | None]]:
    """Each probe's path and vector, which is None if the file is damaged."""
    for path in sorted(folder.glob("[!.]*" + SUFFIX)):
        with suppress(FileNotFoundError):
            data = path.read_bytes()
            sound = xxh3_64_hexdigest(data) == path.stem
            yield path, np.frombuffer(data, "<f4") if sound else None
