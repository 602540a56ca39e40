"""Trainers that are a function of a feature matrix, and how they choose their open settings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, TypeVar

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.features.extraction import DIRECTED, OF_TEXTS, SPARSE, Features
from trainers.features.inputs import Inputs
from trainers.features.sample import Sample
from trainers.models.base import ClassSettings, Needs, Trainer, prefixed, unprefixed
from trainers.validation import out_of_fold

T = TypeVar("T")
PAIR_SUMMARIES = ("cosine", "standard", "overlap", "ngrams", "length")
_DIRECTED_GAIN = 0.01  # The share of the loss that direction must save, lest chance decides.


@dataclass(frozen=True)
class FeatureSettings(ClassSettings):
    # The model's inputs; `--features` sets it too.
    features: tuple[str, ...] = ("cosine", "standard", "learned", "topic", "overlap", "length")
    directed: bool | None = False  # Whether a pair's order matters; `auto` cross-validates both.


class OnFeatures(Trainer):
    # The default features for classes of pairs, and for any labels of single texts.
    class_features: ClassVar[tuple[str, ...]] = (*PAIR_SUMMARIES, "learned", "topic")
    text_features: ClassVar[tuple[str, ...]] = ("topic", "length")
    reads_sparse: ClassVar[bool] = False
    penalties: ClassVar[tuple[float, ...]] = ()  # What `penalty=auto` searches, from the middle.
    _fitted_to: Any = None

    @classmethod
    def defaults_for(cls, task: str, paired: bool) -> Any:
        defaults = super().defaults_for(task, paired)
        if paired and task == "score":
            return defaults
        features = cls.class_features if paired else cls.text_features
        defaults = replace(defaults, features=features, directed=None if paired else False)
        return replace(defaults, penalty=None) if cls.penalties else defaults

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "text" if {*settings.features} <= {*OF_TEXTS} else "vectors"

    @abstractmethod
    def learn(self, train: Sample, dev: Sample | None) -> None: ...

    @abstractmethod
    def apply(self, sample: Sample) -> np.ndarray: ...

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        if not self.reads_sparse and (sparse := [n for n in self.settings.features if n in SPARSE]):
            raise UsageError(f"only kernel and auto take the feature {sparse[0]}; drop it.")

        def fit_features() -> tuple[Features, Sample]:
            features, pairs, seed = Features(self._feature_names()), train.pairs, self.context.seed
            return features, features.fit(train, self.weights(pairs), seed, self.targets(pairs))

        self._fitted_to = self.recipe(), _identity(train)
        features, sample = self._remembered(self._fitted_to, fit_features)
        self.arrays = prefixed("features", features.arrays)
        self.facts = {"groups": features.groups, "rarity": features.rarity}
        self.fit_sample(sample, self.sample(dev) if dev and self.watches_dev else None)

    def recipe(self) -> tuple[Any, ...]:
        """All of the settings that the features depend on."""
        own = self.settings
        return *self._feature_names(), own.weighted, own.class_weight, own.soft_labels

    def _remembered(self, key: Any, make: Callable[[], T]) -> T:
        if (memo := self.context.memo) is None:
            return make()
        if key not in memo:
            memo[key] = make()
        return memo[key]

    def fit_sample(self, train: Sample, dev: Sample | None) -> None:
        """Choose the open settings, calibrate any probabilities, and learn from all the rows."""
        if self.task.classes or self.open_settings():
            split = self.calibration_folds(train.pairs)
            scores = self.choose(train, split.parts, dev)
            train, dev = self.as_chosen(train), dev and self.as_chosen(dev)
            if self.task.classes:
                self.calibrate(scores, split, train.pairs)
        self.learn(train, dev)

    def cross_validate(
        self, train: Sample, folds: np.ndarray, dev: Sample | None = None
    ) -> np.ndarray:
        """Raw scores for each fold from a fit to the other rows, with these settings."""

        def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
            self.context.check_time()
            model = type(self)(self.settings, self.context)
            model.learn(train.take(inside), dev)
            return model.apply(train.take(held))

        return out_of_fold(folds, fit_predict)

    def choose(self, train: Sample, folds: np.ndarray, dev: Sample | None = None) -> np.ndarray:
        """Settle the open settings by their held-out loss, and return the held-out raw scores."""
        held, open_settings = train.pairs.take(folds >= 0), self.open_settings()
        samples = {True: (train, dev)}
        if "directed" in open_settings:
            samples[False] = train.without(DIRECTED), dev and dev.without(DIRECTED)

        @cache
        def trial(directed: bool, step: int) -> tuple[float, np.ndarray]:
            model = type(self)(replace(self.settings, **settled(directed, step)), self.context)
            scores = model.cross_validate(samples[directed][0], folds, samples[directed][1])
            return self.loss(scores, held) if open_settings else 0.0, scores

        def settled(directed: bool, step: int) -> dict[str, Any]:
            return {n: directed if n == "directed" else self.penalties[step] for n in open_settings}

        def descend(directed: bool, step: int) -> int:
            for move in (-1, 1) if "penalty" in open_settings else ():
                while (
                    0 <= step + move < len(self.penalties)
                    and trial(directed, step)[0] > trial(directed, step + move)[0]
                ):
                    step += move
            return step

        directed = "directed" not in open_settings  # Unless it is open, the sample stays whole.
        step = descend(directed, len(self.penalties) // 2)
        if not directed:
            other = descend(True, step)
            if trial(True, other)[0] < (1 - _DIRECTED_GAIN) * trial(False, step)[0]:
                directed, step = True, other
        scores, self.facts["chosen"] = trial(directed, step)[1], settled(directed, step)
        self.settings = replace(self.settings, **self.facts["chosen"])
        return scores

    def loss(self, scores: np.ndarray, held: Pairs) -> float:
        """The log loss once these raw scores are calibrated, or their squared error."""
        if self.task.classes:
            return self.fit_calibration([scores], held).loss
        return float(np.average(self.task.losses(scores, held.labels), weights=self.weights(held)))

    def open_settings(self) -> list[str]:
        return [n for n in ("directed", "penalty") if getattr(self.settings, n, False) is None]

    def _feature_names(self) -> list[str]:
        """All that the features were fitted with, also if direction was then left out."""

        def added() -> Iterator[str]:
            if self.settings.directed is not False or "directed" in self.facts.get("chosen", ()):
                yield from (n for n, base in DIRECTED.items() if base in (None, *names))

        names = self.settings.features
        return list(dict.fromkeys([*names, *added()]))

    def as_chosen(self, sample: Sample) -> Sample:
        undirected = self.facts.get("chosen", {}).get("directed") is False
        return sample.without(DIRECTED) if undirected else sample

    def sample(self, inputs: Inputs) -> Sample:
        arrays = unprefixed("features", self.arrays)
        features = Features(
            self._feature_names(), self.facts["groups"], self.facts["rarity"], arrays
        )
        key = self._fitted_to, self.context.memo is not None and _identity(inputs)
        return self.as_chosen(self._remembered(key, lambda: features.transform(inputs)))

    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        return self.apply(self.sample(inputs))


def _identity(inputs: Inputs) -> bytes:
    """Which rows these are, among those of one experiment."""
    return np.fromiter(map(id, inputs.pairs.rows), np.uint64).tobytes()
