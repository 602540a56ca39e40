"""scikit-learn's boosted trees: `auto`'s, so that it is the same with XGBoost or without."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainers.dataset import Dataset
from trainers.models import trees
from trainers.models.base import FeatureSettings, Model
from trainers.tasks import Classes

_RECIPE = {"max_iter": 80, "learning_rate": 0.08, "max_depth": 4, "max_features": 0.5}
_MIN_LEAF = 0.005  # A share of the rows.


class Boosting(Model):
    """Classes are fitted as their shares, by least squares."""

    defaults = FeatureSettings()

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        from sklearn.ensemble import HistGradientBoostingRegressor

        x, targets = trees.with_groups(train.features), train.targets.reshape(len(train), -1)
        unit, weights = targets.std() or 1.0, train.weights if np.ptp(train.weights) else None
        found, outputs, start = list[trees.Tree](), list[int](), []
        for number, column in enumerate(targets.T):
            model = HistGradientBoostingRegressor(
                **_RECIPE,
                min_samples_leaf=max(5, round(_MIN_LEAF * len(x))),
                max_bins=63,
                early_stopping=False,
                random_state=self.resources.seed,
            ).fit(x, column / unit, weights)
            # scikit-learn has no public way to these trees; a test holds ours to its predictions.
            found += [_tree(each.nodes, unit) for [each] in model._predictors]
            outputs += [number] * model.n_iter_
            start.append(np.average(column, weights=weights))
        self.arrays = trees.to_arrays(found) | {
            "outputs": np.array(outputs),
            "start": np.array(start),
        }

    def decision_function(self, data: Dataset) -> np.ndarray:
        fitted, task = trees.boosted(self.arrays, data.features), self.task
        return task.link.from_least_squares(fitted) if isinstance(task, Classes) else fitted[:, 0]


def _tree(nodes: Any, unit: float) -> trees.Tree:
    left, right = nodes["left"].astype(int), nodes["right"].astype(int)
    feature = np.where(nodes["is_leaf"], -1, nodes["feature_idx"])
    return trees.Tree(left, right, feature, nodes["num_threshold"], nodes["value"] * unit)
