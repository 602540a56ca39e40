"""Kernel ridge regression: a line, plus radial bumps centred on a sample of the training pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features import ridge
from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class KernelSettings(FeatureSettings):
    penalty: float = 2.0
    gamma: float = 0.25  # over the mean squared difference of the features
    landmarks: int = 400
    group_distance: float = 0.5  # How far apart groups lie; at 0 they are fitted as one.


class Kernel(OnFeatures):
    defaults = KernelSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        weights, count = self.weights(train.pairs), min(self.settings.landmarks, len(train.x))
        random = np.random.default_rng(self.context.seed)
        chosen = random.choice(len(weights), count, replace=False, p=weights / weights.sum())
        self.arrays["landmarks"], self.arrays["owners"] = train.x[chosen], train.groups[chosen]
        # Nyström's method: in this basis, a plain ridge is the kernel's.
        values, vectors = np.linalg.eigh(self._bumps(train.take(chosen)))
        basis = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
        x = np.hstack([train.x, self._bumps(train) @ basis])
        found, self.arrays["intercept"] = ridge.fit(
            x, train.pairs.labels, weights, self.settings.penalty
        )
        width = train.x.shape[1]
        self.arrays["line"], self.arrays["heights"] = found[:width], basis @ found[width:]

    def apply(self, sample: Sample) -> np.ndarray:
        line = sample.x @ self.arrays["line"] + self.arrays["intercept"]
        return line + self._bumps(sample) @ self.arrays["heights"]

    def _bumps(self, sample: Sample) -> np.ndarray:
        x, marks = sample.x.astype(float), self.arrays["landmarks"].astype(float)
        distances = (
            np.square(x).sum(axis=1)[:, None] - 2 * x @ marks.T + np.square(marks).sum(axis=1)
        )
        distances *= -self.settings.gamma / x.shape[1]
        distances -= self.settings.group_distance * (
            sample.groups[:, None] != self.arrays["owners"]
        )
        return np.exp(distances, out=distances)
