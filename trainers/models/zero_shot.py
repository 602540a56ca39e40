"""The model of a run that has no labelled rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainers.dataset import Dataset
from trainers.models.base import Model, Needs

ZERO_SHOT = "zero-shot"  # What such a run has for its trainer, whichever was asked for.


class ZeroShot(Model):
    """It leans to no class, so the classes' names decide alone."""

    many_spaces = True

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "vectors"

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        """There is nothing to learn from."""

    def decision_function(self, data: Dataset) -> np.ndarray:
        return np.zeros((len(data), len(self.task.classes)))
