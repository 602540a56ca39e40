"""The cosine of the two vectors, mapped to the labels' scale by linear regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures, fit_line


@dataclass(frozen=True)
class CosineSettings(FeatureSettings):
    features: tuple[str, ...] = ("cosine",)


class Cosine(OnFeatures):
    """Several spaces' cosines are standardised and averaged."""

    defaults = CosineSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        self.arrays["line"] = fit_line(
            train.x.mean(axis=1, dtype=float), train.pairs.labels, self.weights(train.pairs)
        )

    def apply(self, sample: Sample) -> np.ndarray:
        return np.polyval(self.arrays["line"], sample.x.mean(axis=1, dtype=float))
