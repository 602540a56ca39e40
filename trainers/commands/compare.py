"""compare."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from trainers.commands import flags as own
from trainers.models import TRAINERS


@click.command()
@click.option("--model", "encoders", required=True, multiple=True, metavar="M", help="Repeats.")
@click.option(
    "--trainer",
    "trainers",
    multiple=True,
    type=click.Choice(list(TRAINERS)),
    default=["cosine", "linear"],
    metavar="T",
    help="Repeats.  [default: cosine and linear]",
)
@own.train
@own.test
@click.option(
    "--cv", type=click.IntRange(2), metavar="K", help="Folds, with no --test.  [default: 5]"
)
@click.option("--out", required=True, metavar="DIR", help="For report.json and report.html.")
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, metavar="N")
@click.option("--resamples", type=click.IntRange(20), default=1000, show_default=True, metavar="N")
@shared.shards
@shared.encoder(many=False)
@own.target
@own.drop_leaks
@shared.device
@shared.overwrite
@shared.reading(labels=True)
@shared.as_json
def compare(flags: dict[str, Any], as_json: bool, **given: Any) -> None:
    """Find out which encoder suits your pairs."""
    from trainers.reports.comparison import HEADER, method, summary

    report = trainers.compare(progress=True, **given, **flags)
    table = shared.table(HEADER, [summary(row) for row in report["results"]])
    text = f"{table}\n{method(report)}\nSee {given['out']}/report.html"
    shared.show(report, as_json, text, given["reader"])
