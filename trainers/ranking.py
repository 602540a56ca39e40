"""MAP, MRR and nDCG of each query, as trec_eval defines them.

Rows with equal scores count as the mean over all their orders, so a file's order gives no credit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Ranked(NamedTuple):
    """For each row, in the order of the queries and then of falling scores."""

    query: np.ndarray
    rank: np.ndarray  # From 1.
    gains: np.ndarray
    tie: np.ndarray  # The number of its run of equal scores.
    tied: np.ndarray  # How many rows that run has,
    hits: np.ndarray  # how many relevant ones,
    place: np.ndarray  # how many of them come before this row,
    above: np.ndarray  # and how many relevant rows the query has before the run.

    @staticmethod
    def of(queries: np.ndarray, scores: np.ndarray, gains: np.ndarray) -> Ranked:
        """`queries` are numbered from 0."""
        order = np.lexsort((-scores, queries))
        query, scores, gains = queries[order], scores[order], gains[order]
        tie = np.cumsum(np.append(0, (np.diff(query) != 0) | (np.diff(scores) != 0)))
        every, before = np.arange(len(query)), np.append(0, np.cumsum(gains > 0))
        of_query, of_tie = np.searchsorted(query, query), np.searchsorted(tie, tie)
        counts = np.bincount(tie)[tie], np.bincount(tie, gains > 0)[tie]
        rest = every - of_tie, before[of_tie] - before[of_query]
        return Ranked(query, every - of_query + 1, gains, tie, *counts, *rest)


def average_precision(x: Ranked) -> np.ndarray:
    so_far = x.above + 1 + x.place * (x.hits - 1) / np.maximum(1, x.tied - 1)
    precisions = np.bincount(x.query, x.hits / x.tied * so_far / x.rank)
    return precisions / np.bincount(x.query, x.gains > 0)


def reciprocal_rank(x: Ranked) -> np.ndarray:
    from scipy.special import gammaln

    def log_choices(n: np.ndarray, k: np.ndarray) -> np.ndarray:
        return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))

    at = (x.above == 0) & (x.hits > 0) & (x.place <= x.tied - x.hits)  # It may be the first hit.
    tied, hits, place = x.tied[at], x.hits[at], x.place[at]
    chances = np.exp(log_choices(tied - place - 1, hits - 1) - log_choices(tied, hits))
    return np.bincount(x.query[at], chances / x.rank[at])


def ndcg(x: Ranked) -> np.ndarray:
    discounts, ideal = 1 / np.log2(1 + x.rank), x.gains[np.lexsort((-x.gains, x.query))]
    found = np.bincount(x.query, np.bincount(x.tie, x.gains)[x.tie] / x.tied * discounts)
    return found / np.bincount(x.query, ideal * discounts)


def by_query(
    measure: Callable[[Ranked], np.ndarray],
    queries: np.ndarray,
    scores: np.ndarray,
    gains: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of each query that has a relevant row, and that query's value."""
    rows = np.flatnonzero(np.isin(queries, queries[gains > 0]))
    if not len(rows):
        return rows, np.empty(0)
    _, first, numbers = np.unique(queries[rows], return_index=True, return_inverse=True)
    return rows[first], measure(Ranked.of(numbers, scores[rows], gains[rows]))
