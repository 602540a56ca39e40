"""What a label is: what a model is fitted to, how its output is decided, and how that is scored.

A trainer's *outputs* are float (rows,) for scores, and probabilities (rows, classes) otherwise.
"""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from embedcache import InputError, UsageError
from embedcache.tables import as_items
from trainers.data.classes import in_order, listed, names_in
from trainers.data.numbers import to_number
from trainers.data.pairs import Pairs
from trainers.data.scale import Scale
from trainers.data.votes.weighting import WeightedRow
from trainers.evaluation import classification, metrics
from trainers.evaluation.classification import TINY

log = logging.getLogger(__name__)

MAX_CLASSES = 2000


class Task(ABC):
    name: ClassVar[str]
    metric: ClassVar[str]  # The figure of `score` that ranks models; higher is better.
    classes: tuple[str, ...] = ()
    threshold: float | None = None

    @abstractmethod
    def truth(self, pairs: Pairs) -> np.ndarray:
        """The labels, in the shape of the outputs."""

    def targets(self, pairs: Pairs) -> np.ndarray:
        """What a model is fitted to: as `truth`, but a row with votes has each class's share."""
        return self.truth(pairs)

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> list[Any]:
        """Each row's prediction: a number, a class's name, or a list of names."""

    @abstractmethod
    def measure(self, outputs: np.ndarray, truth: np.ndarray) -> float | None:
        """`metric` alone, with no regard to groups."""

    @abstractmethod
    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's squared error, or log loss."""

    @abstractmethod
    def score(self, outputs: np.ndarray, pairs: Pairs) -> dict[str, Any]:
        """All the metrics. With groups, each is scored apart and the top level is their mean."""

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        """Warn of the labels that a model of this task can never predict."""
        return


@dataclass(frozen=True)
class Scores(Task):
    scale: Scale
    name = "score"
    metric = "spearman"

    def truth(self, pairs: Pairs) -> np.ndarray:
        return pairs.labels

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return outputs.tolist()

    def measure(self, outputs: np.ndarray, truth: np.ndarray) -> float | None:
        return metrics.spearman(outputs, truth)

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.square(outputs - truth)

    def score(self, outputs: np.ndarray, pairs: Pairs) -> dict[str, Any]:
        return metrics.score(outputs, pairs)


