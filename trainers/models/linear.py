"""Ridge regression for scores, and logistic regression for classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs
from trainers.dataset import Dataset
from trainers.models import base
from trainers.solvers import logistic, ridge
from trainers.tasks import Classes


@dataclass(frozen=True)
class LinearSettings(base.FeatureSettings):
    # The L2 penalty; `auto` cross-validates it. For scores, 0 gives ordinary least squares.
    penalty: float | None = 10.0


class Linear(base.Model):
    defaults = LinearSettings()
    other_defaults = base.feature_defaults(
        (*base.PAIR_SUMMARIES, "diff", "product"), ("vector",), penalty=None
    )
    search = {"penalty": [0.008, 0.03, 0.12, 0.5, 2.0, 8.0, 30.0]}
    other_searches = {base.SCORED_PAIRS: {"penalty": [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]}}
    penalties = (0.002, 0.008, 0.03, 0.12, 0.5, 2.0, 8.0, 30.0, 120.0)

    @classmethod
    def search_for(cls, settings: Any, pairs: Pairs) -> base.Grid:
        return base.further_features(settings, pairs) | super().search_for(settings, pairs)

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        x, narrow = train.features.x, train.features.narrow
        # The hundreds of per-dimension features get a far larger penalty than the summaries.
        factor = np.where(np.arange(x.shape[1]) < narrow, 1.0, (x.shape[1] - narrow) / 2)
        fitted = fit_linear(train, x, self.settings.penalty * factor, x.shape[1] == narrow)
        self.arrays["coefficients"], self.arrays["intercept"] = fitted

    def decision_function(self, data: Dataset) -> np.ndarray:
        raw = data.features.x @ self.arrays["coefficients"] + self.arrays["intercept"]
        return np.asarray(raw, float)


def fit_linear(
    train: Dataset, x: np.ndarray, penalty: Any, exact: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the intercept. An `exact` ridge regression is in float64."""
    if isinstance(train.task, Classes):
        return logistic.regression(train.task.link, x, train.targets, train.weights, penalty)
    if np.any(penalty) or not x.shape[1]:
        return ridge.fit(x.astype(float) if exact else x, train.targets, train.weights, penalty)
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(x.astype(float), train.targets, train.weights)
    return model.coef_, np.array([model.intercept_])
