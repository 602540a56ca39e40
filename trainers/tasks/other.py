"""Classes, and one more answer for a row that fits none of them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from embedcache import InputError, UsageError
from trainers.data.classes import class_key, class_name, listed
from trainers.data.pairs import Pairs
from trainers.data.splits import Split
from trainers.metrics import METRICS, Outcome
from trainers.tasks.base import Task
from trainers.tasks.classes import Classes

log = logging.getLogger(__name__)

IN_SCOPE = "in_scope"
COVERAGE = 0.95
CUT = 0.5  # A row gets a class from this `in_scope` up.


def other_name(given: Any) -> str:
    try:
        return class_name(given)
    except InputError:
        raise UsageError(f"--other is {given!r}; give the answer's name, such as none.") from None


@dataclass(frozen=True, kw_only=True, eq=False)
class WithOther(Classes):
    """The last class is that answer, and is given where its output is above a half.

    The others share the rest, which is `in_scope`. A label that names no class counts as it.
    """

    coverage: float  # The share of the in-scope rows that are to get a class.

    @staticmethod
    def beside(task: Task, other: Any, coverage: float | None) -> WithOther:
        if not (isinstance(task, Classes) and task.exclusive):
            raise UsageError(
                "--other is for rows that have one class each; drop it, or see --task."
            )
        coverage = COVERAGE if coverage is None else coverage
        if not 0 < coverage < 1:
            raise UsageError(f"--coverage is {coverage}; it must lie between 0 and 1, as 0.9 does.")
        key = class_key(name := other_name(other))
        name = next((each for each in task.classes if class_key(each) == key), name)
        if len(inside := [each for each in task.classes if each != name]) < 2:
            raise UsageError(
                f"--other needs two classes besides {name!r}; with only {listed(inside)}, drop it "
                "and train the two as classes."
            )
        classes, metric = (*inside, name), task.metric
        return WithOther(classes=classes, metric=metric, fields=task.fields, coverage=coverage)

    @property
    def other(self) -> str:
        return self.classes[-1]

    def record(self) -> dict[str, Any]:
        return super().record() | {"other": self.other, "coverage": self.coverage}

    def under(self, settings: Any) -> Self:
        for name in ("positive", "threshold", "min_precision"):
            if getattr(settings, name) is not None:
                flag = "--" + name.replace("_", "-")
                raise UsageError(f"{flag} does not go with --other; drop it, and see --coverage.")
        return replace(self, settings=settings, groups=(), output={})

    def at(self, threshold: float | None) -> Self:
        if threshold is not None:
            raise UsageError(
                f"this run has a cut for {self.other!r}, and no threshold; train again with "
                "another --coverage, or cut its `in_scope` yourself."
            )
        return self

    def _of(self, classes: Sequence[str]) -> Classes:
        shared = "settings", "metric", "fields", "groups", "output"
        return replace(Classes.named(classes), **{name: getattr(self, name) for name in shared})

    def in_scope(self) -> Classes:
        return self._of(self.classes[:-1])

    def plain(self) -> Classes:
        return self._of(self.classes)

    def has_class(self, pairs: Pairs) -> np.ndarray:
        return np.asarray(~self.marks(pairs.labels)[:, -1])

    def learnable(self, pairs: Pairs, split: Split) -> np.ndarray:
        return np.asarray(super().learnable(pairs, split) | ~self.has_class(pairs)[split.held])

    def marks(self, labels: Iterable[Any]) -> np.ndarray:
        marks = super().marks(labels)
        marks[:, -1] |= ~marks.any(axis=1)
        return marks

    def with_unseen(self, labels: Iterable[Any]) -> Self:
        return self

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        chosen = np.where(outputs[:, -1] > 1 - CUT, -1, outputs[:, :-1].argmax(axis=1))
        return np.eye(len(self.classes), dtype=bool)[chosen]

    def more_outputs(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return {IN_SCOPE: (1 - outputs[:, -1]).tolist()}

    def details(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> dict[str, Any]:
        found = super().details(pairs, outputs, decided)
        truth, predicted = self.marks(pairs.labels), self.marks(decided)
        inside, rest = ~truth[:, -1], found["classes"].get(self.other, {})
        right = (truth == predicted).all(axis=1)
        other = {
            "name": self.other,
            "n": int((~inside).sum()),
            "in_scope_accuracy": float(right[inside].mean()) if inside.any() else None,
            "coverage": float(1 - predicted[inside, -1].mean()) if inside.any() else None,
            **{name: rest.get(name) for name in ("precision", "recall", "f1")},
        }
        scores = None if outputs is None else outputs[:, -1]
        ranked = Outcome(truth, predicted, is_positive=~inside, positive_scores=scores)
        return found | {"other": other | {"auc": METRICS["auc"].value(ranked)}}

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        if unseen := self.unseen(pairs.labels):
            log.warning(
                "The rows of %s whose class was not trained on (%s) count as %r.",
                *(name, listed(unseen), self.other),
            )
