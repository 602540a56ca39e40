"""scikit-learn's random forest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.dataset import Dataset
from trainers.models import trees
from trainers.models.base import FeatureSettings, Model, feature_defaults
from trainers.tasks import Classes

_PARALLEL_ROWS = 500
_FLOOR = 0.05  # Spread over the classes, so that one which no tree names has a finite logit.


@dataclass(frozen=True)
class ForestSettings(FeatureSettings):
    trees: int = 100  # The number of trees.
    min_leaf: int = 5  # The fewest pairs in a leaf.
    feature_share: float = 0.33  # The share of the features tried at each split.


class Forest(Model):
    defaults = ForestSettings()
    other_defaults = feature_defaults()
    search = {"min_leaf": [1, 5, 20], "feature_share": [0.15, 0.33, 0.6]}

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        from sklearn.ensemble import RandomForestRegressor

        weights, targets = train.weights, train.targets
        # Trees stop at a fixed tiny variance. Dividing by a power of two loses no digit.
        unit = 2.0 ** np.frexp(targets.std())[1]
        # The squared error of the classes' shares is the Gini impurity, and takes soft labels.
        model = RandomForestRegressor(
            self.settings.trees,
            min_samples_leaf=self.settings.min_leaf,
            max_features=self.settings.feature_share,
            random_state=self.resources.seed,
            n_jobs=-1 if len(train) >= _PARALLEL_ROWS else None,
        ).fit(train.features.x, targets.squeeze() / unit, weights if np.ptp(weights) else None)
        self.arrays = trees.to_arrays(
            [
                trees.Tree(
                    x.children_left, x.children_right, x.feature, x.threshold, x.value * unit
                )
                for x in (estimator.tree_ for estimator in model.estimators_)
            ]
        )
        values = self.arrays["value"][:, :, 0]
        self.arrays["value"] = values.astype(np.float32) if self.task.classes else values[:, 0]

    def decision_function(self, data: Dataset) -> np.ndarray:
        values, blocks = self.arrays["value"], trees.leaves(self.arrays, data.features.x)
        sums = [sum(values[leaves].astype(float) for leaves in block.T) for block in blocks]
        mean = np.concatenate(sums) / len(self.arrays["roots"])
        if not isinstance(self.task, Classes):
            return mean
        floor = _FLOOR / len(self.task.classes)
        return self.task.link.logits(mean + floor, 1 - mean + floor)
