"""Trying the cheap trainers, and any fine-tuned encoders, in folds, and stacking the best."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs, all_spans
from trainers.features.inputs import Inputs
from trainers.features.sample import Sample
from trainers.models import fine_tuned, thresholds
from trainers.models.base import ClassSettings, OutOfTime, prefixed, unprefixed
from trainers.models.boosting import XGBoost
from trainers.models.candidates import OF_SUBJECTS, Candidate, in_order
from trainers.models.fine_tuned import FineTuned
from trainers.models.kernel import EXACT_ROWS, Kernel
from trainers.models.linear import Linear
from trainers.models.on_features import PAIR_SUMMARIES, FeatureSettings, OnFeatures
from trainers.models.ordinal import Ordinal
from trainers.validation import assign_folds

log = logging.getLogger(__name__)

_KINDS: dict[str, type[OnFeatures]] = {
    "linear": Linear,
    "kernel": Kernel,
    "ordinal": Ordinal,
    "xgboost": XGBoost,
}
_MIN_WEIGHT = 0.02
_OF_SENTENCES = ("ngrams", "spelling", "alignment")
_FINE_TUNED_SHARE = ("weighted", "class_weight", "soft_labels")  # The settings that they follow.
_REFIT = 0.5  # The share of a candidate's time that is set aside to fit it to all the rows.


@dataclass(frozen=True)
class AutoSettings(FeatureSettings):
    features: tuple[str, ...] = (
        *FeatureSettings.features,
        "projected",
        *_OF_SENTENCES,
        *OF_SUBJECTS,
    )
    holdout: float = 0.0  # The share held out with no dev set; at 0, the folds give the dev score.
    folds: int = 5  # The folds in which the candidates are scored and stacked.
    budget: float = 300.0  # Seconds for fitting. The first candidate is finished, however long.
    # Models to fine-tune and stack, outside the budget. `siamese` settings may follow each name.
    fine_tune: tuple[str, ...] = ()
    fine_tune_folds: int = 1  # How many of the folds get a fine-tuned model of each.


class Auto(OnFeatures):
    defaults = AutoSettings()
    class_features = (*PAIR_SUMMARIES, "diff", "product", "words")
    text_features = ("vector", "words", "characters")
    many_spaces = reads_sparse = True
    _members: list[OnFeatures] | None = None
    _fine_tuned: Sequence[FineTuned] = ()
    _started: float | None = None

    @classmethod
    def defaults_for_rows(cls, pairs: Pairs) -> Any:
        defaults = super().defaults_for_rows(pairs)
        if pairs.task != "score" or not pairs.paired:
            return defaults
        unfit = {*_OF_SENTENCES, *OF_SUBJECTS} if all_spans(pairs) else set()
        if len(pairs) > EXACT_ROWS:
            unfit |= {*OF_SUBJECTS}
        return replace(defaults, features=tuple(n for n in defaults.features if n not in unfit))

    @classmethod
    def takes_auxiliary(cls, settings: Any) -> bool:
        return bool(settings.fine_tune)

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        return [fine_tuned.settings_of(member, {}).model for member in settings.fine_tune]

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        self._started = time.monotonic()
        super().fit(train, dev)

    def fit_sample(self, train: Sample, dev: Sample | None) -> None:
        if self.settings.directed is None:
            self.choose(train, self.calibration_folds(train.pairs).parts)
        self.learn(self.as_chosen(train), None)

    def cross_validate(
        self, train: Sample, folds: np.ndarray, dev: Sample | None = None
    ) -> np.ndarray:
        """Only `choose` calls it, to settle direction. The kernel gains most from that."""
        changes = {"penalty": 0.6, "exact_rows": 6000, "landmarks": 1000}
        return self._member("kernel", changes, train).cross_validate(train.without(()), folds)

    def learn(self, train: Sample, dev: Sample | None) -> None:
        pairs, seed = train.pairs, self.context.seed
        split = assign_folds(pairs, max(2, self.settings.folds), seed)
        tried, columns = self._try_candidates(train, split.parts)
        weights, shares = self._weigh(columns, train)
        self._members, self.facts["members"] = [], []
        for row, (candidate, member), weight, share in zip(
            self.tried, tried, weights, shares, strict=True
        ):
            row["weight"] = share
            if weight:
                member.learn(candidate.view(train), None)
                self.arrays |= prefixed(f"member{len(self._members)}", member.arrays)
                self._members.append(member)
                about = {"trainer": candidate.trainer, "weight": weight, "facts": member.facts}
                about |= {"without": candidate.without, "space": candidate.space}
                self.facts["members"].append(about | {"settings": asdict(member.settings)})
        stacked = np.tensordot(weights, columns, 1)
        if self.settings.fine_tune:
            split = replace(
                split, parts=np.where(split.parts < self.settings.fine_tune_folds, split.parts, -1)
            )
            stacked = self._add_fine_tuned(stacked[split.parts >= 0], train, split.parts)
        if self.task.classes:
            self.calibrate(stacked, split, pairs)
        elif pairs.target == "median" and (levels := self.levels) is not None:
            self.arrays["levels"] = levels
            self.arrays["cuts"] = thresholds.fit(stacked, train.take(split.parts >= 0), levels)
        self.out_of_fold = stacked, split

    def _weigh(self, columns: list[np.ndarray], held: Sample) -> tuple[list[float], list[float]]:
        """Each column's weight, and its share in the result. Both add up to 1."""
        if self.task.classes:
            weights = self.fit_calibration(columns, held.pairs).slopes
            shares = weights * [column.std() for column in columns]
        else:
            shares = weights = _stack(np.stack(columns, axis=1), held, self.weights(held.pairs))
        shares = np.where(shares < _MIN_WEIGHT * shares.sum(), 0, shares)
        if not shares.any():
            shares = weights = np.eye(len(shares))[0]
        weights = np.where(shares, weights, 0) / weights[shares > 0].sum()
        return weights.tolist(), (shares / shares.sum()).tolist()

    def _add_fine_tuned(self, frozen: np.ndarray, train: Sample, folds: np.ndarray) -> np.ndarray:
        """Stack the fine-tuned models with the frozen stack, on the rows that all have held out."""
        held, members, columns = train.take(folds >= 0), [], [frozen]
        shared = {name: getattr(self.settings, name) for name in _FINE_TUNED_SHARE}
        if self.settings.directed:
            shared["directed"] = True
        rows = [{"trainer": "frozen", "set": {}, **self._figures(frozen, held)}]
        rows[0]["seconds"] = round(sum(row["seconds"] for row in self.tried), 2)
        for number, name in enumerate(self.settings.fine_tune):
            settings, started = fine_tuned.settings_of(name, shared, train.pairs), time.monotonic()
            members.append(FineTuned(settings, self.context, number))
            columns.append(members[-1].fit(train.pairs, folds))
            figures = self._figures(columns[-1], held)
            row = {"trainer": "siamese", "set": fine_tuned.changes_of(name), **figures}
            rows.append(row | {"seconds": round(time.monotonic() - started, 2)})
        weights, shares = self._weigh(columns, held)
        self.tried += [row | {"weight": share} for row, share in zip(rows, shares, strict=True)]
        for about in self.facts["members"]:
            about["weight"] *= weights[0]
        kept = [each for each in zip(members, weights[1:], strict=True) if each[1]]
        self._fine_tuned = [member for member, _ in kept]
        self.facts["fine_tuned"] = [member.facts() | {"weight": weight} for member, weight in kept]
        return np.tensordot(weights, columns, 1)

    def _try_candidates(
        self, train: Sample, folds: np.ndarray
    ) -> tuple[list[tuple[Candidate, OnFeatures]], list[np.ndarray]]:
        """Return those that the budget allowed, with their held-out raw scores."""
        pairs, candidates = train.pairs, list(in_order(train, len(self.task.classes)))
        deadline = (self._started or time.monotonic()) + self.settings.budget
        few_folds = self.calibration_folds(pairs).parts
        self.tried, tried, columns = [], [], list[np.ndarray]()
        for candidate in candidates:
            member, started = self._member(*candidate[:2], train), time.monotonic()
            if columns:
                member.context = replace(
                    self.context, deadline=started + (deadline - started) / (1 + _REFIT)
                )
            try:
                member.context.check_time()
                view = candidate.view(train)
                if member.open_settings():
                    member.choose(view, few_folds)
                column = member.cross_validate(view, folds)
                member.context.check_time()
            except OutOfTime:
                message = "The budget is spent after %d of %d candidates."
                log.info(message, len(columns), len(candidates))
                break
            changes = candidate.changes | member.facts.get("chosen", {}) | candidate.described(view)
            row = {"trainer": candidate.trainer, "set": changes, **self._figures(column, train)}
            self.tried.append(row | {"seconds": round(time.monotonic() - started, 2)})
            deadline -= _REFIT * (time.monotonic() - started)
            tried.append((candidate, member))
            columns.append(column)
        return tried, columns

    def _figures(self, scores: np.ndarray, train: Sample) -> dict[str, float]:
        task: Any = self.task
        if not task.classes:
            return {task.metric: task.score(scores, train.pairs)[task.metric] or 0.0}
        slope, bias, _ = self.fit_calibration([scores], train.pairs)
        report = task.score(task.link(scores * slope + bias), train.pairs)
        return {name: report[name] for name in (task.metric, "log_loss")}

    def apply(self, sample: Sample) -> np.ndarray:
        stored = self.facts["members"]
        if self._members is None:
            members = [self._member(each["trainer"], each["settings"], sample) for each in stored]
            for number, (member, about) in enumerate(zip(members, stored, strict=True)):
                member.arrays = unprefixed(f"member{number}", self.arrays)
                member.facts = about["facts"]
            self._members = members
        columns = [
            member.apply(sample.without(about.get("without", ()), about.get("space")))
            for member, about in zip(self._members, stored, strict=True)
        ]
        columns += [member.raw_scores(sample.pairs) for member in self._fine_tuned]
        weights = [about["weight"] for about in stored + self.facts.get("fine_tuned", [])]
        return np.tensordot(weights, columns, 1)

    def save(self, folder: Path) -> None:
        super().save(folder)
        for member in self._fine_tuned:
            member.save(folder)

    def load(self, folder: Path) -> None:
        super().load(folder)
        stored = self.facts.get("fine_tuned", ())
        self._fine_tuned = [FineTuned.load(folder, about, self.context) for about in stored]

    def _member(self, kind: str, changes: dict[str, Any], sample: Sample) -> OnFeatures:
        shared = {each.name: getattr(self.settings, each.name) for each in fields(ClassSettings)}
        defaults = _KINDS[kind].defaults_for(self.task.name, sample.pairs.paired)
        settings = replace(defaults, **shared | {"directed": False} | changes)
        return _KINDS[kind](settings, self.context)


def _stack(columns: np.ndarray, train: Sample, pair_weights: np.ndarray) -> np.ndarray:
    """Weights that add up to 1, by non-negative least squares within the groups."""
    from scipy.optimize import nnls

    both = np.column_stack([columns, train.pairs.labels])
    for group in np.unique(train.groups):
        both[train.groups == group] -= both[train.groups == group].mean(axis=0)
    both *= np.sqrt(pair_weights)[:, None]
    heavy = np.full(both.shape[1], 100 * np.linalg.norm(both))  # The row that holds their sum.
    both = np.vstack([both, heavy])
    return nnls(both[:, :-1], both[:, -1])[0]
