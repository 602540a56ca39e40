"""Bootstrap intervals, and a paired test against the best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainers.data.pairs import Pairs
from trainers.evaluation.metrics import spearman
from trainers.validation import clusters


def resampled_scores(
    systems: Sequence[Sequence[np.ndarray]], pairs: Pairs, resamples: int, seed: int = 0
) -> np.ndarray:
    """Return (systems, resamples) of Spearman, averaged over groups and each system's seeds.

    Whole blocks are drawn, since their pairs are not independent; all systems get the same draws.
    """
    random, units = np.random.default_rng(seed), clusters(pairs, texts=False)
    groups = [np.flatnonzero(pairs.groups == name) for name in np.unique(pairs.groups)]
    # As in the score itself, a group with no correlation to give is left out.
    groups = [rows for rows in groups if np.ptp(pairs.labels[rows])]
    scores = np.zeros((len(systems), resamples))
    for rows in groups:
        own = np.unique(units[rows], return_inverse=True)[1]
        count = own.max() + 1
        for draw in range(resamples):
            taken = np.repeat(
                rows, np.bincount(random.integers(count, size=count), minlength=count)[own]
            )
            for number, seeds in enumerate(systems):
                values = [spearman(each[taken], pairs.labels[taken]) or 0.0 for each in seeds]
                scores[number, draw] += np.mean(values) / len(groups)
    return scores


def interval(scores: np.ndarray) -> list[float]:
    return [float(bound) for bound in np.percentile(scores, [2.5, 97.5])]


def p_value(best: np.ndarray, other: np.ndarray) -> float:
    """Two-sided: twice the share of draws in which the order of the two does not hold."""
    return min(1.0, 2 * (int((best <= other).sum()) + 1) / (len(best) + 1))
