"""compare."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command, Heading
from trainers.api.options import Compare
from trainers.commands import flags as own
from trainers.models import TRAINERS


@click.command(cls=Command)
@own.flags_of(
    Compare,
    encoders=click.option(
        "--model",
        "encoders",
        required=True,
        multiple=True,
        metavar="M",
        help="An encoder to try. Repeatable.",
    ),
    trainers=click.option(
        "--trainer",
        "trainers",
        multiple=True,
        type=click.Choice(list(TRAINERS)),
        metavar="T",
        help="A trainer to try. Repeatable.  [default: linear, and cosine where it suits]",
    ),
    out=click.option(
        "--out", required=True, metavar="DIR", help="The folder for the report and the best run."
    ),
    cv=own.number(
        Compare,
        "cv",
        click.IntRange(2),
        "K",
        "The folds that choose the winner.  [default: 5; with --test and over 1,000 rows, one "
        "held-out fifth]",
    ),
    features=own.features,
    prompts=Heading.ENCODER.option(
        "--model-prompt",
        "prompts",
        multiple=True,
        metavar="M=TEXT",
        callback=own.lists,
        help="One model's prompt, in place of --prompt. Repeatable.",
    ),
    seeds=own.number(Compare, "seeds", click.IntRange(1), "N", "Average the scores of N seeds."),
    resamples=own.number(
        Compare, "resamples", click.IntRange(20), "N", "Bootstrap resamples, for the intervals."
    ),
    flags=shared.encoder(many=False),
)
def compare(flags: dict[str, Any], as_json: bool, features: str | None, **given: Any) -> None:
    """Find out which encoder suits your data."""
    from trainers.reports.comparison import method, summary, winner

    if features is not None:
        given["settings"]["features"] = features
    report = trainers.compare(command=own.command_line(), **given, **flags)
    table = shared.table(*summary(report))
    saved = f"Saved the run in {report['run']}. See {given['out']}/report.html"
    text = "\n".join([table, method(report), winner(report), saved])
    shared.show(report, as_json, text, given["reader"])
