"""Trainers that turn cached vectors into scores or classes, for single texts or pairs."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.auditing.rating import raters
    from trainers.auditing.reviewing import review
    from trainers.comparing import compare
    from trainers.data.describing import stats
    from trainers.data.merging import merge
    from trainers.data.pairs import Pairs
    from trainers.data.reading import read_pairs
    from trainers.estimators import Classifier, Regressor
    from trainers.evaluation.evaluating import evaluate
    from trainers.evaluation.submissions import write_predictions
    from trainers.experiments.listing import list_runs
    from trainers.reports.reporting import report
    from trainers.runs import bundle
    from trainers.scoring import Scorer
    from trainers.training import train
    from trainers.tuning import tune
    from trainers.validation import folds, leaks, split

__all__ = ["Pairs", "Scorer", "bundle", "compare", "evaluate", "read_pairs", "train"]
__all__ += ["folds", "leaks", "merge", "split", "stats", "write_predictions"]
__all__ += ["Classifier", "Regressor"]
__all__ += ["raters", "review"]
__all__ += ["list_runs", "report", "tune"]

_HOMES = {
    **dict.fromkeys(("Classifier", "Regressor"), "estimators"),
    "Scorer": "scoring",
    "bundle": "runs",
    "compare": "comparing",
    "evaluate": "evaluation.evaluating",
    "merge": "data.merging",
    "raters": "auditing.rating",
    "review": "auditing.reviewing",
    "stats": "data.describing",
    "train": "training",
    "tune": "tuning",
    "list_runs": "experiments.listing",
    "report": "reports.reporting",
    "write_predictions": "evaluation.submissions",
    "Pairs": "data.pairs",
    "read_pairs": "data.reading",
    **dict.fromkeys(("folds", "leaks", "split"), "validation"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainers' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
