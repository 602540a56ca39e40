"""Gradient-boosted trees, stored in XGBoost's own format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.features.sample import Sample
from trainers.models.on_features import FeatureSettings, OnFeatures
from trainers.tasks import Classes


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
        parameters: dict[str, Any] = {
            "eta": settings.learning_rate,
            "max_depth": settings.depth,
            "subsample": settings.subsample,
            "colsample_bytree": settings.subsample,
            "min_child_weight": max(1.0, settings.min_leaf * len(train.x)),
            "seed": self.context.seed,
            "verbosity": 0,
        }
        task, targets, weights = self.task, self.targets(train.pairs), self.weights(train.pairs)
        objective: Any = None
        metric: Any = None
        if isinstance(task, Classes):
            # XGBoost's own objectives take no soft labels. A leaf's size is a sum of p(1 - p).
            prior = (weights @ targets + 0.5) / (weights.sum() + 1)
            start = task.logits(prior)
            self.arrays["line"] = np.stack([np.ones(len(start)), start])
            parameters["min_child_weight"] *= float(np.mean(prior * (1 - prior)))
            parameters |= {"base_score": 0, "max_delta_step": 3, "disable_default_eval_metric": 1}

            def outputs(margins: np.ndarray) -> np.ndarray:
                return task.link(margins.reshape(targets.shape) + start)

            def objective(margins: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
                p = outputs(margins)
                return weights[:, None] * (p - targets), weights[:, None] * p * (1 - p)

            def metric(margins: np.ndarray, _: Any) -> tuple[str, float]:
                return "loss", float(
                    weights @ task.losses(outputs(margins), targets) / len(weights)
                )

            labels = targets
        else:
            # XGBoost makes no split whose gain is below a fixed bound, so labels are standardised.
            spread, mean = self.arrays["line"] = np.array([targets.std() or 1.0, targets.mean()])
            labels = (targets - mean) / spread
        matrix = xgboost.DMatrix(self._columns(train), labels, weight=weights)
        history: dict[str, Any] = {}
        self._booster = xgboost.train(
            parameters,
            matrix,
            settings.trees,
            obj=objective,
            custom_metric=metric,
            evals=[(matrix, "train")],
            evals_result=history,
            verbose_eval=False,
        )
        [curve] = history["train"].values()
        self.curves = {"train": [float(x if task.classes else (x * spread) ** 2) for x in curve]}
        self.arrays["booster"] = np.frombuffer(self._booster.save_raw("ubj"), np.uint8)

    def apply(self, sample: Sample) -> np.ndarray:
        import xgboost

        if self._booster is None:
            self._booster = xgboost.Booster(model_file=bytearray(self.arrays["booster"].tobytes()))
        values = np.asarray(self._booster.inplace_predict(self._columns(sample)), float)
        slope, intercept = self.arrays.get("line", (1, 0))  # A run may have no line.
        return (
            values.reshape(len(values), -1) if self.task.classes else values
        ) * slope + intercept

    def _columns(self, sample: Sample) -> np.ndarray:
        if (count := sample.group_count) == 1:
            return sample.x
        return np.hstack([sample.x, sample.groups[:, None] == np.arange(count)], dtype=np.float32)
