"""Spearman, Pearson, MSE, AUC and ordinal Krippendorff's alpha. An undefined figure is None."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainers.data.classes import listed
from trainers.data.pairs import Pairs
from trainers.data.scale import Scale, to_levels

_METRICS = ("spearman", "pearson", "mse", "alpha", "auc")


def ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. SciPy's own takes a second to import."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]


def pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    if len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return None
    first, second = first - first.mean(), second - second.mean()
    return float(np.clip(first @ second / np.sqrt((first @ first) * (second @ second)), -1, 1))


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    return pearson(ranks(first), ranks(second))


def auc(values: np.ndarray, positive: np.ndarray) -> float | None:
    """The area under the ROC curve, from the ranks (Mann-Whitney)."""
    count = int(positive.sum())
    if count in (0, len(values)):
        return None
    return float((ranks(values)[positive].mean() - (count + 1) / 2) / (len(values) - count))


def ordinal_alpha(values: np.ndarray, units: np.ndarray) -> float | None:
    """Agreement of the values given to each unit, of which every unit has two or more.

    The ordinal distance between two values is the difference of their mean ranks.
    """
    ranked = ranks(values)
    if not (total := np.square(ranked - ranked.mean()).sum()):
        return None
    sizes = np.bincount(units)
    within = np.bincount(units, np.square(ranked - (np.bincount(units, ranked) / sizes)[units]))
    return float(1 - (len(values) - 1) / len(values) * (within * sizes / (sizes - 1)).sum() / total)


def score(predictions: np.ndarray, pairs: Pairs) -> dict[str, Any]:
    """All the metrics. With groups, each is scored apart and the top level is their plain mean.

    A group with constant labels has no correlation for any model, and is left out of that mean.
    A group with constant predictions counts as 0, so that a model gains nothing by failing on it.
    """
    labels, groups, levels = pairs.labels, pairs.groups, Scale.of(pairs).levels
    if (groups == "").all():
        return _score(predictions, labels, levels)
    masks = {name: groups == name for name in np.unique(groups).tolist()}
    parts = {name: _score(predictions[mask], labels[mask], levels) for name, mask in masks.items()}
    undefined = [name for name, part in parts.items() if "reason" in part]
    failed = [name for name in undefined if np.ptp(labels[masks[name]])]
    report: dict[str, Any] = {"n": len(labels)}
    for metric in [name for name in _METRICS if name in next(iter(parts.values()))]:
        defined = [part[metric] for part in parts.values() if part[metric] is not None]
        zeros = [0.0 for name in failed if parts[name][metric] is None]
        report[metric] = float(np.mean(defined + zeros)) if defined else None
    reasons = []
    if failed:
        reasons.append(f"in {listed(failed)}, the predictions are constant, which counts as 0")
    if unscored := sorted({*undefined} - {*failed}):
        reasons.append(
            f"in {listed(unscored)}, the labels are constant or there is only one pair, "
            "so the mean correlations leave that out"
        )
    return report | ({"reason": "; ".join(reasons)} if reasons else {}) | {"groups": parts}


def _score(
    predictions: np.ndarray, labels: np.ndarray, levels: np.ndarray | None
) -> dict[str, Any]:
    report: dict[str, Any] = {
        "n": len(labels),
        "spearman": spearman(predictions, labels),
        "pearson": pearson(predictions, labels),
        "mse": float(np.mean(np.square(predictions - labels))),
    }
    if levels is not None:
        # A prediction of a step that these labels happen to lack is still that step.
        whole = (predictions == np.round(predictions)).all()
        both = np.concatenate([labels, predictions if whole else to_levels(predictions, levels)])
        report["alpha"] = ordinal_alpha(both, np.tile(np.arange(len(labels)), 2))
        if levels.tolist() == [0, 1]:
            report["auc"] = auc(predictions, labels == 1)
    if report["spearman"] is None:
        constant = "labels" if not np.ptp(labels) else "predictions"
        cause = "there is only one pair" if len(labels) < 2 else f"the {constant} are constant"
        report["reason"] = f"{cause}, so no correlation is defined"
    return report
