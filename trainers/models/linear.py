"""Ridge regression for scores, and logistic regression for classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features import ridge
from trainers.features.sample import Sample
from trainers.models import logistic
from trainers.models.on_features import PAIR_SUMMARIES, FeatureSettings, OnFeatures
from trainers.tasks import Classes


@dataclass(frozen=True)
class LinearSettings(FeatureSettings):
    # The L2 penalty; `auto` cross-validates it. For scores, 0 gives ordinary least squares.
    penalty: float | None = 10.0


class Linear(OnFeatures):
    defaults = LinearSettings()
    class_features = (*PAIR_SUMMARIES, "diff", "product")
    text_features = ("vector",)
    penalties = (0.002, 0.008, 0.03, 0.12, 0.5, 2.0, 8.0, 30.0, 120.0)

    def learn(self, train: Sample, dev: Sample | None) -> None:
        y, weights, width = self.targets(train.pairs), self.weights(train.pairs), train.x.shape[1]
        # The hundreds of per-dimension features get a far larger penalty than the summaries.
        factor = np.where(np.arange(width) < train.narrow, 1.0, (width - train.narrow) / 2)
        penalties = self.settings.penalty * factor
        if isinstance(self.task, Classes):
            fitted = logistic.regression(self.task, train.x, y, weights, penalties)
        elif self.settings.penalty:
            x = train.x.astype(float) if width == train.narrow else train.x
            fitted = ridge.fit(x, y, weights, penalties)
        else:
            from sklearn.linear_model import LinearRegression

            model = LinearRegression().fit(train.x.astype(float), y, weights)
            fitted = model.coef_, np.array([model.intercept_])
        self.arrays["coefficients"], self.arrays["intercept"] = fitted

    def apply(self, sample: Sample) -> np.ndarray:
        return (sample.x @ self.arrays["coefficients"] + self.arrays["intercept"]).astype(float)
