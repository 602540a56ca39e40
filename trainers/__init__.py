"""Trainers that turn cached vectors into scores or classes, for single texts or pairs."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.api.bundling import bundle
    from trainers.api.comparing import compare
    from trainers.api.distilling import distill
    from trainers.api.evaluating import evaluate
    from trainers.api.rating import raters
    from trainers.api.reviewing import review
    from trainers.api.training import train
    from trainers.api.tuning import tune
    from trainers.auditing.describing import stats
    from trainers.data.merging import merge
    from trainers.data.pairs import Pairs
    from trainers.data.reading import read_pairs
    from trainers.data.splits import folds, leaks, split
    from trainers.data.submissions import write_predictions
    from trainers.estimators import Classifier, Regressor
    from trainers.reports.listing import list_runs
    from trainers.reports.reporting import report
    from trainers.scoring import Scorer

__all__ = ["Pairs", "Scorer", "bundle", "compare", "evaluate", "read_pairs", "train"]
__all__ += ["folds", "leaks", "merge", "split", "stats", "write_predictions"]
__all__ += ["Classifier", "Regressor"]
__all__ += ["distill", "raters", "review"]
__all__ += ["list_runs", "report", "tune"]

_HOMES = {
    **dict.fromkeys(("Classifier", "Regressor"), "estimators"),
    "Scorer": "scoring",
    "bundle": "api.bundling",
    "compare": "api.comparing",
    "distill": "api.distilling",
    "evaluate": "api.evaluating",
    "merge": "data.merging",
    "raters": "api.rating",
    "review": "api.reviewing",
    "stats": "auditing.describing",
    "train": "api.training",
    "tune": "api.tuning",
    "list_runs": "reports.listing",
    "report": "reports.reporting",
    "write_predictions": "data.submissions",
    "Pairs": "data.pairs",
    "read_pairs": "data.reading",
    **dict.fromkeys(("folds", "leaks", "split"), "data.splits"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainers' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
