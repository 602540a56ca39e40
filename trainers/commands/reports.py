"""runs and report."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from trainers.commands import flags as own
from trainers.reports import wording


@click.command()
@click.argument("folder", default="runs", metavar="[DIR]")
@click.option(
    "--sort",
    default="dev",
    show_default=True,
    metavar="NAME",
    help="dev, test, a metric (mse, or test.mse), a setting, time, name, trainer or encoder.",
)
@shared.as_json
def runs(folder: str, sort: str, as_json: bool) -> None:
    """List the runs in DIR, or in runs/, with their scores and what differs."""
    found = trainers.list_runs(folder, sort)
    text = (
        _table(found) if found else f"There are no runs in {folder}; `embedcache train` makes one."
    )
    shared.show({"runs": found}, as_json, text)


def _table(found: list[dict[str, Any]]) -> str:
    parts = [part for part in ("dev", "test") if any(part in row for row in found)]
    scored = [row[part] for row in found for part in parts if part in row]
    metrics = list(dict.fromkeys(scores["metric"] for scores in scored))

    def cells(scores: dict[str, Any] | None) -> list[Any]:
        if scores is None:
            return [None] * 3
        name = f" {scores['metric']}" if len(metrics) > 1 else ""
        value = wording.figure(scores.get(scores["metric"])) + name
        return [value, wording.span(wording.bounds(scores)), scores["rows"]]

    rows = [
        [
            *(row["run"], row["trainer"], row["encoder"]),
            *(cell for part in parts for cell in cells(row.get(part))),
            row["created"] and f"{datetime.fromisoformat(row['created']).astimezone():%F %H:%M}",
            wording.settings(row["differs"]),
        ]
        for row in found
    ]
    header = [name for part in parts for name in (part, "95% interval", "rows")]
    lines = [shared.table(["run", "trainer", "encoder", *header, "made", "differs in"], rows)]
    if scored:
        which = f"The scores are {metrics[0]}. " if len(metrics) == 1 else ""
        lines.append(f"{which}Only those with the same letter are of the same rows.")
    if len(found) > 1 and max(Counter(x["rows"] for x in scored).values(), default=0) < 2:
        lines.append("No two can be compared; train them with --cv, or with one --dev.")
    return "\n".join(lines)


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", required=True, metavar="FILE.html", help="One self-contained page.")
@own.metric
@shared.overwrite
@shared.as_json
def report(as_json: bool, **given: Any) -> None:
    """Write a page on which run is best, and where each one errs.

    A folder of runs stands for all of them.
    """
    result = trainers.report(**given)
    shared.show(result, as_json, "\n".join([*result["conclusion"], f"See {result['out']}"]))
