"""From raters' votes to one label."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from itertools import combinations

Votes = Sequence[float]


def disagreement(votes: Votes) -> float:
    """The mean of |a - b| over all pairs of votes."""
    return statistics.fmean([abs(a - b) for a, b in combinations(votes, 2)])


# Each target's rule, and the votes that it needs.
RULES: dict[str, tuple[Callable[[Votes], float], int]] = {
    "mean": (statistics.fmean, 1),
    "median": (statistics.median, 1),
    "disagreement": (disagreement, 2),
}


def infer_target(labels: Sequence[float], votes: Sequence[Votes]) -> str | None:
    """Which target ready-made labels are, allowing for their rounding."""
    order = ("median", "mean", "disagreement") if all(x == int(x) for x in labels) else RULES
    for name in order:
        rule, needed = RULES[name]
        pairs = zip(labels, votes, strict=True)
        if all(len(cast) >= needed and abs(rule(cast) - label) < 0.006 for label, cast in pairs):
            return name
    return None