@dataclass(frozen=True)
class Classes(Task):
    """One class a row. Of two, the second is the positive one, and has the threshold."""

    classes: tuple[str, ...]
    threshold: float | None = None
    name = "class"
    metric = "accuracy"

    @property
    def takes_threshold(self) -> bool:
        return len(self.classes) == 2

    def at(self, threshold: float | None) -> Self:
        """The task with this threshold; with None, its own or else a half."""
        if threshold is None:
            threshold = self.threshold or (0.5 if self.takes_threshold else None)
        elif not self.takes_threshold:
            raise UsageError(
                f"a threshold needs two classes or multi-label, and there are {len(self.classes)} "
                "classes; drop it, or see --class-weight."
            )
        elif not 0 < threshold < 1:
            raise UsageError(f"the threshold is {threshold}; it must lie between 0 and 1.")
        return replace(self, threshold=threshold)

    def at_precision(self, precision: float, outputs: np.ndarray, pairs: Pairs) -> Self:
        """The task with the lowest threshold at which these held-out outputs are that precise."""
        asked = slice(1, 2) if self.name == "class" else slice(None)
        truth = self.marks(pairs.labels)[:, asked].ravel()
        threshold = classification.threshold_for(precision, outputs[:, asked].ravel(), truth)
        if threshold is None:
            raise InputError(
                f"no threshold gives a precision of {precision:g} on the {len(pairs):,} held-out "
                "rows; lower --min-precision, or try another trainer or encoder."
            )
        return self.at(threshold)

    def row_weights(self, pairs: Pairs, class_weight: str) -> np.ndarray:
        """Each row's class's weight, or the mean of its classes' weights."""
        marks, weights = self.marks(pairs.labels), np.ones(len(self.classes))
        if class_weight == "balanced":
            weights = marks.sum() / len(self.classes) / np.maximum(1, marks.sum(axis=0))
        else:
            for item in class_weight.split(","):
                name, _, number = item.strip().rpartition(":")
                if self.unseen([name]) or not (weight := to_number(number, ".")) or weight < 0:
                    raise UsageError(
                        f"the class weight {item!r} must be `balanced`, or CLASS:WEIGHT with a "
                        f"weight above 0. The classes are {listed(self.classes, 20)}."
                    )
                weights[self.marks([name])[0]] = weight
        counts = marks.sum(axis=1)
        return np.where(counts, marks @ weights / np.maximum(1, counts), 1.0)

    def link(self, logits: np.ndarray) -> np.ndarray:
        """Logits to probabilities."""
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities)

    def marks(self, labels: Iterable[Any]) -> np.ndarray:
        """Return bool (labels, classes). Case is forgiven, and an unknown class marks nothing."""
        exact = {name: number for number, name in enumerate(self.classes)}
        loose = {name.casefold(): number for name, number in exact.items()}
        rows = list(map(names_in, labels))
        marks = np.zeros((len(rows), len(exact) + 1), bool)
        columns = [exact.get(n, loose.get(n.casefold(), -1)) for names in rows for n in names]
        marks[np.repeat(np.arange(len(rows)), list(map(len, rows))), columns] = True
        return marks[:, :-1]

    def unseen(self, labels: Iterable[Any]) -> list[str]:
        known = {name.casefold() for name in self.classes}
        return in_order(n for each in labels for n in names_in(each) if n.casefold() not in known)

    def truth(self, pairs: Pairs) -> np.ndarray:
        return self.marks(pairs.labels).astype(float)

    def targets(self, pairs: Pairs) -> np.ndarray:
        if not any(pairs.votes):
            return self.truth(pairs)
        votes = [cast or [label] for cast, label in zip(pairs.votes, pairs.labels, strict=True)]
        counts = np.array(list(map(len, votes)))
        marks = self.marks(vote for cast in votes for vote in cast)
        shares = np.add.reduceat(marks, counts.cumsum() - counts, dtype=float) / counts[:, None]
        for own, row in zip(shares, pairs.rows, strict=True):
            if isinstance(row, WeightedRow):
                own[:] = [row.shares.get(name, 0.0) for name in self.classes]
        return shares

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        """Return bool (rows, classes)."""
        if self.threshold is None:
            return outputs.argmax(axis=1)[:, None] == np.arange(len(self.classes))
        return (outputs[:, 1:] >= self.threshold) == [False, True]

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return [self.classes[number] for number in self.predicted(outputs).argmax(axis=1)]

    def measure(self, outputs: np.ndarray, truth: np.ndarray) -> float | None:
        return classification.accuracy(truth > 0, self.predicted(outputs))

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        unseen = (1 - truth.sum(axis=1)).round(6)
        return -(truth * np.log(np.maximum(outputs, TINY))).sum(axis=1) - unseen * np.log(TINY)

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        if unseen := self.unseen(pairs.labels):
            rows = [row for row in pairs.rows if {*names_in(row.label)} & {*unseen}]
            log.warning(
                "%d rows of %s have a class that was not trained on (%s), first %s. "
                "They count as errors.",
                *(len(rows), name, listed(unseen), rows[0].place),
            )

    def score(self, outputs: np.ndarray, pairs: Pairs) -> dict[str, Any]:
        return self.score_decided(self.decide(outputs), outputs, pairs)

    def score_decided(
        self, predictions: Sequence[Any], outputs: np.ndarray | None, pairs: Pairs
    ) -> dict[str, Any]:
        """As `score`, for predictions that are already made, perhaps with no probabilities."""
        wider = replace(self, classes=(*self.classes, *self.unseen([*pairs.labels, *predictions])))
        truth, predicted = wider.marks(pairs.labels), wider.marks(predictions)
        shares = self.targets(pairs) if any(pairs.votes) else None

        def figures(rows: np.ndarray) -> dict[str, Any]:
            own = None if outputs is None else outputs[rows]
            report = {"n": int(rows.sum()), **self._figures(truth[rows], predicted[rows], own)}
            known = truth[rows, : len(self.classes)].astype(float)
            report["log_loss"] = None if own is None else float(self.losses(own, known).mean())
            if own is not None and shares is not None:
                report["vote_log_loss"] = float(self.losses(own, shares[rows]).mean())
            return report

        report = figures(np.ones(len(pairs), bool))
        if (pairs.groups != "").any():
            groups = {n: figures(pairs.groups == n) for n in np.unique(pairs.groups).tolist()}
            for metric in report.keys() - {"n"}:
                defined = [part[metric] for part in groups.values() if part[metric] is not None]
                report[metric] = float(np.mean(defined)) if defined else None
            report["groups"] = groups
        if "auc" in report:
            report["positive"] = self.classes[1]
        return report | {"classes": classification.by_class(truth, predicted, wider.classes)}

    def _figures(
        self, truth: np.ndarray, predicted: np.ndarray, outputs: np.ndarray | None
    ) -> dict[str, Any]:
        report: dict[str, Any] = {
            "accuracy": classification.accuracy(truth, predicted),
            "macro_f1": classification.macro_f1(truth, predicted),
        }
        if len(self.classes) == 2:
            report["f1"] = float(classification.f1(truth, predicted)[1])
            report["auc"] = None if outputs is None else metrics.auc(outputs[:, 1], truth[:, 1])
        return report


