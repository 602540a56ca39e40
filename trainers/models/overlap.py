"""Dice overlap of the two texts' words, which needs no vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainers.features.inputs import Inputs
from trainers.features.lexical import whitespace_dice
from trainers.models.base import ClassSettings, Needs, Trainer, apply_line, fit_line
from trainers.validation import out_of_fold


class Overlap(Trainer):
    defaults = ClassSettings()

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "text"

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        x, y, weights = _dice(train), self.targets(train.pairs), self.weights(train.pairs)
        self.arrays["line"] = fit_line(x, y, weights)
        if self.task.classes:
            split = self.calibration_folds(train.pairs)
            scores = out_of_fold(
                split.parts,
                lambda own, held: apply_line(fit_line(x[own], y[own], weights[own]), x[held]),
            )
            self.calibrate(scores, split, train.pairs)

    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        return apply_line(self.arrays["line"], _dice(inputs))


def _dice(inputs: Inputs) -> np.ndarray:
    return np.array([whitespace_dice(*row.texts) for row in inputs.pairs.rows])
