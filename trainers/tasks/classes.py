"""One class for each row, or any number of them."""

from __future__ import annotations

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from embedcache import InputError, UsageError
from trainers.data.classes import class_key, in_order, is_list_of, listed, names_in
from trainers.data.numbers import to_number
from trainers.data.pairs import Pairs
from trainers.data.splits import Split
from trainers.data.votes.weighting import WeightedRow
from trainers.metrics import Outcome
from trainers.solvers import calibration, thresholds
from trainers.solvers.links import Link, Sigmoid, Softmax
from trainers.tasks.base import Task

log = logging.getLogger(__name__)

MAX_CLASSES = 2000
UNREACHABLE = 2.0  # The threshold where none gives the precision that was asked for.


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes(Task):
    """The classes are in the order of their names. Of two, the positive one has the threshold."""

    metric: str = "accuracy"
    name, loss_metric, calibrated = "class", "log_loss", True
    output_names = "slope", "bias", "mixing"
    link: ClassVar[Link] = Softmax()
    exclusive: ClassVar[bool] = True  # Whether a row has just one class.

    @classmethod
    def of(cls, pairs: Pairs, declared: bool = False) -> Self:
        """Classes that were `declared` hold no typos."""
        counts = Counter(name for label in pairs.labels for name in names_in(label))
        names = in_order([*counts, *(n for cast in pairs.votes for v in cast for n in names_in(v))])
        if len(counts) < 1 + cls.exclusive:
            found = (
                f"every row has the class {listed([*counts])}" if counts else "no row has a class"
            )
            raise InputError(
                f"{found}, so there is nothing to tell apart; add rows, or see --label."
            )
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"the {len(pairs):,} rows have {len(names):,} different labels "
                f"({listed(names, 3)}), and at most {MAX_CLASSES:,} classes can be trained. "
                "Check --label; for lists of classes, pass --task multilabel."
            )
        if not declared:
            _warn_of_doubtful_names(pairs, names, counts, cls.exclusive)
        return cls.named(names)

    @classmethod
    def named(cls, names: Sequence[str], positive: str | None = None) -> Self:
        two = cls.exclusive and len(names) == 2
        if positive is not None and not (two and positive in names):
            raise UsageError(
                f"positive is {positive!r}; it must name one of two classes, and they are "
                f"{listed(names)}."
            )
        return cls(
            classes=tuple(names),
            positive=(positive or names[1]) if two else None,
            threshold=0.5 if two or not cls.exclusive else None,
        )

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        named = cls.named(record["classes"], record["positive"])
        return replace(named, threshold=record["threshold"], thresholds=tuple(record["thresholds"]))

    def record(self) -> dict[str, Any]:
        names = "classes", "positive", "threshold", "thresholds"
        return super().record() | {name: getattr(self, name) for name in names}

    def kinds(self, pairs: Pairs | None = None) -> set[str]:
        found = {self.name, "two classes"} if self.positive else {self.name}
        return found | {"votes"} if pairs and any(pairs.votes) else found

    def under(self, settings: Any) -> Self:
        if settings.threshold is not None and settings.min_precision is not None:
            raise UsageError("give --threshold or --min-precision, not both.")
        named = self.named(self.classes, settings.positive)
        named = replace(named, settings=settings, metric=self.metric, fields=self.fields)
        return named.at(0.5 if settings.min_precision else settings.threshold)

    def at(self, threshold: float | None) -> Self:
        if threshold is None:
            return self
        if self.threshold is None:
            raise UsageError(
                f"a threshold needs two classes or multi-label, and there are {len(self.classes)} "
                "classes; drop it, or see --class-weight."
            )
        if not 0 < threshold < 1:
            raise UsageError(f"the threshold is {threshold}; it must lie between 0 and 1.")
        return replace(self, threshold=threshold, thresholds=())

    @property
    def thresholded(self) -> slice:
        """The columns that a threshold is about: the positive class's, or else all."""
        at = self.classes.index(self.positive) if self.positive else None
        return slice(None) if at is None else slice(at, at + 1)

    def marks(self, labels: Iterable[Any]) -> np.ndarray:
        """Return bool (labels, classes). Case is forgiven, and an unknown class marks nothing."""
        exact = {name: number for number, name in enumerate(self.classes)}
        loose = {class_key(name): number for name, number in exact.items()}
        rows = list(map(names_in, labels))
        marks = np.zeros((len(rows), len(exact) + 1), bool)
        columns = [exact.get(n, loose.get(class_key(n), -1)) for names in rows for n in names]
        marks[np.repeat(np.arange(len(rows)), list(map(len, rows))), columns] = True
        return marks[:, :-1]

    def unseen(self, labels: Iterable[Any]) -> list[str]:
        known = set(map(class_key, self.classes))
        return in_order(n for each in labels for n in names_in(each) if class_key(n) not in known)

    def with_unseen(self, labels: Iterable[Any]) -> Self:
        return replace(self, classes=(*self.classes, *self.unseen(labels)))

    def truth(self, pairs: Pairs) -> np.ndarray:
        return self.marks(pairs.labels).astype(float)

    def targets(self, pairs: Pairs) -> np.ndarray:
        return self._known_shares(pairs) if self.settings.soft_labels else self.truth(pairs)

    def _known_shares(self, pairs: Pairs) -> np.ndarray:
        """Votes for "none of these" are left out, since a softmax needs shares that sum to 1."""
        shares = self.vote_shares(pairs)
        sums = shares.sum(axis=1, keepdims=True)
        if not self.exclusive or np.allclose(sums, 1):
            return shares
        return np.divide(shares, sums, out=self.truth(pairs), where=sums > 0)

    def vote_shares(self, pairs: Pairs) -> np.ndarray:
        """As `truth`, but a row with votes has each class's share of them, or its own `shares`."""
        if not (any(pairs.votes) or any(isinstance(row, WeightedRow) for row in pairs.rows)):
            return self.truth(pairs)
        votes = [cast or [label] for cast, label in zip(pairs.votes, pairs.labels, strict=True)]
        counts = np.array(list(map(len, votes)))
        marks = self.marks(vote for cast in votes for vote in cast)
        shares = np.add.reduceat(marks, counts.cumsum() - counts, dtype=float) / counts[:, None]
        for own, row in zip(shares, pairs.rows, strict=True):
            if isinstance(row, WeightedRow):
                own[:] = [row.shares.get(name, 0.0) for name in self.classes]
        return shares

    def weights(self, pairs: Pairs) -> np.ndarray:
        """A row also takes its class's weight, or the mean of its classes' weights."""
        if not (given := self.settings.class_weight):
            return super().weights(pairs)
        marks, by_class = self.marks(pairs.labels), np.ones(len(self.classes))
        if given == "balanced":
            by_class = marks.sum() / len(self.classes) / np.maximum(1, marks.sum(axis=0))
        for item in given.split(",") if given != "balanced" else ():
            name, _, number = item.strip().rpartition(":")
            if self.unseen([name]) or not (weight := to_number(number, ".")) or weight < 0:
                raise UsageError(
                    f"the class weight {item!r} must be `balanced`, or CLASS:WEIGHT with a "
                    f"weight above 0. The classes are {listed(self.classes, 20)}."
                )
            by_class[self.marks([name])[0]] = weight
        counts = marks.sum(axis=1)
        weights = super().weights(pairs) * np.where(counts, marks @ by_class / counts.clip(1), 1.0)
        return weights / weights.mean()

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return self.link.losses(outputs, truth)

    def learnable(self, pairs: Pairs, split: Split) -> np.ndarray:
        marks = self.marks(pairs.labels)
        return split.out_of_fold(lambda rest, held: ~marks[held][:, ~marks[rest].any(0)].any(1))

    def _calibrated_to(self, pairs: Pairs) -> np.ndarray:
        to_votes = self.settings.calibrate_to == "votes"
        return self._known_shares(pairs) if to_votes else self.truth(pairs)

    def raw_loss(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> float:
        return calibration.fit(self.link, [raw], self._calibrated_to(pairs), weights).loss

    def stack(
        self, raws: Sequence[np.ndarray], pairs: Pairs, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        slopes = calibration.fit(self.link, raws, self._calibrated_to(pairs), weights).slopes
        return slopes, slopes * [raw.std() for raw in raws]

    def fit_output(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> Self:
        truth = self._calibrated_to(pairs)
        slope, bias, _ = calibration.fit(self.link, [raw], truth, weights)
        fitted, present = replace(self, output={"slope": slope, "bias": bias}), truth.any(axis=0)
        if self.exclusive and not present.all():  # These rows say nothing against the others.
            bias[~present] = bias[present].mean()
        elif self.exclusive:
            mixing = calibration.fit_mixing(self.link, raw * slope + bias, truth, weights)
            fitted.output.update({} if mixing is None else {"mixing": mixing})
        if self.threshold is None or self.settings.threshold is not None:
            return fitted
        both = fitted.outputs(raw, pairs), self.marks(pairs.labels)
        shares, marks = (each[:, self.thresholded] for each in both)
        if self.settings.min_precision is not None:
            _, reached, cuts = thresholds.precision_recall(shares.ravel(), marks.ravel())
            lowest = cuts[reached >= self.settings.min_precision].min(initial=UNREACHABLE)
            return replace(fitted, threshold=float(lowest))
        if self.exclusive and self.metric != "f1":
            return fitted
        shared, own = thresholds.for_f1(shares, marks)
        return replace(fitted, threshold=shared, thresholds=() if self.exclusive else own)

    def outputs(self, raw: np.ndarray, pairs: Pairs) -> np.ndarray:
        logits = raw * self.output.get("slope", 1.0) + self.output.get("bias", 0.0)
        if "mixing" in self.output:
            logits = calibration.mixing_inputs(logits) @ self.output["mixing"]
        return self.link.probabilities(logits)

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        """Return bool (rows, classes)."""
        if self.threshold is None:
            return outputs.argmax(axis=1)[:, None] == np.arange(len(self.classes))
        is_positive = [name == self.positive for name in self.classes]
        return (outputs[:, self.thresholded] >= self.threshold) == is_positive

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return [self.classes[number] for number in self.predicted(outputs).argmax(axis=1)]

    def scores(self, outputs: np.ndarray) -> np.ndarray | None:
        return outputs[:, self.thresholded][:, 0] if self.positive else None

    def outcome(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> Outcome:
        """A class that was not trained on has a column too, and the least probability."""
        wider = self.with_unseen([*pairs.labels, *decided])
        truth, predicted = wider.marks(pairs.labels), wider.marks(decided)
        is_positive, said = (marks[:, self.thresholded][:, 0] for marks in (truth, predicted))
        found = Outcome(truth, predicted, is_positive=is_positive, said_positive=said)
        if outputs is None:
            return found
        return replace(
            found,
            losses=self.losses(outputs, truth[:, : len(self.classes)].astype(float)),
            vote_losses=self.losses(outputs, self.vote_shares(pairs)) if any(pairs.votes) else None,
            positive_scores=self.scores(outputs),
        )

    def details(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> dict[str, Any]:
        wider = self.with_unseen([*pairs.labels, *decided])
        truth, predicted = wider.marks(pairs.labels), wider.marks(decided)
        sums = (marks.sum(axis=0).tolist() for marks in (truth & predicted, truth, predicted))
        classes = {
            name: {
                "n": count,
                "precision": hits / claims if claims else None,
                "recall": hits / count if count else None,
                "f1": 2 * hits / (count + claims),
            }
            for name, hits, count, claims in zip(wider.classes, *sums, strict=True)
            if count or claims
        }
        return ({"positive": self.positive} if self.positive else {}) | {"classes": classes}

    def constant(self, pairs: Pairs) -> tuple[str, np.ndarray, list[Any]]:
        wider = self.with_unseen(pairs.labels)
        shares = wider.truth(pairs).mean(axis=0)
        commonest = wider.classes[shares.argmax()]
        outputs = np.tile(shares[: len(self.classes)], (len(pairs), 1))
        return (
            "commonest class",
            outputs,
            [commonest if self.exclusive else [commonest]] * len(pairs),
        )

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        if unseen := self.unseen(pairs.labels):
            rows = [row for row in pairs.rows if {*names_in(row.label)} & {*unseen}]
            log.warning(
                "%d rows of %s have a class that was not trained on (%s), first %s. "
                "They count as errors.%s",
                *(len(rows), name, listed(unseen), rows[0].place),
                f" If they fit no class, train with --other {shlex.quote(unseen[0][:40])}."
                if self.exclusive and not pairs.paired
                else "",
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class MultiLabel(Classes):
    """Any number of classes a row: each one whose probability reaches its threshold."""

    metric: str = "micro_f1"
    name, link, exclusive = "multilabel", Sigmoid(), False

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= np.array(self.thresholds or self.threshold)

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return [list(compress(self.classes, row)) for row in self.predicted(outputs).tolist()]


def _warn_of_doubtful_names(
    pairs: Pairs, names: list[str], counts: Counter[str], exclusive: bool
) -> None:
    lists = [name for name in names if is_list_of(name, counts.keys())]
    if lists and exclusive:
        log.warning(
            "%s is taken as one class; for lists, pass --task multilabel.", listed(lists, 1)
        )
    if lone := [name for name in names if counts[name] == 1]:
        place = next(row.place for row in pairs.rows if lone[0] in names_in(row.label))
        log.warning(
            "Only one training row has the class %s (%s), which is too few to validate. "
            "Check for a typo or a wrong --label, or add rows.",
            *(listed(lone), place),
        )
