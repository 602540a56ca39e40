"""The contract that every trainer keeps: fit, predict, save, load."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import WordVectors
from trainers.features.extraction import OF_TEXTS, Features, Sample
from trainers.features.inputs import Inputs

Needs = Literal["vectors", "words", "text"]


@dataclass(frozen=True)
class Settings:
    holdout: float = 0.1  # The share of train that validates where there is no dev set.


@dataclass(frozen=True)
class Context:
    """What a trainer is given besides its settings and its data."""

    seed: int = 0
    device: str = "auto"
    words: WordVectors | None = None
    checkpoint: Path | None = None
    progress: bool = False


class Trainer(ABC):
    """All that is learnt goes into `arrays` and `facts`, which are stored without a pickle."""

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
        self.out_of_fold: np.ndarray | None = None

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "vectors"

    @abstractmethod
    def fit(self, train: Inputs, dev: Inputs | None) -> None: ...

    def fit_holding_out(self, train: Inputs, held: np.ndarray) -> np.ndarray:
        """Fit with no dev set, and return predictions for `held` that were not fitted to it."""
        self.fit(train.take(~held), train.take(held))
        predictions = self.predict(train.take(held))
        if not self.watches_dev:
            self.fit(train, None)
        return predictions

    @abstractmethod
    def predict(self, inputs: Inputs) -> np.ndarray:
        """Return float (pairs,), on the labels' scale."""

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        save_file(arrays, folder / "weights.safetensors")
        (folder / "facts.json").write_text(json.dumps(self.facts))

    def load(self, folder: Path) -> None:
        self.arrays = load_file(folder / "weights.safetensors")
        self.facts = json.loads((folder / "facts.json").read_bytes())


@dataclass(frozen=True)
class FeatureSettings(Settings):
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
        sample = self._fit_features(train)
        self.learn(sample, self.sample(dev) if dev and self.watches_dev else None)

    def fit_holding_out(self, train: Inputs, held: np.ndarray) -> np.ndarray:
        """The features are made once, since no pair's own label goes into them."""
        sample = self._fit_features(train)
        self.learn(sample.take(~held), sample.take(held))
        predictions = self.apply(sample.take(held))
        if not self.watches_dev:
            self._forget()
            self.learn(sample, None)
        return predictions

    def _fit_features(self, train: Inputs) -> Sample:
        features = Features(self.settings.features)
        sample = features.fit(train, self.context.seed)
        self.arrays = prefixed("features", features.arrays)
        self.facts = {"groups": features.groups, "rarity": features.rarity}
        return sample

    def _forget(self) -> None:
        self.arrays = prefixed("features", unprefixed("features", self.arrays))

    def sample(self, inputs: Inputs) -> Sample:
        arrays = unprefixed("features", self.arrays)
        features = Features(
            self.settings.features, self.facts["groups"], self.facts["rarity"], arrays
        )
        return features.transform(inputs)

    def predict(self, inputs: Inputs) -> np.ndarray:
        return self.apply(self.sample(inputs))


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    start = prefix + "."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def fit_line(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The slope and intercept that bring values to the labels' scale, keeping their order."""
    slope = np.cov(values, labels, bias=True)[0, 1] / values.var() if np.ptp(values) else 0.0
    return np.array([slope, labels.mean() - slope * values.mean()])
