"""Gradient-boosted trees, stored in XGBoost's own format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class XGBoostSettings(FeatureSettings):
    trees: int = 200  # The number of boosting rounds.
    learning_rate: float = 0.04  # The shrinkage of each tree.
    depth: int = 4  # A tree's greatest depth.
    subsample: float = 0.7  # The share of the pairs, and of the features, that each tree sees.
    min_leaf: float = 0.005  # The smallest leaf, as a share of the pairs.


class XGBoost(OnFeatures):
    defaults = XGBoostSettings()
    _booster: Any = None

    def learn(self, train: Sample, dev: Sample | None) -> None:
        import xgboost

        settings = self.settings
        parameters = {
            "eta": settings.learning_rate,
            "max_depth": settings.depth,
            "subsample": settings.subsample,
            "colsample_bytree": settings.subsample,
            "min_child_weight": max(1.0, settings.min_leaf * len(train.x)),
            "seed": self.context.seed,
            "verbosity": 0,
        }
        # XGBoost makes no split whose gain is below a fixed bound, so labels are standardised.
        labels = train.pairs.labels
        spread, mean = self.arrays["line"] = np.array([labels.std() or 1.0, labels.mean()])
        matrix = xgboost.DMatrix(
            self._columns(train), (labels - mean) / spread, weight=self.weights(train.pairs)
        )
        history: dict[str, Any] = {}
        self._booster = xgboost.train(
            parameters,
            matrix,
            settings.trees,
            evals=[(matrix, "train")],
            evals_result=history,
            verbose_eval=False,
        )
        self.curves = {"train": [float(error * spread) ** 2 for error in history["train"]["rmse"]]}
        self.arrays["booster"] = np.frombuffer(self._booster.save_raw("ubj"), np.uint8)

    def apply(self, sample: Sample) -> np.ndarray:
        import xgboost

        if self._booster is None:
            self._booster = xgboost.Booster(model_file=bytearray(self.arrays["booster"].tobytes()))
        values = np.asarray(self._booster.inplace_predict(self._columns(sample)), float)
        return np.polyval(self.arrays.get("line", [1, 0]), values)  # A run may have no line.

    def _columns(self, sample: Sample) -> np.ndarray:
        if (count := sample.group_count) == 1:
            return sample.x
        return np.hstack([sample.x, sample.groups[:, None] == np.arange(count)], dtype=np.float32)
