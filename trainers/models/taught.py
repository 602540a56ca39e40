"""Which rows a fine-tuned encoder was taught on, since its vectors give their labels away."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path

import numpy as np
from safetensors import safe_open

from trainers.data.pairs import Pairs
from trainers.models.base import WEIGHTS_FILE
from trainers.validation import pair_keys

log = logging.getLogger(__name__)

ARRAY = "taught"


def digests(sets: Iterable[Pairs], model: Path) -> np.ndarray:
    """The hashes of these rows, and of those that `model` was itself taught on."""
    return np.unique(np.concatenate([_stored(model), *map(_hashes, sets)]))


def warn_of_taught_rows(models: Iterable[str], parts: Mapping[str, Pairs]) -> None:
    for source in dict.fromkeys(models):
        if not len(known := _stored(Path(source))):
            continue
        for name, pairs in parts.items():
            if count := np.isin(_hashes(pairs), known).sum():
                log.warning(
                    "%s was fine-tuned on %d of the %d %s rows, so %s. Use rows that it has not "
                    "seen, or let `train auto --set fine_tune=MODEL` fine-tune in folds.",
                    *(source, count, len(pairs), "training" if name == "train" else name),
                    "the trainer will overrate it, and a score in folds or on a holdout is inflated"
                    if name == "train"
                    else "their score is inflated",
                )


def _hashes(pairs: Pairs) -> np.ndarray:
    """Equal for duplicates, as `data leaks` finds them."""
    lines = (repr(sorted(key)).encode() for key in pair_keys(pairs))  # type: ignore[type-var]
    return np.frombuffer(b"".join(blake2b(x, digest_size=8).digest() for x in lines), "<i8")


def _stored(model: Path) -> np.ndarray:
    if (path := model.expanduser() / WEIGHTS_FILE).is_file():
        with safe_open(path, "numpy") as file:
            if ARRAY in file.keys():  # noqa: SIM118
                return np.asarray(file.get_tensor(ARRAY))
    return np.empty(0, "<i8")
