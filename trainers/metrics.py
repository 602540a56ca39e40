"""The metrics. Each is one function of an outcome and the rows' weights.

A weight says how often a row is counted. A score counts each row once, and the bootstrap asks for
many weightings at a time, so that values are sorted once for all its draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedcache import UsageError
from trainers import ranking

# From weights (rows, draws) to values (draws,), which are NaN where the labels define none.
Weighted = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Outcome:
    """Labels beside predictions, as a task lays them out for its metrics."""

    truth: np.ndarray  # Scores, or bool (rows, classes).
    predicted: np.ndarray  # Likewise.
    losses: Any = None  # Each row's squared error or log loss.
    vote_losses: Any = None  # Its log loss against the shares of the votes.
    levels: Any = None  # The predictions on the levels of the labels' scale.
    is_positive: Any = None  # With two labels: which rows have the positive one,
    said_positive: Any = None  # which are predicted to,
    positive_scores: Any = None  # and how surely.
    queries: Any = None  # For ranking: each row's query,
    gains: Any = None  # and its relevance, from 0.

    def take(self, rows: np.ndarray) -> Outcome:
        return replace(self, **{name: x[rows] for name, x in vars(self).items() if x is not None})


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    kinds: Set[str]  # It suits the labels that are of any of these, as `Task.kinds` names them.
    of: Callable[[Outcome], Weighted | None]  # None where it needs probabilities that are lacking.
    bounds: tuple[float, float] = (0, 1)
    sign: int = 1  # It is -1 where lower is better.
    is_correlation: bool = False
    ranks: bool = True  # Whether it may choose models. It may not if a run lacks what it needs.
    by_order: bool = False  # Whether only the order of the predictions counts.
    within_queries: bool = False
    of_positive: bool = False  # Whether it depends on which of two classes is the positive one.

    def value(self, outcome: Outcome) -> float | None:
        """With each row counted once. Constant predictions have no correlation."""
        weighted = self.of(outcome)
        if weighted is None or (self.is_correlation and not np.ptp(outcome.predicted)):
            return None
        value = float(weighted(np.ones((len(outcome.truth), 1)))[0])
        return None if math.isnan(value) else value

    def key(self, value: float | None) -> float:
        """Sorts the best value first, and an undefined one last."""
        return math.inf if value is None else -self.sign * value


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, otherwise, float), where=bottom > 0)


def _sums(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("rd,rd,rd->d", weights, first, second)


def _mean(values: np.ndarray | None) -> Weighted | None:
    return None if values is None else lambda weights: _ratio(values @ weights, weights.sum(axis=0))


def centred_ranks(values: np.ndarray) -> Weighted:
    """Each row's rank in each draw, less the mean rank, and doubled. Ties share theirs."""
    order = np.argsort(values, kind="stable")
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    lasts = counts.cumsum() - 1

    def centred(weights: np.ndarray) -> np.ndarray:
        upto = weights.take(order, axis=0).cumsum(axis=0)
        upto = upto if len(lasts) == len(values) else upto.take(lasts, axis=0)
        ranks = upto - upto[-1]
        ranks[1:] += upto[:-1]
        return ranks.take(inverse, axis=0)

    return centred


def _deviations(values: np.ndarray) -> Weighted:
    def centred(weights: np.ndarray) -> np.ndarray:
        # Measured from a row that was drawn, so that equal values give exactly 0.
        shifted = values[:, None] - values[weights.argmax(axis=0)]
        return shifted - _ratio((weights * shifted).sum(axis=0), weights.sum(axis=0), 0)

    return centred


def _correlation(name: str, centre: Callable[[np.ndarray], Weighted]) -> Metric:
    """In a draw, constant predictions count as 0, as they do in a mean over groups."""

    def of(outcome: Outcome) -> Weighted:
        predictions, labels = centre(outcome.predicted), centre(outcome.truth)

        def correlation(weights: np.ndarray) -> np.ndarray:
            x, y = predictions(weights), labels(weights)
            spread = _sums(weights, y, y)
            found = _ratio(_sums(weights, x, y), np.sqrt(_sums(weights, x, x) * spread), 0)
            return np.where(spread > 0, found.clip(-1, 1), np.nan)

        return correlation

    return Metric(
        name, name.capitalize(), {"score"}, of, (-1, 1), is_correlation=True, by_order=True
    )


