"""A model's predictions for rows that it was not fitted to: their scores, and their files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache.keys import text_of
from embedcache.tables import Row
from trainers.data.pairs import Pairs
from trainers.evaluation import intervals
from trainers.evaluation.weighted import System
from trainers.experiments.baselines import baseline
from trainers.runs import HELD_OUT, Run, check_files

WORST = 20
_SHOWN_CHARS = 400


@dataclass(frozen=True)
class HeldOut:
    """Once it has been stored, only the worst rows have their texts."""

    pairs: Pairs
    system: System
    lengths: np.ndarray  # each row's characters
    units: np.ndarray
    resampled_by: str

    @staticmethod
    def of(pairs: Pairs, system: System) -> HeldOut:
        lengths = [sum(len(text_of(text)) for text in row.texts) for row in pairs.rows]
        split = intervals.units_of(pairs)
        return HeldOut(pairs, system, np.array(lengths), split.units, split.by)

    def scores(
        self, metric: str, cosines: np.ndarray | None, folds: np.ndarray | None = None
    ) -> dict[str, Any]:
        """All the metrics; and for `metric`, its interval and its gain over the baseline."""
        name, plain = baseline(self.system.task, self.pairs, cosines, folds)
        scores, draws = self.system.score(self.pairs), None
        if scores.get(metric) is not None:
            resamples = intervals.usual_resamples(len(self.pairs))
            systems = [[self.system], [plain]]
            draws = intervals.resample(metric, systems, self.pairs, self.units, resamples)
        low, high = (draws is not None and self.interval(metric, draws[0])) or (None, None)
        least, most = (None, None) if draws is None else intervals.gain(metric, *draws)
        return scores | {
            "metric": metric,
            "interval_low": low,
            "interval_high": high,
            "resampled_by": self.resampled_by,
            "baseline": plain.score(self.pairs).get(metric) or 0.0,
            "baseline_name": name,
            "gain_low": least,
            "gain_high": most,
            "p_vs_baseline": None if draws is None else intervals.p_value(*draws),
        }

    def interval(self, metric: str, draws: np.ndarray) -> list[float] | None:
        return intervals.score_interval(metric, draws, int(self.units.max()) + 1)

    def _worst(self) -> np.ndarray:
        task = self.system.task
        losses = task.losses(self.system.outputs, task.truth(self.pairs))
        return np.argsort(-losses, kind="stable")[:WORST]

    def worst(self) -> list[dict[str, Any]]:
        """The rows with the greatest loss."""
        order = self._worst()
        return [
            {
                "id": row.id or row.place,
                "texts": list(map(text_of, row.texts)),
                "label": row.label,
                "prediction": value,
            }
            for row, value in zip(
                self.pairs.take(order).rows, self.system.take(order).predictions(), strict=True
            )
        ]

    def write(self, folder: Path, part: str) -> None:
        records = []
        for row, value in zip(self.pairs.rows, self.system.predictions(), strict=True):
            named = {"id": row.id, "place": row.place, "group": row.group}
            given = {name: cell for name, cell in named.items() if cell}
            records.append(given | {"label": row.label, "prediction": value})
        for at in self._worst().tolist():
            records[at]["texts"] = [shortened(text_of(x)) for x in self.pairs.rows[at].texts]
        stem = folder / HELD_OUT / part
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".json").write_text(json.dumps(records) + "\n")
        outputs = np.ascontiguousarray(self.system.outputs)
        arrays = {"outputs": outputs, "lengths": self.lengths, "units": self.units}
        save_file(arrays, stem.with_suffix(".safetensors"))

    @staticmethod
    def read(folder: Path, run: Run, part: str) -> HeldOut | None:
        """None for a run that has none, as a bundle and an older run."""
        stem = folder / HELD_OUT / part
        if f"{HELD_OUT}/{part}.json" not in run.held_out or not stem.parent.is_dir():
            return None
        check_files(folder, run.held_out)
        records = json.loads(stem.with_suffix(".json").read_bytes())
        arrays, task = load_file(stem.with_suffix(".safetensors")), run.make_task()
        rows = [
            Row(
                tuple(each.get("texts", [""] * (1 + run.paired))),
                each["place"],
                id=each.get("id"),
                group=each.get("group"),
                label=tuple(each["label"]) if task.name == "multilabel" else each["label"],
            )
            for each in records
        ]
        decided = [each["prediction"] for each in records] if task.classes else None
        system, by = System(task, arrays["outputs"], decided), run.metrics[part]["resampled_by"]
        return HeldOut(Pairs(rows), system, arrays["lengths"], arrays["units"], by)


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"
