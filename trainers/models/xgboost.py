"""XGBoost's gradient-boosted trees. Only training needs XGBoost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache.errors import require
from trainers.dataset import Dataset
from trainers.models import trees
from trainers.models.base import FeatureSettings, Model, feature_defaults
from trainers.models.ubjson import booster_arrays
from trainers.tasks import Classes


@dataclass(frozen=True)
class XGBoostSettings(FeatureSettings):
    trees: int = 200  # The number of boosting rounds.
    learning_rate: float = 0.04  # The shrinkage of each tree.
    depth: int = 4  # A tree's greatest depth.
    subsample: float = 0.7  # The share of the pairs, and of the features, that each tree sees.
    min_leaf: float = 0.005  # The smallest leaf, as a share of the pairs.


class XGBoost(Model):
    defaults = XGBoostSettings()
    other_defaults = feature_defaults()
    search = {"depth": [2, 4, 6], "learning_rate": [0.02, 0.04, 0.1], "subsample": [0.5, 0.7]}

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        xgboost, settings = require("xgboost", "xgboost"), self.settings
        parameters: dict[str, Any] = {
            "eta": settings.learning_rate,
            "max_depth": settings.depth,
            "subsample": settings.subsample,
            "colsample_bytree": settings.subsample,
            "min_child_weight": max(1.0, settings.min_leaf * len(train)),
            "seed": self.resources.seed,
            "verbosity": 0,
        }
        task, targets, weights = self.task, train.targets, train.weights
        objective: Any = None
        metric: Any = None
        if isinstance(task, Classes):
            # XGBoost's own objectives take no soft labels. A leaf's size is a sum of p(1 - p).
            prior = (weights @ targets + 0.5) / (weights.sum() + 1)
            start = task.link.logits(prior, 1 - prior)
            self.arrays["line"] = np.stack([np.ones(len(start)), start])
            parameters["min_child_weight"] *= float(np.mean(prior * (1 - prior)))
            parameters |= {"base_score": 0, "max_delta_step": 3, "disable_default_eval_metric": 1}

            def outputs(margins: np.ndarray) -> np.ndarray:
                return task.link.probabilities(margins.reshape(targets.shape) + start)

            def objective(margins: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
                p = outputs(margins)
                return weights[:, None] * (p - targets), weights[:, None] * p * (1 - p)

            def metric(margins: np.ndarray, _: Any) -> tuple[str, float]:
                return "loss", np.average(task.losses(outputs(margins), targets), weights=weights)

            labels = targets
        else:
            # XGBoost makes no split whose gain is below a fixed bound, so labels are standardised.
            spread, mean = self.arrays["line"] = np.array([targets.std() or 1.0, targets.mean()])
            labels = (targets - mean) / spread
        matrix = xgboost.DMatrix(trees.with_groups(train.features), labels, weight=weights)
        history: dict[str, Any] = {}
        booster = xgboost.train(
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
        self.arrays |= booster_arrays(bytes(booster.save_raw("ubj")))

    def decision_function(self, data: Dataset) -> np.ndarray:
        slope, intercept = self.arrays.get("line", (1, 0))  # The first runs have no line.
        raw = trees.boosted(self.arrays, data.features) * slope + intercept
        return raw if self.task.classes else raw[:, 0]