def _auc(outcome: Outcome) -> Weighted | None:
    """From the ranks (Mann-Whitney)."""
    if outcome.positive_scores is None:
        return None
    ranks, positive = centred_ranks(outcome.positive_scores), outcome.is_positive

    def auc(weights: np.ndarray) -> np.ndarray:
        couples = (positive @ weights) * (~positive @ weights)
        return 0.5 + _ratio(positive @ (weights * ranks(weights)), 2 * couples)

    return auc


def _alpha(outcome: Outcome) -> Weighted:
    """Ordinal Krippendorff's alpha, with the labels and the predictions as two raters."""
    ranks = centred_ranks(np.concatenate([outcome.levels, outcome.truth]))

    def alpha(weights: np.ndarray) -> np.ndarray:
        twice = np.vstack([weights, weights])
        ranked, count = ranks(twice), twice.sum(axis=0)
        apart = ranked[: len(weights)] - ranked[len(weights) :]
        within, total = _sums(weights, apart, apart), _sums(twice, ranked, ranked)
        return 1 - _ratio((count - 1) * within, count * total)

    return alpha


def _accuracy(outcome: Outcome) -> Weighted | None:
    return _mean((outcome.truth == outcome.predicted).all(axis=1).astype(float))


def _f1(truth: np.ndarray, predicted: np.ndarray, micro: bool = False) -> Weighted:
    """The mean over the classes that are in the labels or the predictions, or of all as one."""
    hits, named = 2.0 * (truth & predicted), truth.astype(float) + predicted
    if micro:
        hits, named = hits.sum(axis=1, keepdims=True), named.sum(axis=1, keepdims=True)

    def f1(weights: np.ndarray) -> np.ndarray:
        counts = named.T @ weights
        each = _ratio(hits.T @ weights, counts, 0)
        found = _ratio(each.sum(axis=0), (counts > 0).sum(axis=0), 0)
        return np.where(weights.any(axis=0), found, np.nan)

    return f1


def _positive_f1(outcome: Outcome) -> Weighted:
    return _f1(outcome.is_positive[:, None], outcome.said_positive[:, None])


def _ranking(name: str, title: str, kinds: Set[str], measure: Any) -> Metric:
    """The mean over the queries that have a relevant row. A query's rows are drawn together."""

    def of(outcome: Outcome) -> Weighted | None:
        if outcome.positive_scores is None:
            return None
        given = outcome.queries, outcome.positive_scores, outcome.gains
        rows, values = ranking.by_query(measure, *given)
        return lambda weights: _ratio(values @ weights[rows], weights[rows].sum(axis=0))

    return Metric(
        name,
        title,
        {"two classes", *kinds},
        of,
        by_order=True,
        within_queries=True,
        of_positive=True,
    )


_CLASSES, _UNBOUNDED = {"class", "multilabel"}, (0, math.inf)
METRICS = {
    metric.name: metric
    for metric in (
        _correlation("spearman", centred_ranks),
        _correlation("pearson", _deviations),
        Metric("mse", "MSE", {"score"}, lambda x: _mean(x.losses), _UNBOUNDED, -1),
        Metric("alpha", "Alpha", {"levels"}, _alpha, (-1, 1)),
        Metric("micro_f1", "Micro-F1", {"multilabel"}, lambda x: _f1(x.truth, x.predicted, True)),
        Metric("accuracy", "Accuracy", _CLASSES, _accuracy),
        Metric("macro_f1", "Macro-F1", _CLASSES, lambda x: _f1(x.truth, x.predicted)),
        Metric("f1", "F1", {"two classes"}, _positive_f1, of_positive=True),
        Metric("auc", "AUC", {"two classes", "0 and 1"}, _auc, by_order=True),
        _ranking("map", "MAP", {"grades"}, ranking.average_precision),
        _ranking("mrr", "MRR", {"grades"}, ranking.reciprocal_rank),
        _ranking("ndcg", "nDCG", {"score"}, ranking.ndcg),
        Metric("log_loss", "Log loss", _CLASSES, lambda x: _mean(x.losses), _UNBOUNDED, -1),
        Metric(
            "vote_log_loss", "Vote loss", {"votes"}, lambda x: _mean(x.vote_losses), ranks=False
        ),
    )
}


def metrics_for(kinds: Set[str]) -> list[Metric]:
    return [metric for metric in METRICS.values() if metric.kinds & kinds]


def choose_metric(name: str, kinds: Set[str]) -> Metric:
    if name not in (names := [metric.name for metric in metrics_for(kinds) if metric.ranks]):
        raise UsageError(
            f"these labels have no metric {name!r}; use one of {', '.join(names)}, or see --task."
        )
    return METRICS[name]


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    return METRICS["spearman"].value(Outcome(second, first))
