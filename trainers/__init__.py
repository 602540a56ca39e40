"""Trainers that turn cached vectors into scores for pairs of texts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.comparing import compare
    from trainers.data.pairs import Pairs, read_pairs
    from trainers.evaluation.predictions import evaluate
    from trainers.runs import bundle
    from trainers.scoring import Scorer
    from trainers.training import train

__all__ = ["Pairs", "Scorer", "bundle", "compare", "evaluate", "read_pairs", "train"]

_HOMES = {
    "Pairs": "data.pairs",
    "Scorer": "scoring",
    "bundle": "runs",
    "compare": "comparing",
    "evaluate": "evaluation.predictions",
    "read_pairs": "data.pairs",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainers' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
