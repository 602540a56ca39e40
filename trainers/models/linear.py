"""Ridge regression; with no penalty, scikit-learn's ordinary least squares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features import ridge
from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class LinearSettings(FeatureSettings):
    penalty: float = 10.0  # The L2 penalty; 0 gives ordinary least squares.


class Linear(OnFeatures):
    defaults = LinearSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        labels, weights, width = train.pairs.labels, self.weights(train.pairs), train.x.shape[1]
        if self.settings.penalty:
            # The hundreds of per-dimension features get a far larger penalty than the summaries.
            factor = np.where(np.arange(width) < train.narrow, 1.0, (width - train.narrow) / 2)
            x = train.x.astype(float) if width == train.narrow else train.x
            fitted = ridge.fit(x, labels, weights, self.settings.penalty * factor)
        else:
            from sklearn.linear_model import LinearRegression

            model = LinearRegression().fit(train.x.astype(float), labels, weights)
            fitted = model.coef_, np.array([model.intercept_])
        self.arrays["coefficients"], self.arrays["intercept"] = fitted

    def apply(self, sample: Sample) -> np.ndarray:
        return (sample.x @ self.arrays["coefficients"] + self.arrays["intercept"]).astype(float)
