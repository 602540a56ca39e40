"""Fitting `auto`: its candidates are tried in folds, and their held-out scores are stacked."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from trainers import pacing
from trainers.data.splits import Split, assign_folds
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.models.auto import FINE_TUNED, Auto, Candidate, Member, has_few_labels
from trainers.models.base import SCORED_PAIRS, Model, case_of
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection import fine_tuning
from trainers.selection.search import Tried, search
from trainers.settling import OutOfFold, few_folds, held_out_scores, open_settings, settle
from trainers.tasks import Scores

log = logging.getLogger(__name__)

_MIN_WEIGHT = 0.02
_FINE_TUNING = 0.9  # Its share of the progress bar.
_REFIT = 0.5  # The time that a candidate's fit to all the rows takes, as a share of its trial's.
# What settles direction. The kernel gains most from that.
_PROBE = Candidate(
    "kernel", {"directed": None, "penalty": 0.6, "exact_rows": 6000, "landmarks": 1000}
)


class Stack(Pipeline):
    model: Auto
    budget_share = 1.0  # The rest of the budget is left for validation and fine-tuning.
    _limit: int | None = None  # How many candidates to try, whatever the time.
    _deadline = math.inf

    def again(self) -> Self:
        """A copy of a fitted stack tries the same candidates, so that its score is this one's."""
        copy = super().again()
        copy._limit, copy.budget_share = self._limit, self.budget_share
        return copy

    def fit(self, train: Dataset, ships: bool = True) -> Self:
        if self._limit is None:
            seconds = self.settings.budget * self.budget_share / (1 + _REFIT)
            self._deadline = time.monotonic() + seconds
        return super().fit(train, ships)

    def learn(self, train: Dataset, ships: bool) -> OutOfFold | None:
        auto, pairs, seed = self.model, train.pairs, self.resources.seed
        split = assign_folds(pairs, max(2, self.settings.folds), seed)
        few = few_folds(pairs, seed, max(2, self.settings.folds))
        tuned, count = [], self.settings.fine_tune_folds or 1
        if self.settings.listed:
            started = time.monotonic()
            tuning_split = split.first(1) if count == 1 else assign_folds(pairs, count, seed)
            with pacing.part("Fine-tuning", _FINE_TUNING):
                tuned = self._fine_tune(train, tuning_split)
            self._deadline += time.monotonic() - started
            train = auto.with_scores(train, [each.result[2] for each in tuned])
        if self.settings.directed is None:
            self.chosen = settle(auto.model_for(_PROBE, pairs), train.without(()), few)[1]
            train = self.as_chosen(train)

        def attempt(candidate: Candidate) -> tuple[Member, dict[str, Any], np.ndarray]:
            model, chosen, held = auto.model_for(candidate, pairs), dict[str, Any](), None
            view = Member(candidate).view(train)
            if open_settings(model.settings):
                model, chosen, held = settle(model, view, few)
            whole = held is not None and len(held.raw) == len(view)
            raw = held.raw if held and whole else held_out_scores(model, view, split)
            return Member(candidate, [model]), candidate.described(view.features) | chosen, raw

        candidates = auto.candidates(train)
        finished, _ = search(candidates[: self._limit], attempt, self._deadline)
        self._limit, self.untried = len(finished), len(candidates) - len(finished)
        auto.frozen, raw = self._stack(finished, train, split)
        auto.fine_tuned = []
        auto.fit(train)
        if tuned:
            split = tuning_split
            raw = self._add_fine_tuned(raw[split.held], tuned, train, split)
        needed = self.task.calibrated or pairs.target in auto.cuts_targets
        return OutOfFold.of(raw, train, split) if needed else None

    def _fine_tune(self, train: Dataset, split: Split) -> list[Tried[Candidate, Any]]:
        """Where each pair gets a held-out score, the other candidates read it as a feature."""
        auto = self.model
        as_features = split.held.all() and case_of(train.pairs) == SCORED_PAIRS
        rows = fine_tuning.by_mean_vote(train) if as_features else train

        def attempt(candidate: Candidate) -> tuple[Member, dict[str, Any], np.ndarray]:
            make: Any = partial(auto.model_for, candidate, train.pairs)
            model, raw = fine_tuning.in_folds(make, replace(rows, features=None), split)
            return Member(candidate, [model]), candidate.changes, raw

        finished, refused = search(auto.to_fine_tune(), attempt)
        if refused:
            raise refused[0][1]
        if as_features:
            raws = np.column_stack([each.result[2] for each in finished])
            spread = raws.std(axis=0)
            auto.arrays[FINE_TUNED] = np.array([raws.mean(axis=0), np.where(spread, spread, 1)])
        return finished

    def _add_fine_tuned(
        self, frozen: np.ndarray, tuned: list[Tried[Candidate, Any]], train: Dataset, split: Split
    ) -> np.ndarray:
        """Stack them with the frozen stack, on the rows that all of them have held out."""
        auto, task = self.model, self.task
        read, seconds = FINE_TUNED in auto.arrays, sum(x["seconds"] for x in self.tried)
        if read and train.pairs.target == "disagreement":  # They give the mean vote, not that.
            for each in tuned:
                member, changes, _ = each.result
                member.weight = 0.0
                auto.fine_tuned.append(member)
                row = {"trainer": each.trial.trainer, "set": changes, task.metric: None}
                self.tried.append(row | {"seconds": each.seconds, "weight": None})
            return frozen
        whole = Member(Candidate("all of the above" if read else "frozen", {}))
        first = Tried(whole.candidate, (whole, dict[str, Any](), frozen), round(seconds, 2))
        _, raw = self._stack([first, *tuned], train, split, fine_tuned=True)
        members, _, raws = zip(*(each.result for each in [first, *tuned]), strict=True)
        if (
            isinstance(task, Scores)
            and len(task.groups) > 1
            and not METRICS[task.metric].within_queries
        ):
            held, shared = train.take(split.held), np.array([each.weight for each in members])
            table = task.stack_by_group(raws, held.pairs, held.weights, shared)
            for member, column in zip(members, table.T, strict=True):
                member.by_group = column.tolist()
            raw = np.sum([x.weights(held) * own for x, own in zip(members, raws, strict=True)], 0)
        auto.fine_tuned = [x for x in members[1:] if read or x.weight or any(x.by_group or ())]
        for member in auto.frozen:
            member.by_group = whole.by_group and [member.weight * x for x in whole.by_group]
            member.weight *= whole.weight
        return raw

    def _stack(
        self,
        finished: Sequence[Tried[Candidate, Any]],
        train: Dataset,
        split: Split,
        fine_tuned: bool = False,
    ) -> tuple[list[Member], np.ndarray]:
        """Weigh the members, and list them. Return those that count, and their held-out sum.

        A few labels cannot choose among frozen members, so those are averaged.
        """
        members, changes, raws = zip(*(each.result for each in finished), strict=True)
        held = OutOfFold.of(np.stack(raws, axis=1), train, split)
        weights = shares = np.ones(len(raws))
        if held and (fine_tuned or not has_few_labels(train.pairs)):
            weights, shares = self.task.stack(
                list(held.raw.swapaxes(0, 1)), held.pairs, held.weights
            )
        shares = np.where(shares < _MIN_WEIGHT * shares.sum(), 0, shares)
        if not shares.any():
            shares = weights = np.eye(len(shares))[0]
        weights = np.where(shares, weights, 0) / weights[shares > 0].sum()
        alone = np.eye(len(raws))
        if held and METRICS[self.task.metric].within_queries:  # The loss knows no queries.
            options = [(weights, shares), *zip(alone, alone, strict=True)]
            weights, shares = max(options, key=lambda each: self._score(held, each[0]))
        for at, (member, tried) in enumerate(zip(members, finished, strict=True)):
            member.weight = float(weights[at])
            row = {"trainer": tried.trial.trainer, "set": changes[at]}
            row |= {self.task.metric: self._score(held, alone[at])} if held else {}
            share = float(shares[at] / shares.sum())
            self.tried.append(row | {"seconds": tried.seconds, "weight": share})
        return [member for member in members if member.weight], np.tensordot(weights, raws, 1)

    def _score(self, held: OutOfFold, weights: np.ndarray) -> float:
        """Uncalibrated, since calibration would be fitted to these very rows."""
        outputs = self.task.outputs(np.tensordot(held.raw, weights, (1, 0)), held.pairs)
        found = Predictions.given(self.task, held.pairs, outputs)
        return found.score(METRICS[self.task.metric]) or 0.0


def pipeline_class(kind: type[Model]) -> type[Pipeline]:
    return Stack if issubclass(kind, Auto) else Pipeline
