"""The trainers as scikit-learn estimators over texts."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from embedcache import Cache, InputError
from embedcache.files import PathLike
from trainers.data.classes import class_name
from trainers.data.pairs import Pairs
from trainers.models.settings import trainer_class
from trainers.runs import read_files
from trainers.scoring import Scorer
from trainers.training import train

_SETTING = "settings__"


class _Estimator(BaseEstimator):
    def __init__(
        self,
        trainer: str = "linear",
        *,
        model: Any = None,
        shards: PathLike | None = None,
        settings: dict[str, Any] | None = None,
        random_state: int = 0,
        device: str = "auto",
        options: dict[str, Any] | None = None,
    ) -> None:
        self.trainer = trainer
        self.model = model
        self.shards = shards
        self.settings = settings
        self.random_state = random_state
        self.device = device
        self.options = options

    def set_params(self, **params: Any) -> Self:
        """`settings__penalty` sets one of the trainer's settings, as a grid search needs."""
        own = {name: params.pop(name) for name in list(params) if name.startswith(_SETTING)}
        super().set_params(**params)
        if own:
            changes = {name.removeprefix(_SETTING): value for name, value in own.items()}
            self.settings = (self.settings or {}) | changes
        return self

    def _fit(self, X: Any, labels: list[Any], task: str) -> Self:
        # A holdout would only give a dev score, unless the trainer chooses its epoch by it.
        settings = {} if trainer_class(self.trainer).watches_dev else {"holdout": 0}
        shards = Cache(self.shards).shards.resolve()
        with tempfile.TemporaryDirectory() as folder:
            report = train(
                self.trainer,
                Pairs.of(_rows(X), labels, task=task),
                out=folder,
                shards=shards,
                model=self.model,
                settings=settings | (self.settings or {}),
                seed=self.random_state,
                task=task,
                encode_missing=True,
                device=self.device,
                **self.options or {},
            )
            model = self.model if report["spaces"] else None
            keywords = {"shards": shards, "model": model, "device": self.device, "keep": True}
            self.scorer_ = Scorer._from_files(read_files(Path(folder)), keywords)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """X is texts, or one or two columns of them; y is classes, or a multi-label indicator matrix.

    Missing vectors are encoded into `shards`, which parallel workers share. `options` holds any
    further keywords of `train`, such as `layer`. `scorer_` is the fitted `Scorer`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train, and return the classifier."""
        check_classification_targets(y)
        self._multilabel = type_of_target(y) == "multilabel-indicator"
        if self._multilabel:
            marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            self.classes_ = np.arange(marks.shape[1])
            return self._fit(X, [np.flatnonzero(row).tolist() for row in marks], "multilabel")
        y = column_or_1d(y, warn=True)
        self.classes_ = np.unique(y)
        return self._fit(X, y.tolist(), "class")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities (rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self.scorer_.probabilities(_rows(X)) @ self._columns()

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class, or an indicator matrix. Any threshold applies."""
        check_is_fitted(self)
        task: Any = self.scorer_._trainer.task
        marks = task.predicted(self.scorer_.probabilities(_rows(X))) @ self._columns()
        return marks.astype(int) if self._multilabel else self.classes_[marks.argmax(axis=1)]

    def _columns(self) -> np.ndarray:
        """Return bool (the scorer's classes, `classes_`): which is which."""
        names = list(map(class_name, self.classes_.tolist()))
        return np.array(self.scorer_.classes)[:, None] == names


class Regressor(RegressorMixin, _Estimator):
    """As `Classifier`, for scores. Predictions keep to the range of the training labels."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train, and return the regressor."""
        return self._fit(X, column_or_1d(y, warn=True).tolist(), "score")

    def predict(self, X: Any) -> np.ndarray:
        """Return float (rows,)."""
        check_is_fitted(self)
        return self.scorer_.score(_rows(X))


def _rows(X: Any) -> list[Any]:
    table = np.asarray(X, object)
    if table.ndim not in (1, 2) or table.shape[1:] > (2,):
        raise InputError(f"expected texts, or one or two columns of them, got {table.shape}.")
    return table.tolist()
