"""Spearman, Pearson, MSE and ordinal Krippendorff's alpha. An undefined figure is None."""

from __future__ import annotations

from typing import Any

import numpy as np

MAX_LEVELS = 11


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


def levels_of(labels: np.ndarray) -> np.ndarray | None:
    """The scale's steps, if the labels are ordinal: whole numbers over a short range."""
    if (labels != np.round(labels)).any() or np.ptp(labels) >= MAX_LEVELS:
        return None
    return np.arange(labels.min(), labels.max() + 1)


def to_levels(predictions: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.floor(predictions + 0.5).clip(levels[0], levels[-1])


def score(predictions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """All the figures. With groups, each is scored apart and the top level is their plain mean."""
    levels = levels_of(labels)
    if (groups == "").all():
        return _score(predictions, labels, levels)
    parts = {
        name: _score(predictions[groups == name], labels[groups == name], levels)
        for name in np.unique(groups).tolist()
    }
    report: dict[str, Any] = {"n": len(labels)}
    for metric in ("spearman", "pearson", "mse", *["alpha"] * (levels is not None)):
        defined = [part[metric] for part in parts.values() if part[metric] is not None]
        report[metric] = float(np.mean(defined)) if defined else None
    if odd := [f"in {name}, {part['reason']}" for name, part in parts.items() if "reason" in part]:
        report["reason"] = "; ".join(odd) + "; the means leave that out"
    return report | {"groups": parts}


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
    if report["spearman"] is None:
        constant = "labels" if not np.ptp(labels) else "predictions"
        cause = "there is only one pair" if len(labels) < 2 else f"the {constant} are constant"
        report["reason"] = f"{cause}, so no correlation is defined"
    return report


def mean_spearman(predictions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """The headline figure alone, for choosing between models; an undefined one counts as 0."""
    masks = [groups == name for name in np.unique(groups)]
    return float(np.mean([spearman(predictions[mask], labels[mask]) or 0.0 for mask in masks]))
