"""predict and evaluate."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command
from embedcache.files import Output
from trainers.api.options import Evaluate
from trainers.commands import flags as own
from trainers.commands import scores


@click.command(cls=Command)
@click.argument("run")
@click.argument("data")
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    help="The output: .csv, .tsv, .xlsx, .parquet, .json or .jsonl.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["comedi", "semrel"]),
    help="Write a shared task's submission.",
)
@own.threshold
@click.option(
    "--explain", is_flag=True, help="Add the words that count, and the nearest labelled rows."
)
@click.option("--distribution", is_flag=True, help="Add each level's probability (ordinal runs).")
@click.option(
    "--shards",
    metavar="DIR",
    help="The cache folder.  [default: $EMBEDCACHE_DIR, the run's own, or ./shards]",
)
@click.option("--model", metavar="DIR", help="Where the run's encoder is, if it has moved.")
@shared.device
@shared.overwrite
@shared.reading(labels=True)
@shared.as_json
def predict(
    run: str,
    data: str,
    out: str,
    form: str | None,
    distribution: bool,
    explain: bool,
    overwrite: bool,
    reader: Any,
    as_json: bool,
    **loading: Any,
) -> None:
    """Score or classify rows with a trained run.

    The output holds DATA's own rows and columns, a column `prediction`, and for classes a column
    `p_NAME` with each one's probability.
    """
    from trainers.api.predicting import predict_file
    from trainers.api.vectors import warn_of_truncation
    from trainers.data.submissions import check_format

    check_format(out, form)
    output = Output(out, overwrite, [data, run])
    # Mapped shards would stay resident, so memory would grow with the data.
    scorer = trainers.Scorer.load(run, progress=True, mmap=False, **loading)
    count = predict_file(scorer, data, output, reader, form, distribution, explain)
    warn_of_truncation(truncated := scorer.opened.truncated)
    report: dict[str, Any] = {"n": count, "out": out, "truncated": truncated}
    text = f"{count:,} predictions are in {out}"
    if scorer.threshold:
        report["threshold"] = scorer.threshold
        report |= {"thresholds": scorer.thresholds} if scorer.thresholds else {}
        text += "\n" + scores.decision(scorer.task.positive, scorer.threshold, scorer.thresholds)
    shared.show(report, as_json, text, reader)


@click.command(cls=Command)
@own.flags_of(
    Evaluate,
    predictions=click.argument("predictions", metavar="PREDICTIONS|RUN"),
    data=click.argument("data"),
    shards=click.option("--shards", metavar="DIR", help="A RUN's cache folder, as in `predict`."),
    model=click.option("--model", metavar="DIR", help="Where a RUN's encoder is, if it has moved."),
)
def evaluate(as_json: bool, **given: Any) -> None:
    """Score a file of predictions, or a run, against labelled data."""
    report = trainers.evaluate(**given)
    text = "\n\n".join([scores.tables({"all": report}), scores.summary({"all": report})])
    shared.show(report, as_json, text, given["reader"])
