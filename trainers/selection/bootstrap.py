"""The one bootstrap. It draws whole units of linked rows, and the same ones for every system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs, queries_of, rows_by_group
from trainers.data.splits import Split, assign_folds, find_strata
from trainers.metrics import Metric
from trainers.predictions import Predictions

_MIN_UNITS = 5  # With fewer, the resamples hardly differ and an interval is far too narrow.
_BLOCK_CELLS = 100_000  # Rows times draws at once; so many stay in the processor's cache.
_MIN_BLOCK = 8


def units_of(pairs: Pairs, queries: bool = False) -> Split:
    """The sets of linked rows, which are drawn whole. The rows' order does not change them."""
    if queries:
        return Split(np.zeros(len(pairs), int), queries_of(pairs), "query")
    if len(pairs) < _MIN_UNITS:
        return Split(np.zeros(len(pairs), int), np.arange(len(pairs)), "row")
    order = np.lexsort((np.array(list(map(str, pairs.labels))), pairs.hashes[:, 0]))
    split, back = assign_folds(pairs.take(order), _MIN_UNITS, 0), np.argsort(order)
    return replace(split, parts=split.parts[back], units=split.units[back])


def resample(
    metric: Metric,
    systems: Sequence[Sequence[Predictions]],
    units: np.ndarray,
    resamples: int | None = None,
) -> np.ndarray | None:
    """Return (systems, resamples) of the metric's mean over the groups; None with too few units.

    There are usually a thousand, and down to 200 for large sets, whose intervals are narrow anyway.
    """
    first = systems[0][0]
    resamples = resamples or min(1000, max(200, 2_000_000 // len(first)))
    groups = {
        name: rows
        for name, rows in rows_by_group(first.pairs).items()
        if not metric.is_correlation or np.ptp(first.by_group[name].truth)
    }
    if not groups:
        return None
    stratum = find_strata(units, first.pairs.groups, [1 / _MIN_UNITS] * _MIN_UNITS)
    scored = np.unique(stratum[units[np.concatenate(list(groups.values()))]])
    strata = [np.flatnonzero(stratum == number) for number in scored]
    if min(map(len, strata)) < _MIN_UNITS:
        return None
    weighted: list[Any] = [
        [[metric.of(each.by_group[name]) for each in seeds] for seeds in systems] for name in groups
    ]
    random, blocks = np.random.default_rng(0), []
    step = max(_MIN_BLOCK, _BLOCK_CELLS // max(map(len, groups.values())))
    step = min(step, max(_MIN_BLOCK, 40 * _BLOCK_CELLS // len(stratum)))
    for start in range(0, resamples, step):
        counts = _draw(random, strata, len(stratum), min(step, resamples - start))
        total, shares = np.zeros((2, len(systems), counts.shape[1]))
        for rows, own in zip(groups.values(), weighted, strict=True):
            weights = counts.take(units[rows], axis=0)
            found = np.array([np.mean([each(weights) for each in seeds], axis=0) for seeds in own])
            # A group within one unit always scores the same, and counts as often as it is drawn.
            share = np.isfinite(found) * (1 if np.ptp(units[rows]) else weights[0])
            total, shares = total + share * np.nan_to_num(found), shares + share
        blocks.append((total / np.maximum(1, shares))[:, shares.all(axis=0)])
    draws = np.hstack(blocks)  # Without those in which the labels define no figure.
    if 2 * draws.shape[1] < resamples:
        return None
    centres = draws.mean(axis=1, keepdims=True)
    folds = max(seeds[0].folds for seeds in systems)
    return centres + _widening(sum(map(len, strata)), folds) * (draws - centres)


def _widening(units: int, folds: int) -> float:
    """The plain bootstrap is too sure of few units, as the normal is beside Student's t.

    It is also too sure of folds. Each row is then scored by a model of the others and teaches the
    models that score them, which doubles the variance where there is nothing to learn.
    """
    from scipy.special import ndtri, stdtrit

    few = (units / (units - 1)) ** 0.5 * stdtrit(units - 1, 0.975) / ndtri(0.975)
    return float(few * (2**0.5 if folds > 1 else 1))


def _draw(random: Any, strata: list[np.ndarray], units: int, draws: int) -> np.ndarray:
    """Return (units, draws): how often each was drawn."""
    counts = np.zeros((units, draws))
    for own in strata:
        cells = random.integers(len(own), size=(len(own), draws)) * draws + np.arange(draws)
        counts[own] = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    return counts
