"""Bootstrap intervals, and a paired test against the best."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from trainers import validation
from trainers.data.pairs import Pairs
from trainers.tasks import Task

log = logging.getLogger(__name__)

_MIN_UNITS = 5  # With fewer, the resamples hardly differ and an interval is far too narrow.


def bootstrap(
    task: Task, systems: Sequence[Sequence[np.ndarray]], pairs: Pairs, resamples: int, seed: int = 0
) -> tuple[np.ndarray, str] | None:
    """Return (systems, resamples) of the task's metric, and what was resampled.

    A system is its outputs under each seed. Whole units are drawn within each stratum, and all
    systems get the same draws. The result is None where there are too few units.
    """
    truth = task.truth(pairs)

    def defined(rows: np.ndarray) -> bool:
        return len(rows) > 0 and bool(task.classes or np.ptp(truth[rows]))

    groups = [np.flatnonzero(pairs.groups == name) for name in np.unique(pairs.groups)]
    groups = list(filter(defined, groups))
    if not groups:
        return None
    split = validation.assign_folds(pairs, _MIN_UNITS, seed)
    stratum = validation.find_strata(split.units, pairs.groups, [1 / _MIN_UNITS] * _MIN_UNITS)
    scored = np.unique(stratum[split.units[np.concatenate(groups)]])
    strata = [np.flatnonzero(stratum == number) for number in scored]
    if (fewest := min(map(len, strata))) < _MIN_UNITS:
        log.warning(
            "There are no intervals or p-values: by %s, the scored pairs or a group of them form "
            "%d independent sets, and the bootstrap needs %d.",
            split.by,
            fewest,
            _MIN_UNITS,
        )
        return None
    split.warn("The bootstrap resamples")

    def scores(rows: np.ndarray) -> np.ndarray:
        labels = truth[rows]
        return np.array(
            [
                np.mean([task.measure(each[rows], labels) or 0.0 for each in seeds])
                for seeds in systems
            ]
        )

    # A group within one unit always scores the same, and counts as often as it is drawn.
    fixed = [None if np.ptp(split.units[rows]) else scores(rows) for rows in groups]
    random, counts = np.random.default_rng(seed), np.zeros(len(stratum), int)
    draws = np.zeros((len(systems), resamples))
    for draw in range(resamples):
        for units in strata:
            drawn = random.integers(len(units), size=len(units))
            counts[units] = np.bincount(drawn, minlength=len(units))
        found = []
        for rows, known in zip(groups, fixed, strict=True):
            taken = np.repeat(rows, counts[split.units[rows]])
            if known is not None:
                found += [known] * (len(taken) // len(rows))
            elif defined(taken):
                found.append(scores(taken))
        draws[:, draw] = np.mean(found, axis=0) if found else 0.0
    return draws, split.by


def interval(scores: np.ndarray) -> list[float]:
    return [float(bound) for bound in np.percentile(scores, [2.5, 97.5])]


def p_value(best: np.ndarray, other: np.ndarray) -> float:
    """Two-sided: twice the share of draws in which the order of the two does not hold."""
    return min(1.0, 2 * (int((best <= other).sum()) + 1) / (len(best) + 1))
