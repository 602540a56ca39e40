"""A task: what a model is fitted to, how its raw scores become answers, and how those are scored.

*Outputs* are float (rows,) for scores, and probabilities (rows, classes) otherwise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from trainers.data.pairs import Pairs
from trainers.data.splits import Split
from trainers.metrics import Outcome


@dataclass(frozen=True)
class Settings:
    # The share of the rows that gives the dev score; 0 gives none, and `auto` goes by their number.
    holdout: float | None = None
    weighted: bool = True  # Whether groups weigh equally, and a block as the root of its size.


@dataclass(frozen=True)
class ClassSettings(Settings):
    """Those of a trainer that also takes classes."""

    class_weight: str | None = None  # `balanced`, or weights such as `spam:5,other:0.5`.
    positive: str | None = None  # Of two classes, the one that F1 and the threshold are about.
    threshold: float | None = None  # The probability from which a class is predicted; else a half.
    min_precision: float | None = None  # Choose the threshold for this precision on held-out rows.
    soft_labels: bool = True  # Whether a row with votes is fitted to each class's share of them.
    # What a probability is of: that the class is the row's label, or that one rater votes for it.
    calibrate_to: Literal["labels", "votes"] = "labels"


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    name: ClassVar[str]
    metric: ClassVar[str]  # The one that ranks models, unless the user names another.
    loss_metric: ClassVar[str]  # The one that breaks ties.
    calibrated: ClassVar[bool]  # Whether the output step needs held-out raw scores.
    output_names: ClassVar[tuple[str, ...]]  # The arrays that the output step may have.

    settings: Any = ClassSettings()
    groups: tuple[str, ...] = ()  # Those of the training rows.
    classes: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    output: dict[str, np.ndarray] = field(default_factory=dict)  # What `fit_output` learned.

    @classmethod
    @abstractmethod
    def of(cls, pairs: Pairs) -> Self: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """From the fields of a run, which include those of `record`."""

    @abstractmethod
    def record(self) -> dict[str, Any]: ...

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

    def details(self, pairs: Pairs, decided: Sequence[Any]) -> dict[str, Any]:
        """What a report holds besides the metrics."""
        return {}

    @abstractmethod
    def constant(self, pairs: Pairs) -> tuple[str, np.ndarray, list[Any]]:
        """The best answer that ignores the texts: its name, its outputs and its decisions."""

    @abstractmethod
    def from_similarity(self, values: np.ndarray, pairs: Pairs, weights: np.ndarray) -> Any:
        """Fit a pair's similarity to the labels, and return the function from it to outputs."""

    def warn_of_unseen(self, pairs: Pairs, name: str) -> None:
        """Warn of the labels that a model of this task can never predict."""
        return
