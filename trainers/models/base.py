"""The interface of every trainer: fit, predict, save, load."""

from __future__ import annotations

import json
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import WordVectors
from trainers.data.pairs import Pairs, listed
from trainers.data.scale import Scale
from trainers.features.extraction import OF_TEXTS, Features, Sample, number_groups
from trainers.features.inputs import Inputs
from trainers.models import thresholds
from trainers.validation import Split

log = logging.getLogger(__name__)

Needs = Literal["vectors", "words", "text"]
_MAX_WARNED_GROUPS = 100


@dataclass(frozen=True)
class Settings:
    holdout: float = 0.1  # The share of the training pairs held out where there is no dev set.
    weighted: bool = True  # Whether groups weigh equally, and a block as the root of its size.


@dataclass(frozen=True)
class Context:
    """What a trainer is given besides its settings and its data."""

    scale: Scale  # Of the training labels.
    seed: int = 0
    device: str = "auto"
    words: WordVectors | None = None
    checkpoint: Path | None = None
    progress: bool = False


class Trainer(ABC):
    """All that is learned goes into `arrays` and `facts`, which are stored without a pickle."""

    defaults: ClassVar[Any] = Settings()
    watches_dev: ClassVar[bool] = False  # If not, it is fitted again with the held-out pairs.
    many_spaces: ClassVar[bool] = False  # Whether it takes all spaces where none is picked.

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.arrays: dict[str, np.ndarray] = {}
        self.facts: dict[str, Any] = {}
        self.curves: dict[str, list[float]] = {}
        self.tried: list[dict[str, Any]] = []
        self.out_of_fold: tuple[np.ndarray, Split] | None = None
        self._warned_groups: set[str] = set()

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "vectors"

    @abstractmethod
    def fit(self, train: Inputs, dev: Inputs | None) -> None: ...

    def weights(self, pairs: Pairs) -> np.ndarray:
        return pairs.weights if self.settings.weighted else np.ones(len(pairs))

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
        """Return float (pairs,), in the labels' units but not bound to their range."""

    def predict(self, inputs: Inputs) -> np.ndarray:
        return self.finish(self.raw_scores(inputs), inputs.pairs)

    def finish(self, scores: np.ndarray, pairs: Pairs) -> np.ndarray:
        """Turn raw scores into predictions: apply any thresholds, and keep to the labels' range."""
        if "cuts" in self.arrays:
            groups = number_groups(pairs, self.facts["groups"])
            scores = thresholds.apply(scores, groups, self.arrays["cuts"], self.arrays["levels"])
        return self.context.scale.squash(scores)

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / "weights.safetensors")
        (folder / "facts.json").write_text(json.dumps(self.facts))

    def load(self, folder: Path) -> None:
        self.arrays = load_file(folder / "weights.safetensors")
        self.facts = json.loads((folder / "facts.json").read_bytes())


@dataclass(frozen=True)
class FeatureSettings(Settings):
    # The model's inputs; `--features` sets it too.
    features: tuple[str, ...] = ("cosine", "standard", "learned", "topic", "overlap", "length")


class OnFeatures(Trainer):
    """A trainer that is a function of the pairs' features."""

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "text" if {*settings.features} <= {*OF_TEXTS} else "vectors"

    @abstractmethod
    def learn(self, train: Sample, dev: Sample | None) -> None: ...

    @abstractmethod
    def apply(self, sample: Sample) -> np.ndarray: ...

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        features = Features(self.settings.features)
        sample = features.fit(train, self.weights(train.pairs), self.context.seed)
        self.arrays = prefixed("features", features.arrays)
        self.facts = {"groups": features.groups, "rarity": features.rarity}
        self.learn(sample, self.sample(dev) if dev and self.watches_dev else None)

    def sample(self, inputs: Inputs) -> Sample:
        arrays = unprefixed("features", self.arrays)
        features = Features(
            self.settings.features, self.facts["groups"], self.facts["rarity"], arrays
        )
        return features.transform(inputs)

    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        return self.apply(self.sample(inputs))


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    start = prefix + "."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def fit_line(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slope and intercept that bring values to the labels' scale, by least squares."""
    variance, covariance = np.cov(values, labels, bias=True, aweights=weights)[0]
    slope = covariance / variance if np.ptp(values) else 0.0
    return np.array([slope, np.average(labels - slope * values, weights=weights)])
