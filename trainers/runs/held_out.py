"""A run's held-out folder: its predictions for the scored rows, and its baseline."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import Space
from embedcache.keys import text_of
from embedcache.tables import Row
from trainers.data.pairs import Pairs
from trainers.metrics import METRICS
from trainers.models.base import read_state, write_state
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.runs.record import HELD_OUT, Run, check_files
from trainers.selection.baselines import baseline_for

WORST = 20
SHOWN_CHARS = 400
_CUTS = "threshold", "thresholds"


@dataclass(frozen=True)
class HeldOut:
    """Once it has been stored, only the worst errors have their texts."""

    predictions: Predictions
    lengths: np.ndarray  # each row's characters
    units: np.ndarray
    with_texts: bool = True  # Not if the cache keeps none.

    @staticmethod
    def of(predictions: Predictions, units: np.ndarray, with_texts: bool) -> HeldOut:
        lengths = [sum(len(text_of(text)) for text in row.texts) for row in predictions.pairs.rows]
        return HeldOut(predictions, np.array(lengths), units, with_texts)

    def worst(self, only_errors: bool = False) -> dict[int, dict[str, Any]]:
        """The rows with the greatest loss, by their positions. A right answer may be among them."""
        rows, decided, found = self.predictions.pairs.rows, self.predictions.decided, {}
        order = np.argsort(-self.predictions.outcome.losses, kind="stable").tolist()
        wanted = (at for at in order if not only_errors or self.predictions.wrong[at])
        for at in islice(wanted, WORST):
            texts = [
                shortened(text_of(text)) for text in rows[at].texts if text and self.with_texts
            ]
            found[at] = {"id": rows[at].id or rows[at].place, "texts": texts}
            found[at] |= {"label": rows[at].label, "prediction": decided[at]}
        return found

    def write(self, folder: Path, part: str) -> None:
        records, rows = [], self.predictions.pairs.rows
        ranks = METRICS[self.predictions.task.metric].within_queries  # Its units are the queries.
        for row, value, query in zip(rows, self.predictions.decided, self.units, strict=True):
            named = {"id": row.id, "place": row.place, "group": row.group}
            named["query"] = str(query + 1) if ranks else None
            given = {name: cell for name, cell in named.items() if cell}
            records.append(given | {"label": row.label, "prediction": value})
        for at, worst in self.worst(only_errors=True).items() if self.with_texts else ():
            records[at]["texts"] = worst["texts"]
        stem = folder / HELD_OUT / part
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".json").write_text(json.dumps(records) + "\n")
        outputs = np.ascontiguousarray(self.predictions.outputs)
        arrays = {"outputs": outputs, "lengths": self.lengths, "units": self.units}
        save_file(arrays, stem.with_suffix(".safetensors"))

    @staticmethod
    def read(folder: Path, run: Run, part: str) -> HeldOut | None:
        """None for a run that has none, as a bundle and an older run."""
        if not holds(folder, run, f"{part}.json"):
            return None
        stem, task = folder / HELD_OUT / part, run.make_task()
        records = json.loads(stem.with_suffix(".json").read_bytes())
        arrays = load_file(stem.with_suffix(".safetensors"))
        rows = [
            Row(
                tuple(each.get("texts", [""] * (1 + run.paired))),
                each["place"],
                id=each.get("id"),
                group=each.get("group"),
                block=each.get("query"),
                label=tuple(each["label"]) if isinstance(each["label"], list) else each["label"],
            )
            for each in records
        ]
        decided, seen = [each["prediction"] for each in records], np.zeros(len(rows), bool)
        folds = run.metrics[part].get("folds", 1)
        predictions = Predictions(task, Pairs(rows), arrays["outputs"], decided, seen, folds)
        return HeldOut(predictions, arrays["lengths"], arrays["units"])


def write_baseline(folder: Path, baseline: Pipeline) -> None:
    (place := folder / HELD_OUT / "baseline").mkdir(parents=True)
    arrays, facts = baseline.state(place)
    write_state(place, arrays, facts | {name: getattr(baseline.task, name) for name in _CUTS})


def read_baseline(folder: Path | None, run: Run, spaces: Sequence[Space]) -> Pipeline | None:
    if folder is None or not holds(folder, run, "baseline/facts.json"):
        return None
    arrays, facts = read_state(place := folder / HELD_OUT / "baseline")
    task = replace(run.make_task().plain(), fields=(), **{name: facts[name] for name in _CUTS})
    return baseline_for(task, run.paired, spaces).restore(place, task, arrays, facts)


def holds(folder: Path, run: Run, name: str) -> bool:
    if found := f"{HELD_OUT}/{name}" in run.held_out and (folder / HELD_OUT).is_dir():
        check_files(folder, run.held_out)
    return found


def shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARS else text[:SHOWN_CHARS] + "…"
