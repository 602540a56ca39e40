"""Ridge regression with a linear and an RBF kernel, approximated from landmarks (Nyström)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features import ridge
from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class KernelSettings(FeatureSettings):
    penalty: float = 2.0  # The L2 penalty.
    gamma: float = 0.25  # The RBF kernel's coefficient, on the features' mean squared difference.
    landmarks: int = 400  # The training pairs sampled to approximate the kernel.
    group_distance: float = 0.5  # How far apart groups lie; at 0 they are fitted as one.


class Kernel(OnFeatures):
    defaults = KernelSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        weights, count = self.weights(train.pairs), min(self.settings.landmarks, len(train.x))
        random = np.random.default_rng(self.context.seed)
        chosen = random.choice(len(weights), count, replace=False, p=weights / weights.sum())
        self.arrays["landmarks"], self.arrays["owners"] = train.x[chosen], train.groups[chosen]
        # Nyström's method: ridge regression in this basis is kernel ridge regression.
        values, vectors = np.linalg.eigh(self._rbf(train.take(chosen)))
        basis = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
        x = np.hstack([train.x, self._rbf(train) @ basis])
        found, self.arrays["intercept"] = ridge.fit(
            x, train.pairs.labels, weights, self.settings.penalty
        )
        width = train.x.shape[1]
        self.arrays["line"], self.arrays["heights"] = found[:width], basis @ found[width:]

    def apply(self, sample: Sample) -> np.ndarray:
        line = sample.x @ self.arrays["line"] + self.arrays["intercept"]
        return line + self._rbf(sample) @ self.arrays["heights"]

    def _rbf(self, sample: Sample) -> np.ndarray:
        x, marks = sample.x.astype(float), self.arrays["landmarks"].astype(float)
        distances = (
            np.square(x).sum(axis=1)[:, None] - 2 * x @ marks.T + np.square(marks).sum(axis=1)
        )
        distances *= -self.settings.gamma / x.shape[1]
        distances -= self.settings.group_distance * (
            sample.groups[:, None] != self.arrays["owners"]
        )
        return np.exp(distances, out=distances)
