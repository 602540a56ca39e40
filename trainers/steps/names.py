"""The classes' names as a prior: a text leans to the class whose name it is near."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainers.dataset import Dataset
from trainers.features.extraction import Arrays
from trainers.features.vectors import unit
from trainers.settling import OutOfFold
from trainers.solvers import logistic
from trainers.solvers.links import Sigmoid
from trainers.tasks import Classes

# A normal prior on the weights, around 1 for the model and this much for all the spaces' names.
_USUAL_WEIGHT = 0.5
_PENALTY = 5.0
_CENTRING_ROWS = 64  # The mean score of fewer rows says more about them than about the names.
_MIN_MODEL_WEIGHT = 0.3
_ZERO_SHOT_SLOPE = 10.0
# The slope on the standardised scores of names that suit a task, and the prior log odds of that.
_USEFUL_SLOPE, _USEFUL_LOG_ODDS = 1.5, 1.0

Names = Mapping[str, np.ndarray]  # (classes, dim) by the space's id. No name is a row of zeros.


@dataclass(frozen=True, eq=False)
class NamePrior:
    """The new raw scores are `raw @ mixing + bias`, plus `unit(vector) @ weights` of each space.

    `mixing` gives a class without examples the mean of the others' raw scores.
    """

    spaces: Sequence[str]
    arrays: Arrays

    @staticmethod
    def alone(spaces: Sequence[str], names: Names) -> NamePrior:
        """With no labelled row to calibrate on, the slope goes by the number of classes."""
        count = len(names[spaces[0]])
        slope = _ZERO_SHOT_SLOPE * np.log2(count) ** 0.5 / len(spaces)
        weights = [slope * _directions(names[space]) for space in spaces]
        return NamePrior._of(spaces, weights, np.zeros(count))

    @staticmethod
    def fit(
        spaces: Sequence[str], names: Names, train: Dataset, held: OutOfFold | None
    ) -> NamePrior:
        """Weigh each space's names against the model's held-out raw scores, if it has any.

        So the names count for less as the model learns, and for nothing where they mislead.
        """
        assert isinstance(train.task, Classes)
        held = held or OutOfFold.at(np.zeros_like(train.targets), train, np.arange(len(train)))
        raw, rows, weights, biases, columns = held.raw, held.rows, [], [], []
        for space in spaces:
            directions = _directions(names[space])
            scores = _vectors(train, space) @ directions
            mean = scores.sum(axis=0) / (len(scores) + _CENTRING_ROWS)
            spread = (scores - mean).std() or 1.0
            weights.append(directions / spread)
            biases.append(-mean / spread)
            columns.append((scores[rows] - mean) / spread)
        known = train.targets.sum(axis=0) > 0
        x = np.stack([each[:, known] for each in (raw, *columns)])
        slopes = _weigh(train.task, x, train.targets[rows][:, known], train.weights[rows])
        if train.task.exclusive and known.all():  # A class without examples needs its name.
            labels = train.task.truth(held.pairs)  # Divided votes would make any slope too steep.
            slopes *= _chance_of_use(train.task, x[1:], labels, held.weights)
        # The model's scores repeat some of the names', and a class without examples lacks that.
        centred = x - x.mean(axis=2, keepdims=True)
        total = np.tensordot(slopes, centred[1:], 1)
        repeated = max(0.0, (centred[0] * total).sum() / ((total**2).sum() or 1.0))
        gains = np.where(known, 1.0, 1.0 + repeated)
        weights = [each * slope * gains for each, slope in zip(weights, slopes, strict=True)]
        prior = NamePrior._of(spaces, weights, slopes @ biases * gains)
        if not known.all():
            prior.arrays["mixing"] = np.where(known, np.diag(known), known[:, None] / known.sum())
        return prior

    @staticmethod
    def _of(spaces: Sequence[str], weights: list[np.ndarray], bias: np.ndarray) -> NamePrior:
        arrays = {f"weights{n}": each.astype(np.float32) for n, each in enumerate(weights)}
        return NamePrior(spaces, arrays | {"bias": bias})

    def added_to(self, raw: np.ndarray, data: Dataset) -> np.ndarray:
        raw = raw @ self.arrays["mixing"] if "mixing" in self.arrays else raw
        for number, space in enumerate(self.spaces):
            raw = raw + _vectors(data, space) @ self.arrays[f"weights{number}"]
        return np.asarray(raw + self.arrays["bias"])


def _vectors(data: Dataset, space: str) -> np.ndarray:
    return unit(data.tables[space][data.sides[:, 0]])


def _directions(names: np.ndarray) -> np.ndarray:
    """Return (dim, classes): how each name differs from the others, with a mean square of 1."""
    named = np.abs(names).sum(axis=1) > 0
    centred = np.where(named[:, None], names - names[named].mean(axis=0), 0)
    return centred.T / (np.sqrt((centred**2).sum() / named.sum()) or 1.0)


def _chance_of_use(task: Classes, x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The posterior probability that the names tell the classes apart well, against not at all.

    Weak names do more harm than good: on a few rows the model's own held-out scores are noise, so
    `_weigh` gives the names too much.
    """
    scores = x.mean(axis=0) - x.mean(axis=(0, 1))
    scores /= np.sqrt((scores**2).sum() / (np.count_nonzero(scores) or 1)) or 1.0

    def least_loss(logits: np.ndarray) -> float:
        def cost(bias: np.ndarray) -> tuple[float, np.ndarray]:
            outputs = task.link.probabilities(logits + bias)
            return weights @ task.losses(outputs, targets), weights @ (outputs - targets)

        return float(logistic.minimise(cost, np.zeros(logits.shape[1])).fun)

    gain = least_loss(np.zeros_like(scores)) - least_loss(_USEFUL_SLOPE * scores)
    return float(Sigmoid().probabilities(np.array(gain + _USEFUL_LOG_ODDS)))


def _weigh(task: Classes, x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of each of `x[1:]`, where the model's, `x[0]`, has 1."""
    count = len(x) - 1
    centre = np.r_[1.0, np.full(count, _USUAL_WEIGHT / count)]

    def cost(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        outputs, offset = task.link.probabilities(np.tensordot(slopes, x, 1)), slopes - centre
        loss = weights @ task.losses(outputs, targets) + _PENALTY * offset @ offset / 2
        return loss, np.tensordot(x, weights[:, None] * (outputs - targets)) + _PENALTY * offset

    bounds = [(_MIN_MODEL_WEIGHT, None), *[(0, None)] * count]
    slopes = logistic.minimise(cost, centre, bounds=bounds).x
    return np.asarray(slopes[1:] / slopes[0])
