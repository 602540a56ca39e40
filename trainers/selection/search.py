"""The one loop over trials, and the search that picks the best of several pipelines."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from embedcache import InputError, UsageError
from trainers import pacing
from trainers.data.splits import Split
from trainers.dataset import Dataset
from trainers.metrics import METRICS, Metric
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection.cross_fit import cost_of, cross_fit, usual_split

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Tried(Generic[T, R]):
    trial: T
    result: R
    seconds: float


def search(
    trials: Sequence[T], attempt: Callable[[T], R], deadline: float = math.inf
) -> tuple[list[Tried[T, R]], list[tuple[T, Exception]]]:
    """Try each in turn until the deadline, which holds only once one has been finished.

    Return those that were finished, and those that were refused.
    """
    finished, refused = list[Tried[T, R]](), list[tuple[T, Exception]]()
    for trial in pacing.steps(trials, "Searching"):
        started = time.monotonic()
        try:
            with pacing.deadline(deadline if finished else math.inf):
                pacing.check_time()
                result = attempt(trial)
        except pacing.OutOfTime:
            pacing.check_time()  # It may be the deadline of a search around this one.
            break
        except (UsageError, InputError) as error:
            refused.append((trial, error))
        else:
            finished.append(Tried(trial, result, round(time.monotonic() - started, 2)))
    if not finished:
        raise refused[0][1]
    return finished, refused


class Trial(NamedTuple):
    about: dict[str, Any]
    pipelines: list[Pipeline]  # One for each seed. The first is the one that may be shipped.


class Search:
    """A search is itself a pipeline: its score comes from `cross_fit` around it.

    The trials' own scores, in `ranked`, only choose among them. The best of several is too high.
    """

    def __init__(
        self,
        trials: Sequence[Trial],
        metric: Metric,
        folds: int,
        split: Split | None = None,
        seconds: float = math.inf,
    ) -> None:
        """Without a `split` of the rows that it will be fitted to, it takes the usual one."""
        self._trials, self._metric, self._seconds = trials, metric, seconds
        self._folds, self._split = folds, split
        self.best = trials[0].pipelines[0]
        self.ranked: list[Tried[Trial, list[Predictions]]] = []
        self.refused: list[tuple[Trial, Exception]] = []

    def again(self) -> Search:
        """A search among the trials that this one finished, however long they take."""
        finished = {id(each.trial) for each in self.ranked}
        trials = [each for each in self._trials if id(each) in finished or not finished]
        return Search([Trial(x.about, x.pipelines[:1]) for x in trials], self._metric, self._folds)

    def fit(self, train: Dataset, ships: bool = True) -> Self:
        if self._split or len(self._trials) > 1:
            seed = self.best.resources.seed
            split = self._split or usual_split(train.pairs, seed, self.best.slow, self._folds)
            cost = len(self._trials) * cost_of(split)
            with pacing.part("Searching", cost / (cost + 1)):
                self._rank(replace(train, memo={}), split)
        self.best = self.best.again().fit(train, ships)
        return self

    def _rank(self, data: Dataset, split: Split) -> None:
        def attempt(trial: Trial) -> list[Predictions]:
            seeds = [cross_fit(x, data, split) for x in pacing.steps(trial.pipelines, "Searching")]
            if seeds[0].seen.all():
                raise InputError("an encoder was fine-tuned on all these rows; give other rows.")
            return [each.take(~each.seen) for each in seeds]

        # Ties, which accuracy often has, go to the lower loss.
        metrics = self._metric, METRICS[data.task.loss_metric]
        finished, self.refused = search(self._trials, attempt, time.monotonic() + self._seconds)
        self.ranked = sorted(finished, key=lambda x: [m.key(mean(m, x.result)) for m in metrics])
        self.best = self.ranked[0].trial.pipelines[0]


def mean(metric: Metric, seeds: Sequence[Predictions]) -> float | None:
    """Over the seeds, where an undefined score counts as 0 beside defined ones."""
    values = [each.score(metric) for each in seeds]
    return None if values == [None] * len(values) else float(np.mean([x or 0 for x in values]))
