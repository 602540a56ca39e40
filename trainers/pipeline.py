"""Features, a model and the task's output step: the one way to fit and then predict."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from embedcache import Space, UsageError
from trainers import pacing
from trainers.data.classes import listed
from trainers.data.pairs import Pairs, among, number_groups
from trainers.data.splits import holdout
from trainers.dataset import Dataset
from trainers.features.extraction import DIRECTED, SPARSE, Arrays, Features, prefixed, unprefixed
from trainers.models.base import Model, Needs, Resources
from trainers.predictions import Predictions
from trainers.settling import OutOfFold, few_folds, open_settings, settle
from trainers.steps.names import NamePrior
from trainers.steps.scope import Scope
from trainers.tasks import Task
from trainers.tasks.other import WithOther

log = logging.getLogger(__name__)

T = TypeVar("T")
SEEN = "taught"  # The array of the hashes of all rows that had a part in a stored model.
NO_ROWS = np.empty(0, "<i8")
_STEPS = "features", "names", "scope"  # The prefixes of their arrays.
_MAX_WARNED_GROUPS = 100


class Pipeline:
    """It settles its own open settings and its output step on the rows that it is fitted to.

    Those rows are then `seen`, as are any that fine-tuned its encoders, and cannot be scored.
    """

    def __init__(
        self,
        kind: type[Model],
        settings: Any,
        task: Task,
        resources: Resources,
        spaces: Sequence[Space] = (),
        encoders_seen: np.ndarray = NO_ROWS,
    ) -> None:
        self.kind, self.settings, self.resources = kind, settings, resources
        self.task, self.encoders_seen = task.under(settings), encoders_seen
        self.spaces = list(spaces) if kind.needs(settings) != "text" else []
        self.seen: np.ndarray | None = encoders_seen  # None for a run that did not keep them.
        self.model = kind(settings, self.task.in_scope(), resources)
        self.names: NamePrior | None = None
        self.scope: Scope | None = None
        self.chosen: dict[str, Any] = {}
        self.tried: list[dict[str, Any]] = []
        self.untried = 0
        self._features = self._new_features({})
        self._fitted_to = b""
        self._warned_groups: set[str] = set()

    @property
    def best(self) -> Self:
        """What is shipped. A search has the same name for its winner."""
        return self

    @property
    def vector_spaces(self) -> list[Space]:
        """Those of its spaces whose vectors it reads from a cache."""
        return self.spaces if self.needs == "vectors" else []

    @property
    def features(self) -> Features | None:
        return self._features

    @property
    def _space_ids(self) -> list[str]:
        return [space.id for space in self.spaces]

    @property
    def needs(self) -> Needs:
        return self.kind.needs(self.settings)

    @property
    def slow(self) -> bool:
        return bool(self.kind.fine_tunes(self.settings))

    @property
    def recipe(self) -> tuple[Any, ...]:
        """Equal for the pipelines that make the same features of the same rows."""
        loss = [
            getattr(self.settings, x, None) for x in ("weighted", "class_weight", "soft_labels")
        ]
        return self._features and self._features.names, self.spaces, self.resources.seed, loss

    def again(self) -> Self:
        """An unfitted copy."""
        given = self.kind, self.settings, self.task, self.resources, self.spaces, self.encoders_seen
        return type(self)(*given)

    def fit(self, train: Dataset, ships: bool = True) -> Self:
        """One that `ships` learns from all the rows, even if that takes a second fit."""
        if isinstance(task := self.task, WithOther):
            names, seed = self.resources.names, self.resources.seed
            self.scope = Scope.fit(self._space_ids, names, train, task, seed)
            self.task = task.in_scope()
            self._fit_in_scope(train.take(task.has_class(train.pairs)), ships)
            self.task = replace(task, groups=self.task.groups, output=self.task.output)
        else:
            self._fit_in_scope(train, ships)
        learned = (pairs.hashes[:, 0] for pairs in (train.pairs, *self.resources.auxiliary))
        self.seen = np.unique(np.concatenate([self.encoders_seen, *learned]))
        return self

    def _fit_in_scope(self, train: Dataset, ships: bool) -> None:
        groups, names = tuple(np.unique(train.pairs.groups).tolist()), self.resources.names
        self.task = replace(self.task, groups=groups, output={})
        self.model = self.kind(self.settings, self.task, self.resources)
        if not len(train):
            self.names = NamePrior.alone(self._space_ids, names)
            return
        data, self._fitted_to = replace(train, task=self.task), train.pairs.hashes.tobytes()
        if features := self._new_features({}):
            if not self.kind.reads_sparse and (
                sparse := [n for n in features.names if n in SPARSE]
            ):
                raise UsageError(f"only kernel and auto take the feature {sparse[0]}; drop it.")
            self._features, matrix = self._remembered(
                data, "fit", lambda: (features, features.fit(data, self.resources.seed))
            )
            data = data.with_features(matrix)
        held = self.learn(data, ships)
        if names and self.vector_spaces:
            self.names = NamePrior.fit(self._space_ids, names, data, held)
        if held:
            raw = held.raw
            if self.names:
                raw = self.names.added_to(raw, replace(data, features=None).take(held.rows))
            self.task = self.task.fit_output(raw, held.pairs, held.weights)

    def cut_by(self, dev: Dataset) -> Self:
        """A copy whose cut for "none of these" is set by these rows.

        It has then seen them all, since a score of only those that fit no class would mislead.
        """
        assert isinstance(self.task, WithOther) and self.scope and self.seen is not None
        other = copy.copy(self)
        inside = dev.take(self.task.has_class(dev.pairs) & ~among(dev.pairs, self.seen))
        if len(inside):
            other.scope = self.scope.cut_by(inside, self.task.coverage)
            other.seen = np.union1d(self.seen, dev.pairs.hashes[:, 0])
        return other

    def learn(self, train: Dataset, ships: bool) -> OutOfFold | None:
        """Fit the model, and return the raw scores for the output step, if it needs any."""
        held, seed = None, self.resources.seed
        if not self.slow and (self.task.calibrated or open_settings(self.settings)):
            self.model, self.chosen, held = settle(self.model, train, few_folds(train.pairs, seed))
            train = self.as_chosen(train)
        wants_rows = self.model.watches or (self.slow and self.task.calibrated)
        if wants_rows and self.settings.validation:
            held = self._learn_with_validation(train, ships) or held
        else:
            self.model.fit(train)
        if self.task.calibrated:
            return held
        # A few cuts do not overfit, and each group's need all its rows.
        if train.pairs.target not in self.kind.cuts_targets:
            return None
        return OutOfFold.at(self.model.decision_function(train), train, np.arange(len(train)))

    def _learn_with_validation(self, train: Dataset, ships: bool) -> OutOfFold | None:
        """One holdout chooses the epoch and, for a model that is too slow for folds, calibrates."""
        first, held = self.model, None
        split = holdout(train.pairs, self.settings.validation, self.resources.seed)
        valid, refits = train.take(split.held), ships and first.refit_settings() is not None
        with pacing.part("Training", 1 / (1 + refits)):
            first.fit(train.take(~split.held), valid)
        if self.slow and self.task.calibrated:
            held = OutOfFold.of(first.decision_function(valid), train, split)
        if refits:
            self.model = self.kind(first.refit_settings(), self.task, self.resources)
            curves = first.curves
            del first  # It may be as large as the one to come.
            self.model.fit(train)
            self.model.curves = curves
        return held

    def as_chosen(self, data: Dataset) -> Dataset:
        return data.without(DIRECTED) if self.chosen.get("directed") is False else data

    def prepared(self, data: Dataset) -> Dataset:
        """The rows as the model reads them."""
        data, features = replace(data, task=self.task), self._features
        if features is None:
            return data
        matrix = self._remembered(data, "transform", lambda: features.transform(data))
        return self.as_chosen(data.with_features(matrix))

    def outputs(self, data: Dataset) -> np.ndarray:
        raw = self.model.decision_function(self.prepared(data))
        raw = self.names.added_to(raw, data) if self.names else raw
        outputs = self.task.outputs(raw, data.pairs)
        if self.scope is None:
            return outputs
        in_scope = self.scope.in_scope(data)[:, None]
        return np.hstack([outputs * in_scope, 1 - in_scope])

    def predict(self, data: Dataset) -> Predictions:
        outputs = self.outputs(data)
        seen = among(data.pairs, NO_ROWS if self.seen is None else self.seen)
        return Predictions(self.task, data.pairs, outputs, self.task.decide(outputs), seen)

    def warn_of_unknown_groups(self, pairs: Pairs) -> None:
        """Warn once for each group, if the features were fitted to several others."""
        known, warned = self.task.groups, self._warned_groups
        if len(known) < 2 or not self._features or len(warned) > _MAX_WARNED_GROUPS:
            return
        unknown = np.unique(pairs.groups[number_groups(pairs, known) == len(known)]).tolist()
        if new := [name for name in unknown if name[:40] not in warned]:
            warned.update(name[:40] for name in new[:_MAX_WARNED_GROUPS])
            log.warning(
                "Rows %s are scored as of no known group, which can shift their scores. "
                "The run knows the groups %s.",
                *("without a group" if new == [""] else f"in {listed(new)}", listed(known, 20)),
            )

    def state(self, folder: Path) -> tuple[Arrays, dict[str, Any]]:
        arrays, facts = self.model.state(folder)
        arrays = arrays | self.task.output | ({} if self.seen is None else {SEEN: self.seen})
        for name, step in zip(_STEPS, (self._features, self.names, self.scope), strict=True):
            arrays |= prefixed(name, step.arrays if step else {})
        return arrays, facts | {"groups": self.task.groups, "chosen": self.chosen}

    def restore(self, folder: Path, task: Task, arrays: Arrays, facts: dict[str, Any]) -> Self:
        """`task` is the run's, with its threshold."""
        features, names, scope = (unprefixed(name, arrays) for name in _STEPS)
        self._features = self._new_features(features)
        self.names = NamePrior(self._space_ids, names) if names else None
        self.scope = Scope(self._space_ids, scope) if scope else None
        arrays = {name: x for name, x in arrays.items() if name.partition(".")[0] not in _STEPS}
        output = {name: arrays.pop(name) for name in task.output_names if name in arrays}
        self.task = replace(task, groups=tuple(facts.get("groups", ())), output=output)
        self.seen, self.chosen = arrays.pop(SEEN, None), facts.get("chosen", {})
        settings = replace(self.settings, **self.chosen)
        self.model = self.kind(settings, self.task.in_scope(), self.resources)
        self.model.restore(folder, arrays, facts)
        return self

    def _new_features(self, arrays: Arrays) -> Features | None:
        """They include the directed ones unless those are ruled out, even if they go unchosen."""
        if (names := getattr(self.settings, "features", None)) is None:
            return None
        if self.settings.directed is not False:
            names = (*names, *(name for name, base in DIRECTED.items() if base in (None, *names)))
        return Features([*dict.fromkeys(names)], self._space_ids, arrays)

    def _remembered(self, data: Dataset, step: str, make: Callable[[], T]) -> T:
        """A search's trials share each fold's features, for as long as their recipe is the same."""
        if (memo := data.memo) is None:
            return make()
        if memo.get("recipe") != self.recipe:
            memo.clear()
            memo["recipe"] = self.recipe
        if (key := (step, self._fitted_to, data.pairs.hashes.tobytes())) not in memo:
            memo[key] = make()
        return memo[key]
