"""Trying the cheap trainers in cross-validation, and stacking the best."""

from __future__ import annotations

import logging
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trainers.evaluation.metrics import score
from trainers.features.extraction import Sample
from trainers.models import thresholds
from trainers.models.base import FeatureSettings, OnFeatures, prefixed, unprefixed
from trainers.models.boosting import XGBoost
from trainers.models.kernel import Kernel
from trainers.models.linear import Linear
from trainers.models.ordinal import Ordinal
from trainers.validation import assign_folds, out_of_fold

log = logging.getLogger(__name__)

_KINDS: dict[str, type[OnFeatures]] = {
    "linear": Linear,
    "kernel": Kernel,
    "ordinal": Ordinal,
    "xgboost": XGBoost,
}
# In the order that they are tried, for as long as the budget lasts.
_CANDIDATES: tuple[tuple[str, dict[str, Any]], ...] = (
    ("linear", {}),
    ("ordinal", {}),
    ("kernel", {}),
    ("xgboost", {}),
    ("kernel", {"penalty": 30.0}),
    ("ordinal", {"groups": "joint", "penalty": 0.003}),
    ("linear", {"penalty": 300.0}),
)
_MIN_WEIGHT = 0.02


@dataclass(frozen=True)
class AutoSettings(FeatureSettings):
    holdout: float = 0.0  # The share held out with no dev set; at 0, the folds give the dev score.
    folds: int = 5  # The folds in which the candidates are scored and stacked.
    budget: float = 300.0  # Seconds, after which no further candidate is started.


class Auto(OnFeatures):
    defaults = AutoSettings()
    many_spaces = True
    _members: list[OnFeatures] | None = None

    def learn(self, train: Sample, dev: Sample | None) -> None:
        pairs, deadline = train.pairs, time.monotonic() + self.settings.budget
        split = assign_folds(pairs, max(2, self.settings.folds), self.context.seed)

        def fit_predict(
            kind: str, changes: dict[str, Any], inside: np.ndarray, held: np.ndarray
        ) -> np.ndarray:
            member = self._member(kind, changes)
            member.learn(train.take(inside), None)
            return member.apply(train.take(held))

        self.tried = []
        columns: list[np.ndarray] = []
        for kind, changes in _CANDIDATES:
            if columns and time.monotonic() > deadline:
                log.info(
                    "The budget is spent after %d of %d candidates.", len(columns), len(_CANDIDATES)
                )
                break
            started = time.monotonic()
            columns.append(out_of_fold(split.parts, partial(fit_predict, kind, changes)))
            spearman = score(columns[-1], pairs)["spearman"] or 0.0
            seconds = round(time.monotonic() - started, 2)
            self.tried.append(
                {"trainer": kind, "set": changes, "spearman": spearman, "seconds": seconds}
            )

        weights = _stack(np.stack(columns, axis=1), train, self.weights(pairs))
        self._members, self.facts["members"] = [], []
        for tried, weight in zip(self.tried, weights.tolist(), strict=True):
            tried["weight"] = weight
            if weight:
                member = self._member(tried["trainer"], tried["set"])
                member.learn(train, None)
                self.arrays |= prefixed(f"member{len(self._members)}", member.arrays)
                self._members.append(member)
                about = {"settings": asdict(member.settings), "facts": member.facts}
                self.facts["members"].append(
                    {"trainer": tried["trainer"], "weight": weight} | about
                )
        stacked = weights @ columns
        if pairs.target == "median" and (levels := self.context.scale.levels) is not None:
            self.arrays["levels"] = levels
            self.arrays["cuts"] = thresholds.fit(stacked, train, levels)
        self.out_of_fold = stacked, split

    def apply(self, sample: Sample) -> np.ndarray:
        stored = self.facts["members"]
        if self._members is None:
            members = [self._member(about["trainer"], about["settings"]) for about in stored]
            for number, (member, about) in enumerate(zip(members, stored, strict=True)):
                member.arrays = unprefixed(f"member{number}", self.arrays)
                member.facts = about["facts"]
            self._members = members
        weights = np.array([about["weight"] for about in stored])
        return weights @ [member.apply(sample) for member in self._members]

    def _member(self, kind: str, changes: dict[str, Any]) -> OnFeatures:
        changes = {"weighted": self.settings.weighted, **changes}
        return _KINDS[kind](replace(_KINDS[kind].defaults, **changes), self.context)


def _stack(columns: np.ndarray, train: Sample, pair_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, by non-negative least squares within the groups."""
    from scipy.optimize import nnls

    both = np.column_stack([columns, train.pairs.labels])
    for group in np.unique(train.groups):
        both[train.groups == group] -= both[train.groups == group].mean(axis=0)
    both *= np.sqrt(pair_weights)[:, None]
    weights = nnls(both[:, :-1], both[:, -1])[0]
    weights[weights < _MIN_WEIGHT * weights.sum()] = 0
    return weights / weights.sum() if weights.any() else np.eye(len(weights))[0]
