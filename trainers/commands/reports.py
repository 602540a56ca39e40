"""runs and report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command
from trainers.commands import flags as own


@click.command(cls=Command)
@click.argument("folder", default="runs", metavar="[DIR]")
@click.option(
    "--sort",
    default="dev",
    show_default=True,
    metavar="NAME",
    help="By dev, test, a metric (mse, or test.mse), a setting, time, name, trainer or encoder.",
)
@shared.as_json
def runs(folder: str, sort: str, as_json: bool) -> None:
    """List trained runs with their scores.

    It looks in DIR, or in runs/. Runs that were validated on the same rows share a table.
    """
    from trainers.reports.overview import overview

    found = trainers.list_runs(folder, sort)
    tables = [] if as_json else overview([Path(row["run"]) for row in found])
    paragraphs = [f"{title}\n{shared.table(header, rows)}" for title, header, rows in tables]
    if not found:
        paragraphs.append(f"There are no runs in {folder}; `embedcache train` makes one.")
    if len(tables) > 1:
        paragraphs.append(
            "Only validation scores in one table can be compared. To validate runs on the same "
            "rows, train them with --cv, or with one --dev."
        )
    shared.show({"runs": found}, as_json, "\n\n".join(paragraphs))


@click.command(cls=Command)
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--out", required=True, metavar="FILE.html", help="One self-contained page.")
@own.metric
@shared.overwrite
@shared.as_json
def report(as_json: bool, **given: Any) -> None:
    """Write an HTML page of a run's errors, or compare several runs.

    A folder of runs stands for all of them.
    """
    result = trainers.report(**given)
    shared.show(result, as_json, "\n".join([*result["conclusion"], f"See {result['out']}"]))
