"""compare."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from trainers.api.options import Compare
from trainers.commands import flags as own
from trainers.models import TRAINERS


@click.command()
@own.flags_of(
    Compare,
    encoders=click.option(
        "--model", "encoders", required=True, multiple=True, metavar="M", help="Repeats."
    ),
    trainers=click.option(
        "--trainer",
        "trainers",
        multiple=True,
        type=click.Choice(list(TRAINERS)),
        metavar="T",
        help="Repeats.  [default: linear, and cosine where it suits]",
    ),
    out=click.option(
        "--out", required=True, metavar="DIR", help="For the report and the best run."
    ),
    cv=own.number(Compare, "cv", click.IntRange(2), "K", "The folds that pick.  [default: 5]"),
    features=own.features,
    prompts=click.option(
        "--model-prompt",
        "prompts",
        multiple=True,
        metavar="M=TEXT",
        callback=own.lists,
        help="One model's prompt, in place of --prompt. Repeats.",
    ),
    seeds=own.number(Compare, "seeds", click.IntRange(1), "N"),
    resamples=own.number(Compare, "resamples", click.IntRange(20), "N"),
    flags=shared.encoder(many=False),
)
def compare(flags: dict[str, Any], as_json: bool, features: str | None, **given: Any) -> None:
    """Find out which encoder suits your data."""
    from trainers.reports.comparison import method, summary, winner

    if features is not None:
        given["settings"]["features"] = features
    report = trainers.compare(command=own.command_line(), **given, **flags)
    table = shared.table(*summary(report))
    saved = f"Saved {report['run']}. See {given['out']}/report.html"
    text = "\n".join([table, method(report), winner(report), saved])
    shared.show(report, as_json, text, given["reader"])
