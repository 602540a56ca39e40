"""scikit-learn's random forest, stored as plain arrays so that any later version can read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.features.sample import Sample
from trainers.models.on_features import FeatureSettings, OnFeatures
from trainers.tasks import Classes

_FLOOR = 0.05  # Spread over the classes, so that one which no tree names has a finite logit.


@dataclass(frozen=True)
class ForestSettings(FeatureSettings):
    trees: int = 100  # The number of trees.
    min_leaf: int = 5  # The fewest pairs in a leaf.
    feature_share: float = 0.33  # The share of the features tried at each split.


class Forest(OnFeatures):
    defaults = ForestSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        from sklearn.ensemble import RandomForestRegressor

        weights, targets = self.weights(train.pairs), self.targets(train.pairs)
        # Trees stop at a fixed tiny variance. Dividing by a power of two loses no digit.
        unit = 2.0 ** np.frexp(targets.std())[1]
        # The squared error of the classes' shares is the Gini impurity, and takes soft labels.
        model = RandomForestRegressor(
            self.settings.trees,
            min_samples_leaf=self.settings.min_leaf,
            max_features=self.settings.feature_share,
            random_state=self.context.seed,
            n_jobs=-1,
        ).fit(train.x, targets.squeeze() / unit, weights if np.ptp(weights) else None)
        trees = [estimator.tree_ for estimator in model.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees]
        values = np.concatenate([tree.value[:, :, 0] for tree in trees]) * unit
        self.arrays |= {
            "roots": roots,
            "children": np.concatenate([c + root for c, root in zip(children, roots, strict=True)]),
            "feature": np.concatenate([tree.feature for tree in trees]),  # negative at a leaf
            "threshold": np.concatenate([tree.threshold for tree in trees]),
            "value": values.astype(np.float32) if self.task.classes else values[:, 0],
        }

    def apply(self, sample: Sample) -> np.ndarray:
        feature, threshold = self.arrays["feature"], self.arrays["threshold"]
        nodes = np.tile(self.arrays["roots"], (len(sample.x), 1))
        while (inner := feature[nodes] >= 0).any():
            at = nodes[inner]
            right = sample.x[inner.nonzero()[0], feature[at]] > threshold[at]
            nodes[inner] = self.arrays["children"][at, right.astype(int)]
        mean: Any = sum(self.arrays["value"][leaves].astype(float) for leaves in nodes.T) / len(
            nodes.T
        )
        if isinstance(self.task, Classes):
            floor = _FLOOR / len(self.task.classes)
            return self.task.logits((mean + floor) / (1 + 2 * floor))
        return mean
