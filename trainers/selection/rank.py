"""Scores with their intervals, and paired tests against the first of several systems."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainers.data.splits import Split
from trainers.metrics import Metric
from trainers.predictions import Predictions
from trainers.selection import bootstrap
from trainers.selection.baselines import ADVICE


class Standing(NamedTuple):
    interval: list[float] | None = None
    gap: list[float] | None = None  # The interval of how much better it is than the first.
    p_value: float | None = None  # Two-sided, of that gap.


def rank(
    metric: Metric,
    systems: Sequence[Sequence[Predictions]],
    units: np.ndarray,
    resamples: int | None = None,
) -> list[Standing]:
    """Each system is given under each of its seeds, and all are of the same rows."""
    draws = bootstrap.resample(metric, systems, units, resamples)
    if draws is None:
        return [Standing()] * len(systems)
    standings = [Standing(_score_interval(metric, draws[0], units))]
    for own in draws[1:]:
        gaps = metric.sign * (own - draws[0])
        rarer = min(int((gaps <= 0).sum()), int((gaps >= 0).sum()))
        p_value = min(1.0, 2 * (rarer + 1) / (len(gaps) + 1))
        standings.append(Standing(_score_interval(metric, own, units), _interval(gaps), p_value))
    return standings


def assess(
    predictions: Predictions,
    metric: Metric,
    baselines: Iterable[tuple[str, Predictions]],
    units: Split,
) -> dict[str, Any]:
    """All the metrics; and for `metric`, its interval and its gain over the best baseline."""
    scores = predictions.scores()
    name, baseline = min(baselines, key=lambda each: metric.key(each[1].score(metric)))
    value, floor = scores.get(metric.name), baseline.score(metric) or 0.0
    own = Standing()
    if value is not None:
        _, own = rank(metric, [[baseline], [predictions]], units.units)
    if own.interval and units.broken:
        units.warn("The bootstrap resamples")
    (low, high), (least, most) = own.interval or (None, None), own.gap or (None, None)
    scores |= {"metric": metric.name, "interval_low": low, "interval_high": high}
    scores |= {"resampled_by": units.by, "baseline": floor, "baseline_name": name}
    scores |= {"gain_low": least, "gain_high": most, "p_vs_baseline": own.p_value}
    loses = value is not None and metric.key(value) > metric.key(floor) + 1e-3 * abs(floor)
    return scores | ({"advice": ADVICE.get(name, ADVICE[None])} if loses else {})


def _interval(draws: np.ndarray) -> list[float]:
    return [float(bound) for bound in np.percentile(draws, [2.5, 97.5])]


def _score_interval(metric: Metric, draws: np.ndarray, units: np.ndarray) -> list[float] | None:
    """Resamples that all score the same show no certainty, so they give no interval.

    An accuracy of 0 or 1 gets the exact binomial one (Clopper-Pearson).
    """
    low, high = _interval(draws.clip(*metric.bounds))
    if high - low > 1e-12:
        return [low, high]
    if metric.name != "accuracy" or low not in (0, 1):
        return None
    bound = 0.025 ** (1 / (int(units.max()) + 1))
    return [bound, 1.0] if low else [0.0, 1 - bound]
