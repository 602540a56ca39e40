"""scikit-learn's random forest, stored as plain arrays so that any later version can read it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures


@dataclass(frozen=True)
class ForestSettings(FeatureSettings):
    trees: int = 100  # The number of trees.
    min_leaf: int = 5  # The fewest pairs in a leaf.
    feature_share: float = 0.33  # The share of the features tried at each split.


class Forest(OnFeatures):
    defaults = ForestSettings()

    def learn(self, train: Sample, dev: Sample | None) -> None:
        from sklearn.ensemble import RandomForestRegressor

        weights = self.weights(train.pairs)
        # Trees stop at a fixed tiny variance. Dividing by a power of two loses no digit.
        unit = 2.0 ** np.frexp(train.pairs.labels.std())[1]
        model = RandomForestRegressor(
            self.settings.trees,
            min_samples_leaf=self.settings.min_leaf,
            max_features=self.settings.feature_share,
            random_state=self.context.seed,
            n_jobs=-1,
        ).fit(train.x, train.pairs.labels / unit, weights if np.ptp(weights) else None)
        trees = [estimator.tree_ for estimator in model.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees]
        self.arrays |= {
            "roots": roots,
            "children": np.concatenate([c + root for c, root in zip(children, roots, strict=True)]),
            "feature": np.concatenate([tree.feature for tree in trees]),  # negative at a leaf
            "threshold": np.concatenate([tree.threshold for tree in trees]),
            "value": np.concatenate([tree.value[:, 0, 0] for tree in trees]) * unit,
        }

    def apply(self, sample: Sample) -> np.ndarray:
        feature, threshold = self.arrays["feature"], self.arrays["threshold"]
        nodes = np.tile(self.arrays["roots"], (len(sample.x), 1))
        while (inner := feature[nodes] >= 0).any():
            at = nodes[inner]
            right = sample.x[inner.nonzero()[0], feature[at]] > threshold[at]
            nodes[inner] = self.arrays["children"][at, right.astype(int)]
        return self.arrays["value"][nodes].mean(axis=1)
