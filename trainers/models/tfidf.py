"""TF-IDF of words and their bigrams with a linear model: the baseline for single texts."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainers.dataset import Dataset
from trainers.features import bags
from trainers.models.base import Model
from trainers.tasks.base import ClassSettings

_MAX_WORDS = 50_000  # The commonest ones.


class TfIdf(Model):
    """Ridge regression for scores, and a linear SVM for each class against the rest."""

    @property
    def penalty(self) -> float:
        return 1.0

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        kept, rarities = bags.vocabulary(bags.counts(train, train.sides[:, 0]), least=1)
        commonest = np.sort(np.argsort(rarities, kind="stable")[:_MAX_WORDS])
        self.arrays = {"kept": kept[commonest], "idf": rarities[commonest]}
        x, truth = self._rows(train).astype(float), train.task.truth(train.pairs)
        fits = [self._fit(x, column, train.weights) for column in truth.reshape(len(truth), -1).T]
        slopes, intercepts = (np.array(each, np.float32).T for each in zip(*fits, strict=True))
        self.arrays |= {"slopes": slopes.reshape(-1, *truth.shape[1:]), "intercept": intercepts}

    def _fit(self, x: Any, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import Ridge
        from sklearn.svm import LinearSVC

        if not (x.shape[1] and np.ptp(y)):
            return np.zeros(x.shape[1]), 2 * y.mean() - 1 if self.task.classes else y.mean()
        svm = LinearSVC(C=1 / self.penalty, dual=True, tol=0.1, random_state=0)
        model = svm if self.task.classes else Ridge(self.penalty)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(x, y, weights)
        return model.coef_.ravel(), np.ravel(model.intercept_)[0]

    def decision_function(self, data: Dataset) -> np.ndarray:
        return np.asarray(
            self._rows(data) @ self.arrays["slopes"] + self.arrays["intercept"], float
        )

    def _rows(self, data: Dataset) -> Any:
        counts = bags.counts(data, data.sides[:, 0])
        return bags.tf_idf(counts[:, self.arrays["kept"]], self.arrays["idf"])


@dataclass(frozen=True)
class WordsSettings(ClassSettings):
    directed: bool = False
    penalty: float | None = None


class Words(TfIdf):
    """With its penalty open. `auto` stacks it where there are too many rows for an exact kernel."""

    defaults = WordsSettings()
    penalties = (0.3, 1.0, 3.0, 10.0, 30.0)

    @property
    def penalty(self) -> float:
        return float(self.settings.penalty)
