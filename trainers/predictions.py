"""Outputs for some rows, and what those rows were used for. Only unused rows can be scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trainers.data.classes import listed
from trainers.data.pairs import Pairs, queries_of, rows_by_group
from trainers.metrics import METRICS, Metric, Outcome, metrics_for
from trainers.tasks import Classes, Task


class SeenRows(AssertionError):
    """A score was asked of rows that the model had learned from. That is a fault in our code."""


@dataclass(frozen=True, eq=False)
class Predictions:
    task: Task
    pairs: Pairs
    outputs: Any  # None where only the decisions are known.
    decided: Sequence[Any]
    # The rows that had a part in the model: in its encoder, fit, settings, output step or choice.
    seen: np.ndarray
    folds: int = 1  # How many models made them, each trained on the others' rows.

    @staticmethod
    def given(task: Task, pairs: Pairs, outputs: Any, decided: Any = None) -> Predictions:
        """Those of no model of ours: a user's, or a baseline's."""
        decided = task.decide(outputs) if decided is None else decided
        return Predictions(task, pairs, outputs, decided, np.zeros(len(pairs), bool))

    def __len__(self) -> int:
        return len(self.pairs)

    def take(self, indexes: Any) -> Predictions:
        rows = np.arange(len(self))[indexes]
        outputs = None if self.outputs is None else self.outputs[rows]
        decided, pairs = [self.decided[row] for row in rows.tolist()], self.pairs.take(rows)
        return replace(self, pairs=pairs, outputs=outputs, decided=decided, seen=self.seen[rows])

    def keeping_leaks(self) -> Predictions:
        """For --keep-leaks alone: a published protocol scores its rows whatever was trained on."""
        return replace(self, seen=np.zeros(len(self), bool))

    @cached_property
    def outcome(self) -> Outcome:
        """Every score and every interval reads this."""
        if self.seen.any():
            raise SeenRows(f"{self.seen.sum()} of these {len(self)} rows had a part in the model")
        outcome = self.task.outcome(self.pairs, self.outputs, self.decided)
        if not METRICS[self.task.metric].within_queries:
            return outcome
        labels = outcome.is_positive if self.task.classes else outcome.truth
        return replace(outcome, queries=queries_of(self.pairs), gains=labels.astype(float).clip(0))

    @cached_property
    def wrong(self) -> np.ndarray:
        """Return bool (rows,): where the decision is not the label, as the scores count it."""
        labels = self.pairs.labels
        if not isinstance(self.task, Classes):
            return np.asarray(labels != np.asarray(self.decided))
        task = self.task.with_unseen(labels)
        return np.asarray((task.marks(labels) != task.marks(self.decided)).any(axis=1))

    @property
    def metrics(self) -> list[Metric]:
        """Those that suit the labels. Rows only make queries where a ranking was asked for."""
        ranked = METRICS[self.task.metric].within_queries
        return [
            x for x in metrics_for(self.task.kinds(self.pairs)) if ranked or not x.within_queries
        ]

    @cached_property
    def by_group(self) -> dict[str, Outcome]:
        return {name: self.outcome.take(rows) for name, rows in rows_by_group(self.pairs).items()}

    def score(self, metric: Metric) -> float | None:
        """The plain mean over the groups.

        A group with constant labels has no correlation for any model, and is left out. One with
        constant predictions counts as 0, so that a model gains nothing by failing on it.
        """
        values = {name: metric.value(own) for name, own in self.by_group.items()}
        defined = [value for value in values.values() if value is not None]
        zeros = [0.0] * len(self._constant()[0]) if metric.is_correlation else []
        return float(np.mean(defined + zeros)) if defined else None

    def scores(self) -> dict[str, Any]:
        """All the metrics that suit the labels, overall and in each group."""
        metrics = self.metrics
        report: dict[str, Any] = {"n": len(self)} | {m.name: self.score(m) for m in metrics}
        if any(metric.is_correlation for metric in metrics) and (reason := self._undefined()):
            report["reason"] = reason
        if (queries := self.outcome.queries) is not None:
            report["queries"] = len(np.unique(queries[self.outcome.gains > 0]))
            report["queries_left_out"] = len(np.unique(queries)) - report["queries"]
        if list(self.by_group) != [""]:
            report["groups"] = {
                name: {"n": len(own.truth)} | {metric.name: metric.value(own) for metric in metrics}
                for name, own in self.by_group.items()
            }
        return report | self.task.details(self.pairs, self.outputs, self.decided)

    def _constant(self) -> tuple[list[str], list[str]]:
        """The groups whose predictions alone are constant, and those whose labels are."""
        flat = [name for name, own in self.by_group.items() if not np.ptp(own.truth)]
        failed = [name for name, own in self.by_group.items() if not np.ptp(own.predicted)]
        return [name for name in failed if name not in {*flat}], flat

    def _undefined(self) -> str:
        failed, flat = self._constant()
        if list(self.by_group) == [""] and (failed or flat):
            cause = f"the {'labels' if flat else 'predictions'} are constant"
            cause = cause if len(self) > 1 else "there is only one row"
            return f"{cause}, so no correlation is defined"
        reasons = [
            failed and f"in {listed(failed)}, the predictions are constant, which counts as 0",
            flat
            and f"in {listed(flat)}, the labels are constant or there is only one row, "
            "so the mean correlations leave that out",
        ]
        return "; ".join(str(reason) for reason in reasons if reason)
