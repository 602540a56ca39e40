"""Each metric under many weightings of the same rows at once, which makes a bootstrap quick.

A weighting says how often each row is counted. Values are sorted once, not once for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.data.scale import Scale, to_levels
from trainers.tasks import Classes, Task

LOWER_IS_BETTER = ("mse", "log_loss")
# From weights (rows, draws) to figures (draws,), which are NaN where the labels define none.
Figure = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class System:
    """A model's outputs for some rows. `decided` overrules the classes that they would give."""

    task: Task
    outputs: Any  # None where there are only the decided classes.
    decided: Sequence[Any] | None = None

    def take(self, rows: np.ndarray) -> System:
        outputs = None if self.outputs is None else self.outputs[rows]
        decided = None if self.decided is None else [self.decided[row] for row in rows.tolist()]
        return System(self.task, outputs, decided)

    def predictions(self) -> list[Any]:
        return self.task.decide(self.outputs) if self.decided is None else list(self.decided)

    def score(self, pairs: Pairs) -> dict[str, Any]:
        if isinstance(self.task, Classes):
            return self.task.score_decided(self.predictions(), self.outputs, pairs)
        return self.task.score(self.outputs, pairs)


def choose_metric(metric: str | None, task: Task, pairs: Pairs) -> str:
    """The metric that was asked for, if these labels have it; or else the task's own."""
    if task.name == "score":
        levels = Scale.of(pairs).levels
        names = ["spearman", "pearson", "mse"]
        if levels is not None:
            names += ["alpha", "auc"] if levels.tolist() == [0, 1] else ["alpha"]
    else:
        names = list(dict.fromkeys([task.metric, "accuracy", "macro_f1", "log_loss"]))
        if (task.name, len(task.classes)) == ("class", 2):
            names += ["f1", "auc"]
    if metric is not None and metric not in names:
        raise UsageError(f"these labels have no metric {metric!r}; use one of {', '.join(names)}.")
    return metric or task.metric


def merit(metric: str, value: Any) -> Any:
    """The value with the sign that makes higher better. An undefined one is the worst."""
    if value is None:
        return -np.inf
    return -value if metric in LOWER_IS_BETTER else value


def figure(metric: str, system: System, pairs: Pairs, levels: np.ndarray | None) -> Figure:
    """`levels` are those of the labels' scale, for alpha."""
    task, outputs = system.task, system.outputs
    if metric in LOWER_IS_BETTER:
        return _mean(task.losses(outputs, task.truth(pairs)))
    if isinstance(task, Classes):
        if metric == "auc":
            return _auc(outputs[:, 1], task.marks(pairs.labels)[:, 1])
        return _of_decisions(metric, task, system.predictions(), pairs)
    if metric == "auc":
        return _auc(outputs, pairs.labels == 1)
    if metric == "alpha":
        whole = (outputs == np.round(outputs)).all()
        rounded = outputs if whole or levels is None else to_levels(outputs, levels)
        return _alpha(rounded, pairs.labels)
    centre = _ranks if metric == "spearman" else _deviations
    return _correlation(centre(outputs), centre(pairs.labels))


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, otherwise, float), where=bottom > 0)


def _sums(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("rd,rd,rd->d", weights, first, second)


def _mean(values: np.ndarray) -> Figure:
    return lambda weights: _ratio(values @ weights, weights.sum(axis=0))


def _ranks(values: np.ndarray) -> Figure:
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


def _deviations(values: np.ndarray) -> Figure:
    def centred(weights: np.ndarray) -> np.ndarray:
        # Measured from a row that was drawn, so that equal values give exactly 0.
        shifted = values[:, None] - values[weights.argmax(axis=0)]
        return shifted - _ratio((weights * shifted).sum(axis=0), weights.sum(axis=0), 0)

    return centred


def _correlation(predictions: Figure, labels: Figure) -> Figure:
    """Constant predictions count as 0, as they do in a mean over groups."""

    def correlation(weights: np.ndarray) -> np.ndarray:
        x, y = predictions(weights), labels(weights)
        spread = _sums(weights, y, y)
        found = _ratio(_sums(weights, x, y), np.sqrt(_sums(weights, x, x) * spread), 0)
        return np.where(spread > 0, found.clip(-1, 1), np.nan)

    return correlation


def _auc(values: np.ndarray, positive: np.ndarray) -> Figure:
    ranks = _ranks(values)

    def auc(weights: np.ndarray) -> np.ndarray:
        couples = (positive @ weights) * (~positive @ weights)
        return 0.5 + _ratio(positive @ (weights * ranks(weights)), 2 * couples)

    return auc


def _alpha(predictions: np.ndarray, labels: np.ndarray) -> Figure:
    ranks = _ranks(np.concatenate([predictions, labels]))

    def alpha(weights: np.ndarray) -> np.ndarray:
        twice = np.vstack([weights, weights])
        ranked, count = ranks(twice), twice.sum(axis=0)
        apart = ranked[: len(labels)] - ranked[len(labels) :]
        within, total = _sums(weights, apart, apart), _sums(twice, ranked, ranked)
        return 1 - _ratio((count - 1) * within, count * total)

    return alpha


def _of_decisions(metric: str, task: Classes, decided: Sequence[Any], pairs: Pairs) -> Figure:
    wider = replace(task, classes=(*task.classes, *task.unseen([*pairs.labels, *decided])))
    truth, predicted = wider.marks(pairs.labels), wider.marks(decided)
    if metric == "accuracy":
        return _mean((truth == predicted).all(axis=1).astype(float))
    hits, named = 2.0 * (truth & predicted), truth.astype(float) + predicted
    if metric == "micro_f1":
        hits, named = hits.sum(axis=1, keepdims=True), named.sum(axis=1, keepdims=True)
    elif metric == "f1":
        hits, named = hits[:, 1:2], named[:, 1:2]

    def f1(weights: np.ndarray) -> np.ndarray:
        counts = named.T @ weights
        each = _ratio(hits.T @ weights, counts, 0)
        found = _ratio(each.sum(axis=0), (counts > 0).sum(axis=0), 0)
        return np.where(weights.any(axis=0), found, np.nan)

    return f1
