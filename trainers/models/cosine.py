"""The cosine of the two vectors, mapped to the labels' scale by linear regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainers.features.sample import Sample
from trainers.models.base import apply_line, fit_line
from trainers.models.on_features import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class CosineSettings(FeatureSettings):
    features: tuple[str, ...] = ("cosine",)


class Cosine(OnFeatures):
    """Several spaces' cosines are standardised and averaged."""

    defaults = CosineSettings()

    @classmethod
    def defaults_for(cls, task: str, paired: bool) -> Any:
        return replace(super().defaults_for(task, paired), features=("cosine",), directed=False)

    def learn(self, train: Sample, dev: Sample | None) -> None:
        self.arrays["line"] = fit_line(
            train.x.mean(axis=1, dtype=float), self.targets(train.pairs), self.weights(train.pairs)
        )

    def apply(self, sample: Sample) -> np.ndarray:
        return apply_line(self.arrays["line"], sample.x.mean(axis=1, dtype=float))
