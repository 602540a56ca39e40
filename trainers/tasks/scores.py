"""A number for each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs, number_groups, rows_by_group
from trainers.data.scale import Scale, to_levels
from trainers.metrics import Outcome
from trainers.solvers import thresholds
from trainers.tasks.base import ClassSettings, Settings, Task

_GROUP_SPREAD = 0.1  # How far a model's weight in one group is expected to lie from its shared one.


@dataclass(frozen=True, eq=False)
class Scores(Task):
    scale: Scale
    metric: str = field(default="spearman", kw_only=True)
    name, loss_metric, calibrated = "score", "mse", False
    output_names = "cuts", "levels"

    @classmethod
    def of(cls, pairs: Pairs) -> Self:
        return cls(Scale.of(pairs))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        low, high = record["label_range"]
        return cls(Scale(low, high, record["whole_labels"]))

    def record(self) -> dict[str, Any]:
        low, high, whole = self.scale.low, self.scale.high, self.scale.ordinal
        return super().record() | {"label_range": (low, high), "whole_labels": whole}

    def kinds(self, pairs: Pairs | None = None) -> set[str]:
        levels = (self.scale if pairs is None else Scale.of(pairs)).levels
        if levels is None:
            return {"score"}
        found = {"score", "levels", "grades"} if levels[0] == 0 else {"score", "levels"}
        return found | {"0 and 1"} if levels.tolist() == [0, 1] else found

    def under(self, settings: Any) -> Self:
        for name, usual in vars(ClassSettings()).items():
            if not hasattr(Settings, name) and getattr(settings, name, usual) != usual:
                raise UsageError(f"{name} is for classes, and the labels are scores; see --task.")
        return super().under(settings)

    def at(self, threshold: float | None) -> Self:
        if threshold is not None:
            raise UsageError(
                "this run gives scores, and has no threshold; train with --task class."
            )
        return self

    def truth(self, pairs: Pairs) -> np.ndarray:
        return pairs.labels

    def losses(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.square(outputs - truth)

    def raw_loss(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> float:
        return float(np.average(self.losses(raw, pairs.labels), weights=weights))

    def stack(
        self, raws: Sequence[np.ndarray], pairs: Pairs, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights that add up to 1, by non-negative least squares within the groups."""
        found = _blend(_centred(raws, pairs, weights))
        return found, found

    def stack_by_group(
        self, raws: Sequence[np.ndarray], pairs: Pairs, weights: np.ndarray, shared: np.ndarray
    ) -> np.ndarray:
        """Return (groups + 1, models): each group's weights, shrunk toward the last, `shared`."""
        table, found = _centred(raws, pairs, weights), np.tile(shared, (len(self.groups) + 1, 1))
        groups = number_groups(pairs, self.groups)
        for number in np.unique(groups):
            own = table[groups == number]
            if noise := np.square(own[:, :-1] @ shared - own[:, -1]).mean() ** 0.5:
                prior = np.c_[np.eye(len(shared)), shared] * noise / _GROUP_SPREAD
                found[number] = _blend(np.vstack([own, prior]))
        return found

    def fit_output(self, raw: np.ndarray, pairs: Pairs, weights: np.ndarray) -> Self:
        """Fit the cuts that give each row one of the scale's levels, if it has levels."""
        if (levels := self.scale.levels) is None:
            return self
        groups = number_groups(pairs, self.groups)
        cuts = thresholds.fit(raw, pairs.labels, groups, len(self.groups), levels)
        return replace(self, output={"cuts": cuts, "levels": levels})

    def outputs(self, raw: np.ndarray, pairs: Pairs) -> np.ndarray:
        if self.output:
            raw = thresholds.apply(raw, number_groups(pairs, self.groups), **self.output)
        return self.scale.squash(raw)

    def decide(self, outputs: np.ndarray) -> list[Any]:
        return outputs.tolist()

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def outcome(self, pairs: Pairs, outputs: Any, decided: Sequence[Any]) -> Outcome:
        labels, levels = pairs.labels, Scale.of(pairs).levels
        # A prediction of a level that these labels happen to lack is still that level.
        whole = levels is None or (outputs == np.round(outputs)).all()
        return Outcome(
            labels,
            outputs,
            self.losses(outputs, labels),
            levels=outputs if whole else to_levels(outputs, np.asarray(levels)),
            is_positive=labels == 1,
            positive_scores=outputs,
        )

    def constant(self, pairs: Pairs) -> tuple[str, np.ndarray, list[Any]]:
        outputs = np.full(len(pairs), pairs.labels.mean())
        return "mean label", outputs, self.decide(outputs)


def _centred(raws: Sequence[np.ndarray], pairs: Pairs, weights: np.ndarray) -> np.ndarray:
    """The models' scores and then the labels, centred in each group and weighted."""
    table = np.column_stack([*raws, pairs.labels])
    for rows in rows_by_group(pairs).values():
        table[rows] -= table[rows].mean(axis=0)
    return table * np.sqrt(weights)[:, None]


def _blend(table: np.ndarray) -> np.ndarray:
    """The non-negative weights, with a sum of 1, under which the columns best give the last."""
    from scipy.optimize import nnls

    heavy = np.full(table.shape[1], 100 * np.linalg.norm(table))  # The row that holds their sum.
    table = np.vstack([table, heavy])
    return np.asarray(nnls(table[:, :-1], table[:, -1])[0])
