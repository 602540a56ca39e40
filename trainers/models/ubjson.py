"""A booster in XGBoost's own format, UBJSON, read into plain arrays without XGBoost."""

from __future__ import annotations

import io
import json
from typing import Any

import numpy as np

from trainers.features.extraction import Arrays
from trainers.models import trees

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def booster_arrays(booster: bytes) -> Arrays:
    """As `trees.boosted` reads them."""
    learner = _read(io.BytesIO(booster))["learner"]
    model = learner["gradient_booster"]["model"]
    outputs = np.array(model["tree_info"], int)
    # One number before XGBoost 3.1, and a list of them since.
    start = json.loads(learner["learner_model_param"]["base_score"]) + np.zeros(outputs.max() + 1)
    return trees.to_arrays(list(map(_tree, model["trees"]))) | {"outputs": outputs, "start": start}


def _tree(tree: dict[str, Any]) -> trees.Tree:
    """XGBoost goes right from its condition up, and keeps a leaf's value in its condition."""
    left, right = np.array(tree["left_children"], int), np.array(tree["right_children"], int)
    condition = np.array(tree["split_conditions"], np.float32)
    feature = np.where(left < 0, -1, tree["split_indices"])
    return trees.Tree(left, right, feature, np.nextafter(condition, np.float32("-inf")), condition)


def _read(stream: io.BytesIO, marker: bytes | None = None) -> Any:
    """The parts of the format that XGBoost writes."""
    marker = marker or stream.read(1)
    if marker in _NUMBERS:
        return _numbers(stream, marker, 1).item()
    if marker == b"S":
        return stream.read(_read(stream)).decode()
    if marker == b"{":
        markers = iter(lambda: stream.read(1), b"}")
        return {stream.read(_read(stream, each)).decode(): _read(stream) for each in markers}
    if marker != b"[":
        return _CONSTANTS[marker]
    if stream.read(1) == b"#":
        return [_read(stream) for _ in range(_read(stream))]
    kind, _ = stream.read(1), stream.read(1)  # `$`, the items' type, `#` and their number.
    return _numbers(stream, kind, _read(stream))


def _numbers(stream: io.BytesIO, marker: bytes, count: int) -> np.ndarray:
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype)
