"""A fine-tuned member of `auto`'s stack: one `siamese` model for each of some folds."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs, all_spans
from trainers.features.inputs import Inputs
from trainers.models.base import Context, Trainer
from trainers.models.settings import make_settings, trainer_class
from trainers.validation import out_of_fold

log = logging.getLogger(__name__)

_SCHEDULE = {"freeze": -4, "epochs": 1, "learning_rate": 3e-4, "dropout": 0, "loss": "pearson"}
_FOR_SENTENCES = {"alignment": 0.5}
_FOR_SPANS = {"max_tokens": 64, "loss": "rank"}


def changes_of(member: str) -> dict[str, str]:
    """From `MODEL key=value ...`, as the setting `fine_tune` lists them."""
    model, *rest = re.split(r"\s+(?=[\w-]+=)", member)
    return dict(each.split("=", 1) for each in rest) | {"model": model}


def settings_of(member: str, shared: Mapping[str, Any], pairs: Pairs | None = None) -> Any:
    spans = pairs and all_spans(pairs)
    usual = {**_SCHEDULE, **(_FOR_SPANS if spans else _FOR_SENTENCES)}
    return make_settings("siamese", None, {**shared, **usual, **changes_of(member)}, pairs)


class FineTuned:
    """Its score is its models' mean. None is fitted to all the rows, at twice the cost."""

    def __init__(self, settings: Any, context: Context, number: int) -> None:
        self._settings, self._context, self._number = settings, context, number
        self._models: list[Trainer] = []

    def fit(self, pairs: Pairs, folds: np.ndarray) -> np.ndarray:
        """Return the raw scores of the rows in the folds, each from the model that never saw it."""

        def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
            log.info("Fine-tuning %s, fold %d.", self._settings.model, len(self._models) + 1)
            model = self._add_model()
            model.fit(_texts(pairs.take(inside)), None)
            return model.raw_scores(_texts(pairs.take(held)))

        return out_of_fold(folds, fit_predict)

    def raw_scores(self, pairs: Pairs) -> np.ndarray:
        return np.mean([model.raw_scores(_texts(pairs)) for model in self._models], axis=0)

    def facts(self) -> dict[str, Any]:
        return {
            "number": self._number,
            "folds": len(self._models),
            "settings": asdict(self._settings),
        }

    def save(self, folder: Path) -> None:
        for fold, model in enumerate(self._models):
            (own := folder / self._name(fold)).mkdir()
            model.save(own)

    @staticmethod
    def load(folder: Path, facts: Mapping[str, Any], context: Context) -> FineTuned:
        found = FineTuned(
            make_settings("siamese", None, facts["settings"]), context, facts["number"]
        )
        for fold in range(facts["folds"]):
            found._add_model().load(folder / found._name(fold))
        return found

    def _name(self, fold: int) -> str:
        return f"fine-tuned-{self._number + 1}-{fold + 1}"

    def _add_model(self) -> Trainer:
        path, name = self._context.checkpoint, self._name(len(self._models))
        context = replace(self._context, checkpoint=path and path.with_name(f"{path.name}-{name}"))
        self._models.append(trainer_class("siamese")(self._settings, context))
        return self._models[-1]


def _texts(pairs: Pairs) -> Inputs:
    return Inputs.of(pairs, lambda _: [])
