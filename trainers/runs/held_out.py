"""A run's held-out folder: its predictions for the scored rows, and its baseline."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from embedcache import Space, Span
from embedcache.keys import Text, text_of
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
            texts = [_excerpt(text) for text in rows[at].texts if text and self.with_texts]
            found[at] = {"id": rows[at].id or rows[at].place, "texts": list(map(text_of, texts))}
            if any(spans := [[x.start, x.end] if isinstance(x, Span) else None for x in texts]):
                found[at]["spans"] = spans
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
            records[at] |= {name: worst[name] for name in ("texts", "spans") if name in worst}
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
                tuple(texts_in(each) or [""] * (1 + run.paired)),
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


def texts_in(record: Mapping[str, Any]) -> list[Text]:
    """Those of one of the worst rows, with any target words."""
    both = zip_longest(record.get("texts", ()), record.get("spans", ()))
    return [Span(text, *span) if span else text for text, span in both]


def _excerpt(text: Text) -> Text:
    """A target word stays in view."""
    if not isinstance(text, Span):
        return shortened(text)
    cut = max(0, min(text.start - SHOWN_CHARS // 2, len(text.text) - SHOWN_CHARS))
    shown = shortened("…" + text.text[cut + 1 :] if cut else text.text)
    return Span(shown, text.start - cut, min(text.end - cut, len(shown)))


def shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARS else text[:SHOWN_CHARS] + "…"
