"""The interface of every trainer: fit, predict, save, load."""

from __future__ import annotations

import json
import logging
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import WordVectors
from trainers.data.classes import listed
from trainers.data.pairs import Pairs
from trainers.features.extraction import number_groups
from trainers.features.inputs import Inputs
from trainers.models import calibration, thresholds
from trainers.tasks import Classes, Scores, Task
from trainers.validation import Split, assign_folds

log = logging.getLogger(__name__)

Needs = Literal["vectors", "words", "text"]
WEIGHTS_FILE = "weights.safetensors"
_MAX_WARNED_GROUPS = 100
_FOLDS = 5
_ENOUGH_HELD_OUT = 1500  # Calibration takes no more folds once it has this many rows.


@dataclass(frozen=True)
class Settings:
    holdout: float = 0.1  # The share of the training pairs held out where there is no dev set.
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


@dataclass(frozen=True)
class Context:
    """What a trainer is given besides its settings and its data."""

    task: Task  # As the training labels set it.
    seed: int = 0
    device: str = "auto"
    words: WordVectors | None = None
    checkpoint: Path | None = None
    progress: bool = False
    deadline: float | None = None  # Of `time.monotonic`, for cross-validation.
    memo: dict[Any, Any] | None = None  # Where fits to the same rows share their features.
    auxiliary: tuple[Pairs, ...] = ()  # Data sets on other scales, which are only trained on.
    frozen: dict[Any, Any] = field(default_factory=dict)  # Where fits share frozen layers' states.

    def check_time(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTime


class OutOfTime(Exception):
    """Cross-validation has passed its deadline."""


class Trainer(ABC):
    """All that is learned goes into `arrays` and `facts`, which are stored without a pickle."""

    defaults: ClassVar[Any] = Settings()
    watches_dev: ClassVar[bool] = False  # If not, it is fitted again with the held-out pairs.
    many_spaces: ClassVar[bool] = False  # Whether it takes all spaces where none is picked.

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.task = context.task  # Fitting may give it another threshold.
        self.arrays: dict[str, np.ndarray] = {}
        self.facts: dict[str, Any] = {}
        self.curves: dict[str, list[float]] = {}
        self.tried: list[dict[str, Any]] = []
        # Raw scores of the training rows, from fits without them. Rows in part -1 have none.
        self.out_of_fold: tuple[np.ndarray, Split] | None = None
        self._warned_groups: set[str] = set()

    @classmethod
    def defaults_for(cls, task: str, paired: bool) -> Any:
        """For classes, the folds that calibrate the probabilities give the dev score too."""
        return cls.defaults if task == "score" else replace(cls.defaults, holdout=0.0)

    @classmethod
    def defaults_for_rows(cls, pairs: Pairs) -> Any:
        return cls.defaults_for(pairs.task, pairs.paired)

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "vectors"

    @classmethod
    def takes_auxiliary(cls, settings: Any) -> bool:
        """Whether it can learn from further data sets whose scores are on other scales."""
        return False

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        """The models that it would fine-tune."""
        return []

    @abstractmethod
    def fit(self, train: Inputs, dev: Inputs | None) -> None: ...

    def weights(self, pairs: Pairs) -> np.ndarray:
        weights = pairs.weights if self.settings.weighted else np.ones(len(pairs))
        if isinstance(self.task, Classes) and self.settings.class_weight:
            weights = weights * self.task.row_weights(pairs, self.settings.class_weight)
            weights /= weights.mean()
        return weights

    def targets(self, pairs: Pairs) -> np.ndarray:
        """Return (rows,) for scores, and (rows, classes) otherwise."""
        soft = self.task.classes and self.settings.soft_labels
        return self.task.targets(pairs) if soft else self.task.truth(pairs)

    @property
    def levels(self) -> np.ndarray | None:
        return self.task.scale.levels if isinstance(self.task, Scores) else None

    def calibration_folds(self, pairs: Pairs) -> Split:
        split = assign_folds(pairs, _FOLDS, self.context.seed)
        last = np.searchsorted(np.bincount(split.parts).cumsum(), _ENOUGH_HELD_OUT)
        return replace(split, parts=np.where(split.parts > last, -1, split.parts))

    def fit_calibration(self, columns: list[np.ndarray], held: Pairs) -> calibration.Calibration:
        assert isinstance(self.task, Classes)
        return calibration.fit(self.task, columns, self._calibrated_to(held), self.weights(held))

    def _calibrated_to(self, held: Pairs) -> np.ndarray:
        to_votes = self.settings.calibrate_to == "votes"
        return self.task.targets(held) if to_votes else self.task.truth(held)

    def calibrate(self, scores: np.ndarray, split: Split, pairs: Pairs) -> None:
        """Fit the probabilities, and any threshold, to the raw scores of the held-out rows."""
        assert isinstance(self.task, Classes)
        held = pairs.take(split.parts >= 0)
        self.arrays["slope"], self.arrays["bias"], _ = self.fit_calibration([scores], held)
        logits, truth = (
            scores * self.arrays["slope"] + self.arrays["bias"],
            self._calibrated_to(held),
        )
        if (
            mixing := calibration.fit_mixing(self.task, logits, truth, self.weights(held))
        ) is not None:
            self.arrays["mixing"] = mixing
        self.out_of_fold = scores, split
        if (wanted := self.settings.min_precision) is not None:
            self.task = self.task.at_precision(wanted, self.finish(scores, held), held)

    def warn_of_unknown_groups(self, pairs: Pairs) -> None:
        """Warn once for each group, if the model was fitted to several others."""
        known = self.facts.get("groups", ())
        if len(known) < 2 or len(self._warned_groups) > _MAX_WARNED_GROUPS:
            return
        unknown = np.unique(pairs.groups[number_groups(pairs, known) == len(known)]).tolist()
        if new := [name for name in unknown if name[:40] not in self._warned_groups]:
            self._warned_groups.update(name[:40] for name in new[:_MAX_WARNED_GROUPS])
            log.warning(
                "Pairs %s are scored as of no known group, which can shift their scores. "
                "The run knows the groups %s.",
                "without a group" if new == [""] else f"in {listed(new)}",
                listed(known, most=20),
            )

    @abstractmethod
    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        """Scores in the labels' units, not bound to their range; or logits, not yet calibrated."""

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Return float (rows,) for scores, and probabilities (rows, classes) otherwise."""
        return self.finish(self.raw_scores(inputs), inputs.pairs)

    def finish(self, scores: np.ndarray, pairs: Pairs) -> np.ndarray:
        """Calibrate raw scores, or else apply any thresholds and keep to the labels' range."""
        if isinstance(self.task, Classes):
            logits = scores * self.arrays["slope"] + self.arrays["bias"]
            if "mixing" in self.arrays:
                logits = calibration.mixing_inputs(logits) @ self.arrays["mixing"]
            return self.task.link(logits)
        assert isinstance(self.task, Scores)
        if "cuts" in self.arrays:
            groups = number_groups(pairs, self.facts["groups"])
            scores = thresholds.apply(scores, groups, self.arrays["cuts"], self.arrays["levels"])
        return self.task.scale.squash(scores)

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / WEIGHTS_FILE)
        (folder / "facts.json").write_text(json.dumps(self.facts))

    def load(self, folder: Path) -> None:
        self.arrays = load_file(folder / WEIGHTS_FILE)
        self.facts = json.loads((folder / "facts.json").read_bytes())


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    start = prefix + "."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def fit_line(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slope and intercept that bring values to the labels' scale, by least squares.

    With several columns of labels, each has its own.
    """
    if labels.ndim == 2:
        return np.stack([fit_line(values, column, weights) for column in labels.T], axis=1)
    variance, covariance = np.cov(values, labels, bias=True, aweights=weights)[0]
    slope = covariance / variance if np.ptp(values) else 0.0
    return np.array([slope, np.average(labels - slope * values, weights=weights)])


def apply_line(line: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.multiply.outer(values, line[0]) + line[1]
