"""The probe of an API's space: the vector of a fixed text, which tells one model from another.

It is a sidecar file, so two caches that were copied together show their mixture.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from embedcache.errors import ModelError, StoreError
from embedcache.store import sidecars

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
    """A space's probes. A damaged one must not pass for none, which would let any model in."""
    sound, damaged = _read(folder)
    if damaged and not sound:
        raise StoreError(
            f"{damaged[0]} is damaged, so the model cannot be checked; run `embedcache verify "
            "--repair`, and then use the URL that filled this space first."
        )
    return sound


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
    path = sidecars.write(folder, SUFFIX, probe.astype("<f4").tobytes())
    try:
        check(folder, probe)  # Another process may have recorded one in the same moment.
    except OtherModel:
        path.unlink(missing_ok=True)
        raise


def audit(folder: Path, repair: bool) -> Iterator[tuple[str, str, bool]]:
    """Each problem's path and reason, and whether it was repaired."""
    for path in _read(folder)[1]:
        if repair:  # The next vector that the API gives brings a new one.
            path.unlink(missing_ok=True)
        yield str(path), "this probe is damaged", repair
    if _is_mixed(folder):
        yield str(folder), _MIXED.format(folder.name), False


def _is_mixed(folder: Path) -> bool:
    return not all(agree(*pair) for pair in combinations(_read(folder)[0], 2))


def _read(folder: Path) -> tuple[list[np.ndarray], list[Path]]:
    sound, damaged = sidecars.read(folder, SUFFIX)
    return [np.frombuffer(data, "<f4") for data in sound], damaged
