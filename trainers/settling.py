"""Held-out raw scores within the training rows, and the settings that they choose."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from trainers.data.pairs import Pairs
from trainers.data.splits import Split, assign_folds
from trainers.dataset import Dataset
from trainers.features.extraction import DIRECTED
from trainers.models.base import Model

_FOLDS = 5
_ENOUGH_HELD_OUT = 1500  # Settings and calibration take no more folds once they have so many rows.
_DIRECTED_GAIN = 0.01  # The share of the loss that direction must save, lest chance decides.


class OutOfFold(NamedTuple):
    """Raw scores that choose something: a setting, a stack's weights or the output step."""

    raw: np.ndarray
    pairs: Pairs
    weights: np.ndarray
    rows: np.ndarray  # Their positions among the training rows.

    @staticmethod
    def of(raw: np.ndarray, data: Dataset, split: Split) -> OutOfFold | None:
        """Of the held-out rows, but for those whose class their model had no example of.

        Such rows say nothing of the final model. Where they are most rows, nothing is chosen.
        """
        usable = data.task.learnable(data.pairs, split)
        if usable.mean() < 0.5:
            return None
        return OutOfFold.at(raw[usable], data, np.flatnonzero(split.held)[usable])

    @staticmethod
    def at(raw: np.ndarray, data: Dataset, rows: np.ndarray) -> OutOfFold:
        taken = replace(data, features=None).take(rows)
        return OutOfFold(raw, taken.pairs, taken.weights, rows)


def few_folds(pairs: Pairs, seed: int, count: int = _FOLDS) -> Split:
    split = assign_folds(pairs, count, seed)
    return split.first(
        int(np.searchsorted(np.bincount(split.parts).cumsum(), _ENOUGH_HELD_OUT)) + 1
    )


def open_settings(settings: Any) -> list[str]:
    return [name for name in ("directed", "penalty") if getattr(settings, name, False) is None]


def held_out_scores(model: Model, data: Dataset, split: Split) -> np.ndarray:
    """Each fold's raw scores, from a copy of the model that is fitted to the other rows."""

    def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
        copy = type(model)(model.settings, model.task, model.resources)
        copy.fit(data.take(inside))
        return copy.decision_function(data.take(held))

    return split.out_of_fold(fit_predict)


def settle(
    model: Model, data: Dataset, split: Split
) -> tuple[Model, dict[str, Any], OutOfFold | None]:
    """Choose the open settings by their held-out loss, walking from the middle penalty downhill.

    Return the unfitted model with those settings, the settings, and its held-out raw scores.
    """
    names, penalties = open_settings(model.settings), model.penalties
    views = {True: data, False: data.without(DIRECTED) if "directed" in names else data}

    @cache
    def trial(directed: bool, step: int) -> tuple[float, Model, dict[str, Any], OutOfFold | None]:
        chosen = {name: directed if name == "directed" else penalties[step] for name in names}
        settled = type(model)(replace(model.settings, **chosen), model.task, model.resources)
        held = OutOfFold.of(held_out_scores(settled, views[directed], split), data, split)
        loss = data.task.raw_loss(held.raw, held.pairs, held.weights) if held and names else 0.0
        return loss, settled, chosen, held

    def descend(directed: bool, step: int) -> int:
        for move in (-1, 1) if "penalty" in names else ():
            while 0 <= (to := step + move) < len(penalties):
                if trial(directed, to)[0] >= trial(directed, step)[0]:
                    break
                step = to
        return step

    best = trial(False, step := descend(False, len(penalties) // 2))
    if "directed" in names:
        directed = trial(True, descend(True, step))
        best = directed if directed[0] < (1 - _DIRECTED_GAIN) * best[0] else best
    trial.cache_clear()
    return best[1:]
