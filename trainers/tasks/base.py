"""A task: what a model is fitted to, how its raw scores become answers, and how those are scored.

*Outputs* are float (rows,) for scores, and probabilities (rows, classes) otherwise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from embedcache import UsageError
from embedcache.keys import Entry, Text
from embedcache.tables import Row
from trainers.data.fields import Field, cells_of
from trainers.data.pairs import Pairs
from trainers.data.splits import Split
from trainers.metrics import METRICS, Outcome, choose_metric


@dataclass(frozen=True)
class Settings:
    # The share of the rows held out for validation; 0 skips it, and `auto` goes by their number.
    holdout: float | None = None
    weighted: bool = True  # Whether groups weigh equally, and a block as the root of its size.


@dataclass(frozen=True)
class ClassSettings(Settings):
    """Those of a trainer that also takes classes."""

    class_weight: str | None = None  # `balanced`, or weights such as `spam:5,other:0.5`.
    positive: str | None = None  # Of two classes, the one that F1 and the threshold are about.
    threshold: float | None = None  # The probability from which a class is predicted.
    min_precision: float | None = None  # Choose the threshold for this precision on held-out rows.
    soft_labels: bool = True  # Whether a row with votes is fitted to each class's share of them.
    # What a probability is of: that the class is the row's label, or that one rater votes for it.
    calibrate_to: Literal["labels", "votes"] = "labels"


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    name: ClassVar[str]
    loss_metric: ClassVar[str]  # The metric that breaks ties.
    calibrated: ClassVar[bool]  # Whether the output step needs held-out raw scores.
    output_names: ClassVar[tuple[str, ...]]  # The arrays that the output step may have.

    metric: str  # The one that ranks models.
    settings: Any = ClassSettings()
    fields: tuple[Field, ...] = ()
    groups: tuple[str, ...] = ()  # Those of the training rows.
    classes: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    thresholds: tuple[float, ...] = ()  # Each class's own, for multi-label.
    output: dict[str, np.ndarray] = field(default_factory=dict)  # What `fit_output` learned.

    @classmethod
    @abstractmethod
    def of(cls, pairs: Pairs) -> Self: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """From the fields of a run, which include those of `record`."""

    def record(self) -> dict[str, Any]:
        return {"ranked_by": self.metric, "fields": [each._asdict() for each in self.fields]}

    def ranked_by(self, metric: str | None, pairs: Pairs) -> Self:
        """With this metric, or its own. It must suit the labels of these rows."""
        return replace(self, metric=choose_metric(metric or self.metric, self.kinds(pairs)).name)

    def arranged(self, pairs: Pairs) -> Pairs:
        """For ranking, each query becomes a block: the rows with the same first text."""
        if not METRICS[self.metric].within_queries:
            return pairs
        keys = pairs.hashes[:, 1].tolist()
        rows = [
            replace(x, block=x.block or f"{n:x}") for x, n in zip(pairs.rows, keys, strict=True)
        ]
        if len({row.block for row in rows}) == len(rows) or not (
            pairs.paired or pairs.rows[0].block
        ):
            raise UsageError(
                f"{self.metric} ranks the rows of one query, and no two rows here share one; name "
                "the queries' column with --block, or make it the pairs' first text."
            )
        return Pairs(rows, pairs.target)

    def values_of(self, row: Row) -> list[Any]:
        """Of its fields."""
        cells = cells_of(row, [each.name for each in self.fields]) if self.fields else []
        return [each.value(x, row.place) for each, x in zip(self.fields, cells, strict=True)]

    def entries(self, pairs: Pairs) -> Iterator[Entry]:
        """Every text that has a vector, those of the fields too."""
        for row in pairs.rows:
            more = [x for x in self.values_of(row) if x and isinstance(x, str)]
            yield from (Entry(text, row.place) for text in (*row.texts, *more))

    def texts(self, pairs: Pairs) -> list[Text]:
        return list(dict.fromkeys(each.text for each in self.entries(pairs)))

    @abstractmethod
    def kinds(self, pairs: Pairs | None = None) -> set[str]:
        """What the labels are, in the words by which metrics and trainers say what suits them."""

    def under(self, settings: Any) -> Self:
        return replace(self, settings=settings)

    @abstractmethod
    def at(self, threshold: float | None) -> Self:
        """The task with this threshold, or with its own."""

    @abstractmethod
    def truth(self, pairs: Pairs) -> np.ndarray:
        """The labels, in the shape of the outputs."""

    def targets(self, pairs: Pairs) -> np.ndarray:
        """What a model is fitted to."""
        return self.truth(pairs)

    def weights(self, pairs: Pairs) -> np.ndarray:
        """Each row's weight in the loss. Their mean is 1."""
        return pairs.weights if self.settings.weighted else np.ones(len(pairs))

    @abstractmethod
    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's squared error, or log loss."""

    def learnable(self, pairs: Pairs, split: Split) -> np.ndarray:
        """Which of the held-out rows have a label that their fold's training rows can teach."""
        return np.ones(split.held.sum(), bool)

    @abstractmethod
    def raw_loss(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> float:
        """The mean loss of held-out raw scores, by which settings are chosen."""

    @abstractmethod
    def stack(
        self, raws: Sequence[np.ndarray], pairs: Pairs, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each model's weight in the best sum of these raw scores, and its share in that sum."""

    @abstractmethod
    def fit_output(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> Self:
        """The task with its output step fitted: calibration and threshold, or a scale's cuts."""

    @abstractmethod
    def outputs(self, raw: np.ndarray, pairs: Pairs) -> np.ndarray: ...

    @abstractmethod
    def decide(self, outputs: np.ndarray) -> list[Any]:
        """Each row's prediction: a number, a class's name, or a list of names."""

    @abstractmethod
    def scores(self, outputs: np.ndarray) -> np.ndarray | None:
        """One number for each row to rank it by, if the task has one."""

    @abstractmethod
    def outcome(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> Outcome:
        """`outputs` is None where only the decisions are known."""

    def in_scope(self) -> Task:
        """The task that a model is fitted to, which lacks any answer for "none of these"."""
        return self

    def plain(self) -> Task:
        """The task of a baseline, to which any such answer is a class like the others."""
        return self

    def more_outputs(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """What a caller gets for each row, besides its prediction and its probabilities."""
        return {}

    def details(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> dict[str, Any]:
        """What a report holds besides the metrics."""
        return {}

    @abstractmethod
    def constant(self, pairs: Pairs) -> tuple[str, np.ndarray, list[Any]]:
        """The best answer that ignores the texts: its name, its outputs and its decisions."""

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        """Warn of the labels that a model of this task can never predict."""
        return
