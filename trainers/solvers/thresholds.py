"""Thresholds: between a scale's levels, fitted for Krippendorff's alpha, and on a probability."""

from __future__ import annotations

import numpy as np

_CANDIDATES = 100
_SWEEPS = 4
_MIN_GROUP_PAIRS = 50
_SHRINKAGE = 0.5  # How far a group's thresholds move toward the shared ones. Its own overfit.
_LOGITS = np.linspace(-4, 2, 61)  # The thresholds on a probability that are tried.
_BLUR = 0.3  # In logits.
_MIN_POSITIVES = 10
_HALF_TRUSTED = 30  # With so many positive rows, a class's threshold is half its own.


def fit(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int, levels: np.ndarray
) -> np.ndarray:
    """Return (groups + 1, levels - 1). The last row is for all pairs, and for unknown groups."""
    if len(levels) == 2:  # The score is then a probability, which no other cut would agree with.
        return np.full((count + 1, 1), levels.mean())
    # A label between two levels is divided between them.
    steps = np.stack([np.interp(labels, levels, peak) for peak in np.eye(len(levels))], 1)
    shared = _fit(scores, steps, len(levels))
    masks = [groups == number for number in range(count)]
    own = [
        _fit(scores[mask], steps[mask], len(levels)) if mask.sum() >= _MIN_GROUP_PAIRS else shared
        for mask in masks
    ]
    cuts = np.array([*own, shared]).reshape(len(own) + 1, -1)
    return cuts + _SHRINKAGE * (shared - cuts)


def apply(
    scores: np.ndarray, groups: np.ndarray, cuts: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    return levels[(scores[:, None] > cuts[groups]).sum(axis=1)]


def _fit(scores: np.ndarray, steps: np.ndarray, count: int) -> np.ndarray:
    """Start from the labels' own shares, then move one cut at a time."""
    edges = np.quantile(scores, np.linspace(0, 1, _CANDIDATES + 1))
    edges[0] -= 1e-9
    bins = np.searchsorted(edges, scores)
    below = np.zeros((_CANDIDATES + 2, count))  # Each step's labels at or below each edge.
    np.add.at(below, bins.clip(max=_CANDIDATES), steps)
    below = below.cumsum(axis=0)
    cuts = np.rint(below[-1].cumsum()[:-1] / len(steps) * _CANDIDATES).astype(int)

    def alpha(chosen: np.ndarray) -> float:
        table = np.diff(below[[0, *chosen, -1]], axis=0)  # predicted step by true step
        totals = table.sum(axis=0) + table.sum(axis=1)
        ranks = totals.cumsum() - totals / 2
        distances = np.square(ranks[:, None] - ranks)
        return float(-(table * distances).sum() / max(totals @ distances @ totals, 1e-12))

    for _ in range(_SWEEPS):
        for place in range(len(cuts)):
            bounds = [0, *cuts, _CANDIDATES]
            trials = np.tile(cuts, (bounds[place + 2] - bounds[place] + 1, 1))
            trials[:, place] = range(bounds[place], bounds[place + 2] + 1)
            cuts = max([cuts, *trials], key=alpha)
    return edges[cuts]


def for_f1(probabilities: np.ndarray, truth: np.ndarray) -> tuple[float, tuple[float, ...]]:
    """The threshold with the best F1 of all columns, and each one's own, shrunk toward that.

    Rows near a threshold count in part. The plain F1 is jagged, and its highest peak is chance.
    """
    from scipy.special import expit, logit

    logits = logit(probabilities.clip(1e-9, 1 - 1e-9)).astype(np.float32)
    hits, claims = np.zeros((2, len(_LOGITS), truth.shape[1]))
    for at, cut in enumerate(_LOGITS.astype(np.float32)):
        said = expit((logits - cut) / _BLUR)
        hits[at], claims[at] = (said * truth).sum(axis=0), said.sum(axis=0)
    counts = truth.sum(axis=0)
    shared = _LOGITS[(hits.sum(axis=1) / (claims + counts).sum(axis=1)).argmax()]
    shared = shared if counts.sum() >= _MIN_POSITIVES else 0.0
    best = _LOGITS[(hits / (claims + counts + 1e-9)).argmax(axis=0)]
    trust = np.where(counts >= _MIN_POSITIVES, counts / (counts + _HALF_TRUSTED), 0)
    own = expit(shared + trust * (best - shared)).round(4)
    return round(float(expit(shared)), 4), tuple(own.tolist())


def precision_recall(
    probabilities: np.ndarray, truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the recall and the precision at each threshold, and those, from the highest.

    A threshold lies half way between two distinct probabilities.
    """
    order = np.argsort(-probabilities, kind="stable")
    ranked, below = probabilities[order], np.append(probabilities[order][1:], 0.0)
    ends = np.flatnonzero(np.diff(ranked, append=-1))
    hits = truth[order].cumsum()[ends]
    return hits / max(1, truth.sum()), hits / (ends + 1), (ranked + below)[ends] / 2
