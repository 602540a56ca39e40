"""What a page says of one run: its facts, scores, charts and errors."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainers.metrics import METRICS
from trainers.reports import pages, wording
from trainers.reports.listing import PARTS
from trainers.reports.wording import figure
from trainers.runs.held_out import HeldOut
from trainers.runs.record import Run

TITLES = {name: metric.title for name, metric in METRICS.items()}


def _rows(data: Mapping[str, Any]) -> str:
    sources = ", ".join(data["sources"]) or "data in memory"
    return f"{data['pairs']:,} rows of {sources}" if data["pairs"] else "no rows"


def details(
    name: str, run: Run, held_out: Mapping[str, HeldOut], folder: Path | None
) -> dict[str, Any]:
    """With its `folder`, the run is opened to explain its worst errors."""
    from trainers.reports import errors, plots, reasons

    charts = list[tuple[str, str]]()
    facts = {
        "Trainer": run.trainer + (f", with the preset {run.preset}" if run.preset else ""),
        "Encoder": "; ".join(map(str, run.spaces)) or run.encoder,
        "Trained on": _rows(run.data["train"]),
        "Auxiliary rows": "auxiliary" in run.data and _rows(run.data["auxiliary"]),
        "Classes' names": "classes" in run.data and "used as evidence",
        "Made": run.created and f"{run.created.replace('T', ' ')}, in {run.seconds:.1f} s",
        "Command": run.command,
        "Settings": wording.settings({k: x for k, x in run.settings.items() if x is not None}),
        "Signature": run.signature,
    }
    part = next((part for part in reversed(PARTS) if part in run.metrics), None)
    if held := held_out.get(part or ""):
        charts += errors.charts(held.predictions, wording.part_name(part or ""))
    worst, note = [*held.worst(only_errors=True).values()] if held else [], ""
    if held and folder:
        worst, note = reasons.explained(folder, held)
    if run.curves:
        kept = f" Epoch {run.kept_epoch} was kept." if run.kept_epoch else ""
        charts.append((f"Loss in training.{kept}", plots.losses(run)))
    metrics = [name for name in TITLES if any(name in own for own in run.metrics.values())]
    scores = [
        [wording.part_name(name), f"{own['n']:,}", *(figure(own.get(metric)) for metric in metrics)]
        for name, own in run.metrics.items()
    ]
    tried = run.tuned or run.tried
    columns = [name for name in (tried[0] if tried else ()) if name in (*TITLES, "weight")]
    trials = [
        [f"{row.get('trainer', '')} {wording.settings(row['set'])}"]
        + [figure(row.get(name)) for name in columns]
        for row in tried
    ]
    return {
        "name": name,
        "part": part and wording.part_name(part),
        "facts": {name: value for name, value in facts.items() if value},
        "scores": (["", "rows", *map(TITLES.get, metrics)], scores),
        "charts": charts,
        "classes": errors.class_rows(run.metrics.get(part or "", {}).get("classes", {})),
        "confusions": errors.confusions(held.predictions) if held else [],
        "worst": pages.worst_rows(worst),
        "about_worst": note,
        "tried": (["settings", *(TITLES.get(name, name) for name in columns)], trials),
    }
