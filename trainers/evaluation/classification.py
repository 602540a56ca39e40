"""Accuracy, F1, AUC and log loss. An undefined figure is None.

Labels and predictions are bool (rows, classes), for one class a row as for several.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

TINY = 1e-15  # The least probability that a log loss counts.


def f1(truth: np.ndarray, predicted: np.ndarray, axis: int | None = 0) -> np.ndarray:
    """Each class's F1, or with no `axis` the micro-F1."""
    return 2 * (truth & predicted).sum(axis) / np.maximum(1, truth.sum(axis) + predicted.sum(axis))


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean over the classes that are in the labels or the predictions."""
    present = (truth | predicted).any(axis=0)
    return float(f1(truth, predicted)[present].mean()) if present.any() else 0.0


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The share of the rows that are wholly right."""
    return float((truth == predicted).all(axis=1).mean())


def by_class(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    right, actual, claimed = (
        each.sum(0).tolist() for each in (truth & predicted, truth, predicted)
    )
    return {
        name: {
            "n": count,
            "precision": hits / claims if claims else None,
            "recall": hits / count if count else None,
            "f1": 2 * hits / (count + claims),
        }
        for name, hits, count, claims in zip(names, right, actual, claimed, strict=True)
        if count or claims
    }


def threshold_for(precision: float, probabilities: np.ndarray, truth: np.ndarray) -> float | None:
    """The lowest threshold at which these predictions have that precision, if any does."""
    order = np.argsort(-probabilities, kind="stable")
    ranked, reached = probabilities[order], truth[order].cumsum() / np.arange(1, len(order) + 1)
    below = np.append(ranked[1:], 0.0)
    fitting = np.flatnonzero((reached >= precision) & (below < ranked))
    return float((ranked + below)[fitting[-1]] / 2) if len(fitting) else None


def precision_recall(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the recall and the precision at each distinct threshold, from the highest."""
    order = np.argsort(-probabilities, kind="stable")
    ends = np.flatnonzero(np.diff(probabilities[order], append=-1))
    hits = truth[order].cumsum()[ends]
    return hits / truth.sum(), hits / (ends + 1)