@dataclass(frozen=True)
class MultiLabel(Classes):
    """Any number of classes a row: each one whose probability reaches the threshold."""

    name = "multilabel"
    metric = "micro_f1"

    @property
    def takes_threshold(self) -> bool:
        return True

    def link(self, logits: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-logits.clip(-60, 60)))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities / (1 - probabilities))

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= (self.threshold or 0.5)

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return [list(compress(self.classes, row)) for row in self.predicted(outputs).tolist()]

    def measure(self, outputs: np.ndarray, truth: np.ndarray) -> float | None:
        return float(classification.f1(truth > 0, self.predicted(outputs), axis=None))

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Summed over the classes."""
        present, absent = (np.log(np.maximum(each, TINY)) for each in (outputs, 1 - outputs))
        return -(truth * present + (1 - truth) * absent).sum(axis=1)

    def _figures(
        self, truth: np.ndarray, predicted: np.ndarray, outputs: np.ndarray | None
    ) -> dict[str, Any]:
        return {
            "micro_f1": float(classification.f1(truth, predicted, axis=None)),
            "macro_f1": classification.macro_f1(truth, predicted),
            "accuracy": classification.accuracy(truth, predicted),
        }


CLASS_TASKS: dict[str, type[Classes]] = {"class": Classes, "multilabel": MultiLabel}


def task_of(pairs: Pairs, settings: Any = None) -> Task:
    """The task that these training rows set, with a trainer's `positive` and `threshold`."""
    if pairs.task == "score":
        return Scores(Scale.of(pairs))
    counts = Counter(name for label in pairs.labels for name in names_in(label))
    names = in_order([*counts, *(n for cast in pairs.votes for v in cast for n in names_in(v))])
    if len(counts) < (2 if pairs.task == "class" else 1):
        found = (
            f"every row has the class {listed(list(counts))}" if counts else "no row has a class"
        )
        raise InputError(f"{found}, so there is nothing to tell apart; add rows, or see --label.")
    lone = [name for name in names if counts[name] == 1]
    if len(names) > MAX_CLASSES or (pairs.task == "class" and 2 * len(lone) > len(pairs)):
        raise InputError(
            f"the {len(pairs):,} rows have {len(names):,} different labels ({listed(names, 3)}), "
            f"which is too many classes: at most {MAX_CLASSES:,}, most with several rows. "
            "Check --label; for lists of classes, pass --task multilabel."
        )
    folded = Counter(name.casefold() for name in names)
    if twins := [name for name in names if folded[name.casefold()] > 1]:
        log.warning("The classes %s differ only in case, and are kept apart.", listed(twins, 6))
    joined = [
        n for n in names if n not in as_items(n) and {*map(str, as_items(n))} <= counts.keys()
    ]
    if joined and pairs.task == "class":
        log.warning(
            "%s is taken as one class; for lists, pass --task multilabel.", listed(joined, 1)
        )
    if lone:
        place = next(row.place for row in pairs.rows if lone[0] in names_in(row.label))
        log.warning(
            "Only one training row has the class %s (%s), which is too few to learn or to "
            "validate. Check for a typo, or add rows.",
            *(listed(lone), place),
        )
    positive, threshold, precision = (
        getattr(settings, name, None) for name in ("positive", "threshold", "min_precision")
    )
    if threshold is not None and precision is not None:
        raise UsageError("give --threshold or --min-precision, not both.")
    if positive is not None:
        if pairs.task != "class" or len(names) != 2 or positive not in names:
            raise UsageError(
                f"positive is {positive!r}; it must name one of two classes, and they are "
                f"{listed(names)}."
            )
        names.sort(key=lambda name: name == positive)
    return CLASS_TASKS[pairs.task](tuple(names)).at(0.5 if precision else threshold)
