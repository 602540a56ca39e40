"""The trainers as scikit-learn estimators over texts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from embedcache import InputError, UsageError
from embedcache.files import PathLike
from embedcache.tables import Name
from trainers.api.budgeting import plan
from trainers.api.options import Train, make_options
from trainers.api.preparing import Training
from trainers.api.training import about, describe
from trainers.data.classes import class_key, class_name, listed
from trainers.data.pairs import Pairs
from trainers.runs.loading import OpenRun
from trainers.scoring import Scorer
from trainers.selection.validation import fit
from trainers.tasks import task_of

_SETTING = "settings__"


class _Estimator(BaseEstimator):
    def __init__(
        self,
        trainer: str = "linear",
        *,
        model: Any = None,
        shards: PathLike | None = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "auto",
        options: dict[str, Any] | None = None,
        fields: Sequence[str | int] | None = None,
    ) -> None:
        self.trainer = trainer
        self.model = model
        self.shards = shards
        self.settings = settings
        self.random_state = random_state
        self.device = device
        self.options = options
        self.fields = fields

    def set_params(self, **params: Any) -> Self:
        """`settings__penalty` sets one of the trainer's settings, as a grid search needs."""
        own = {name: params.pop(name) for name in list(params) if name.startswith(_SETTING)}
        super().set_params(**params)
        if own:
            changes = {name.removeprefix(_SETTING): value for name, value in own.items()}
            self.settings = (self.settings or {}) | changes
        return self

    def _fit(self, X: Any, labels: list[Any], task: str, sample_weight: Any) -> Self:
        pairs = self._pairs(X, labels, task)
        weights = np.ones(len(pairs)) if sample_weight is None else column_or_1d(sample_weight)
        if len(weights) != len(pairs) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f"give a weight from 0 up for each of the {len(pairs)} rows.")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        given = {name: getattr(self, name) for name in ("shards", "model", "settings", "device")}
        given |= {"seed": int(seed), "task": task, "encode_missing": True, "progress": False}
        options = make_options(
            Train, self.trainer, pairs.take(weights > 0), **given | (self.options or {})
        )
        experiment = Training(options, type(self).__name__)
        experiment.prepare()
        if experiment.wants_classes and (
            more := sorted({*experiment.task.classes} - {*task_of(pairs).classes})
        ):
            raise UsageError(
                f"an estimator only predicts the classes of y, which lacks {listed(more)}; add "
                "rows of it, or use trainers.train."
            )
        train = replace(experiment.data["train"], row_weights=weights[weights > 0].astype(float))
        pipeline = fit(plan(experiment.pipeline_with(), train), train)
        experiment.frozen.clear()
        pipeline.resources.pretrained.clear()
        run, model = (
            describe(experiment, pipeline, **about(experiment)),
            pipeline.spaces and self.model,
        )
        shards = experiment.shards.resolve()
        self.scorer_ = Scorer(
            OpenRun(run, pipeline, shards, model=model or None, device=self.device)
        )
        return self

    def _pairs(self, X: Any, labels: list[Any] | None = None, task: str | None = None) -> Pairs:
        table, fields = np.asarray(X, object), None
        if self.fields:
            columns = list(getattr(X, "columns", range(table.shape[1] if table.ndim == 2 else 0)))
            if lacking := [name for name in self.fields if name not in columns]:
                raise InputError(f"X has no column {lacking[0]!r}, which is one of the fields.")
            names, at = list(map(str, self.fields)), list(map(columns.index, self.fields))
            fields = [dict(zip(names, row, strict=True)) for row in table[:, at].tolist()]
            table = np.delete(table, at, axis=1)
        if table.ndim not in (1, 2) or table.shape[1:] > (2,):
            raise InputError(
                f"expected texts, or one or two columns of them, got {table.shape}; name any "
                "further columns in fields=."
            )
        return Pairs.of(table.tolist(), labels, task=task, fields=fields)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """X is texts, or one or two columns of them; y is classes, or a multi-label indicator matrix.

    `fields` names further columns of X, or gives their positions in an array.
    Missing vectors are encoded into `shards`, which parallel workers share. `options` holds any
    further keywords of `train`, such as `layer`. `scorer_` is the fitted `Scorer`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train, and return the classifier."""
        cells = np.asarray(y, object).ravel() if np.ndim(y) else ()
        if missing := [
            at
            for at, x in enumerate(cells)
            if x is None or (str(x) in ("nan", "<NA>") and not isinstance(x, str))
        ]:
            raise InputError(
                f"row {missing[0]}: the label is missing; fill it in, or drop the row."
            )
        check_classification_targets(y)
        self._multilabel = type_of_target(y) == "multilabel-indicator"
        if self._multilabel:
            marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            self.classes_ = np.arange(marks.shape[1])
            return self._fit(
                X, [np.flatnonzero(row).tolist() for row in marks], "multilabel", sample_weight
            )
        y = column_or_1d(y, warn=True)
        self.classes_ = np.unique(y)
        names = dict(zip(self.classes_.tolist(), map(Name, self._names()), strict=True))
        return self._fit(X, [names[label] for label in y.tolist()], "class", sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities (rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self.scorer_.probabilities(self._pairs(X)) @ self._columns()

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class, or an indicator matrix. Any threshold applies."""
        check_is_fitted(self)
        task: Any = self.scorer_.task
        marks = task.predicted(self.scorer_.probabilities(self._pairs(X))) @ self._columns()
        return marks.astype(int) if self._multilabel else self.classes_[marks.argmax(axis=1)]

    def _columns(self) -> np.ndarray:
        """Return bool (the scorer's classes, `classes_`): which is which."""
        return np.array(self.scorer_.classes)[:, None] == self._names()

    def _names(self) -> list[str]:
        """Labels that a file's reader would take for one class, as "b" and "B", stay apart."""
        names = list(map(class_name, self.classes_.tolist()))
        counts = Counter(map(class_key, names))
        return [x if counts[class_key(x)] == 1 else f"{x} ({n})" for n, x in enumerate(names)]


class Regressor(RegressorMixin, _Estimator):
    """As `Classifier`, for scores. Predictions keep to the range of the training labels."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train, and return the regressor."""
        return self._fit(X, column_or_1d(y, warn=True).tolist(), "score", sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return float (rows,)."""
        check_is_fitted(self)
        return self.scorer_.score(self._pairs(X))
