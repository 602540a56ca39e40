"""One similarity of a pair's texts, mapped to the labels' scale by linear regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trainers.dataset import Dataset
from trainers.features.lexical import whitespace_dice
from trainers.models.base import FeatureSettings, Model
from trainers.solvers.ridge import apply_line, fit_line


@dataclass(frozen=True)
class CosineSettings(FeatureSettings):
    features: tuple[str, ...] = ("cosine",)


class Overlap(Model):
    """The Dice overlap of the words, which needs no vectors."""

    search = {"weighted": [True, False]}
    reads_fields = False

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        self.arrays["line"] = fit_line(self.similarities(train), train.targets, train.weights)

    def decision_function(self, data: Dataset) -> np.ndarray:
        return apply_line(self.arrays["line"], self.similarities(data))

    @staticmethod
    def similarities(data: Dataset) -> np.ndarray:
        return np.array([whitespace_dice(*row.texts) for row in data.pairs.rows])


class Cosine(Overlap):
    """Several spaces' cosines are standardised and averaged."""

    defaults = CosineSettings()
    search = {"features": [("cosine",), ("standard",), ("cosine", "standard")]}

    @staticmethod
    def similarities(data: Dataset) -> np.ndarray:
        return np.asarray(data.features.x.mean(axis=1, dtype=float))
