"""Dice overlap of the two texts' words, which needs no vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainers.features.inputs import Inputs
from trainers.features.lexical import whitespace_dice
from trainers.models.base import Needs, Trainer, fit_line


class Overlap(Trainer):
    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "text"

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        self.arrays["line"] = fit_line(_dice(train), train.pairs.labels, self.weights(train.pairs))

    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        return np.polyval(self.arrays["line"], _dice(inputs))


def _dice(inputs: Inputs) -> np.ndarray:
    return np.array([whitespace_dice(*row.texts) for row in inputs.pairs.rows])
