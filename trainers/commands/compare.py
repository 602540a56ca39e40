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
    metavar="T",
    help="Repeats.  [default: linear, and cosine where it suits]",
)
@own.train
@own.test
@own.cv("Folds, with no --test.  [default: 5]")
@own.metric
@own.features
@own.settings
@click.option(
    "--model-prompt",
    "prompts",
    multiple=True,
    metavar="M=TEXT",
    callback=own.lists,
    help="One model's prompt, in place of --prompt. Repeats.",
)
@click.option("--out", required=True, metavar="DIR", help="For the report and the best run.")
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, metavar="N")
@click.option("--resamples", type=click.IntRange(20), default=1000, show_default=True, metavar="N")
@shared.shards
@shared.encoder(many=False)
@own.task
@own.target
@own.drop_leaks
@shared.device
@shared.overwrite
@shared.reading(labels=True)
@shared.as_json
def compare(flags: dict[str, Any], as_json: bool, features: str | None, **given: Any) -> None:
    """Find out which encoder suits your data."""
    from trainers.reports.comparison import method, summary

    if features is not None:
        given["settings"]["features"] = features
    report = trainers.compare(progress=True, command=own.command_line(), **given, **flags)
    table = shared.table(*summary(report))
    text = f"{table}\n{method(report)}\nSaved {report['run']}. See {given['out']}/report.html"
    shared.show(report, as_json, text, given["reader"])
