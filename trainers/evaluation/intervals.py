"""Bootstrap intervals, and paired tests."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainers import validation
from trainers.data.pairs import Pairs
from trainers.data.scale import Scale
from trainers.evaluation.weighted import System, figure, merit
from trainers.tasks import Task
from trainers.validation import Split

log = logging.getLogger(__name__)

_MIN_UNITS = 5  # With fewer, the resamples hardly differ and an interval is far too narrow.
_BLOCK_CELLS = 100_000  # Rows times draws at once; so many stay in the processor's cache.
_MIN_BLOCK = 8
_CORRELATIONS = ("spearman", "pearson")


def units_of(pairs: Pairs) -> Split:
    """The sets of linked rows, which are drawn whole. The rows' order does not change them."""
    if len(pairs) < _MIN_UNITS:
        return Split(np.zeros(len(pairs), int), np.arange(len(pairs)), "row", ())
    keys = [repr((row.texts, row.label)) for row in pairs.rows]
    order = sorted(range(len(pairs)), key=keys.__getitem__)
    split, back = validation.assign_folds(pairs.take(order), _MIN_UNITS, 0), np.argsort(order)
    return Split(split.parts[back], split.units[back], split.by, split.broken)


def usual_resamples(rows: int) -> int:
    """A thousand, and down to 200 for the large sets, whose intervals are narrow anyway."""
    return min(1000, max(200, 2_000_000 // rows))


def bootstrap(
    task: Task,
    systems: Sequence[Sequence[np.ndarray | System]],
    pairs: Pairs,
    resamples: int,
    metric: str | None = None,
) -> tuple[np.ndarray, str] | None:
    """As `resample`, with what was resampled, and with warnings."""
    split = units_of(pairs)
    seeds = [[x if isinstance(x, System) else System(task, x) for x in each] for each in systems]
    draws = resample(metric or task.metric, seeds, pairs, split.units, resamples)
    if draws is None:
        log.warning(
            "There are no intervals or p-values: by %s, the scored pairs or a group of them form "
            "fewer than the %d independent sets that the bootstrap needs.",
            *(split.by, _MIN_UNITS),
        )
        return None
    split.warn("The bootstrap resamples")
    return draws, split.by


def resample(
    metric: str,
    systems: Sequence[Sequence[System]],
    pairs: Pairs,
    units: np.ndarray,
    resamples: int,
) -> np.ndarray | None:
    """Return (systems, resamples) of the metric's mean over the groups; None with too few units.

    A system is given under each of its seeds. Whole units are drawn within each stratum, and all
    systems get the same draws.
    """
    groups = [np.flatnonzero(pairs.groups == name) for name in np.unique(pairs.groups)]
    if metric in _CORRELATIONS:
        groups = [rows for rows in groups if np.ptp(pairs.labels[rows])]
    if not groups:
        return None
    stratum = validation.find_strata(units, pairs.groups, [1 / _MIN_UNITS] * _MIN_UNITS)
    scored = np.unique(stratum[units[np.concatenate(groups)]])
    strata = [np.flatnonzero(stratum == number) for number in scored]
    if min(map(len, strata)) < _MIN_UNITS:
        return None
    levels = Scale.of(pairs).levels if metric == "alpha" else None
    figures = [
        [[figure(metric, each.take(rows), own, levels) for each in seeds] for seeds in systems]
        for rows, own in zip(groups, map(pairs.take, groups), strict=True)
    ]
    random, blocks = np.random.default_rng(0), []
    step = max(_MIN_BLOCK, _BLOCK_CELLS // max(map(len, groups)))
    step = min(step, max(_MIN_BLOCK, 40 * _BLOCK_CELLS // len(stratum)))
    for start in range(0, resamples, step):
        counts = _draw(random, strata, len(stratum), min(step, resamples - start))
        total, shares = np.zeros((2, len(systems), counts.shape[1]))
        for rows, own in zip(groups, figures, strict=True):
            weights = counts.take(units[rows], axis=0)
            found = np.array([np.mean([each(weights) for each in seeds], axis=0) for seeds in own])
            # A group within one unit always scores the same, and counts as often as it is drawn.
            share = np.isfinite(found) * (1 if np.ptp(units[rows]) else weights[0])
            total, shares = total + share * np.nan_to_num(found), shares + share
        blocks.append((total / np.maximum(1, shares))[:, shares.all(axis=0)])
    draws = np.hstack(blocks)  # Without those in which the labels define no figure.
    return draws if 2 * draws.shape[1] >= resamples else None


def _draw(random: Any, strata: list[np.ndarray], units: int, draws: int) -> np.ndarray:
    """Return (units, draws): how often each was drawn."""
    counts = np.zeros((units, draws))
    for own in strata:
        cells = random.integers(len(own), size=(len(own), draws)) * draws + np.arange(draws)
        counts[own] = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    return counts


def interval(scores: np.ndarray) -> list[float]:
    return [float(bound) for bound in np.percentile(scores, [2.5, 97.5])]


def score_interval(metric: str, scores: np.ndarray, units: int) -> list[float] | None:
    """Resamples that all score the same show no certainty, so they give no interval.

    An accuracy of 0 or 1 gets the exact binomial one (Clopper-Pearson).
    """
    low, high = interval(scores)
    if high - low > 1e-12:
        return [low, high]
    if metric != "accuracy" or low not in (0, 1):
        return None
    bound = 0.025 ** (1 / units)
    return [bound, 1.0] if low else [0.0, 1 - bound]


def p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided: twice the share of draws on the rarer side of no difference."""
    rarer = min(int((first <= second).sum()), int((first >= second).sum()))
    return min(1.0, 2 * (rarer + 1) / (len(first) + 1))


def gain(metric: str, first: np.ndarray, second: np.ndarray) -> list[float]:
    """The interval of how much better the first is."""
    return interval(merit(metric, first - second))
