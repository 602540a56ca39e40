"""predict, evaluate and bundle."""

from __future__ import annotations

from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.files import check_output
from trainers.commands import flags as own


@click.command()
@click.argument("run")
@click.argument("data")
@click.option(
    "--out", required=True, metavar="FILE", help=".csv, .tsv, .xlsx, .parquet, .json or .jsonl."
)
@click.option(
    "--format", "form", type=click.Choice(["comedi", "semrel"]), help="Write a submission."
)
@own.threshold
@click.option("--distribution", is_flag=True, help="Add each level's probability (ordinal runs).")
@click.option(
    "--shards", metavar="DIR", help="[default: $EMBEDCACHE_DIR, the run's own, or ./shards]"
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
    overwrite: bool,
    reader: Any,
    as_json: bool,
    **loading: Any,
) -> None:
    """Score or classify rows with a trained run.

    The output holds DATA's own rows and columns, a column `prediction`, and for classes a column
    `p_NAME` with each one's probability.
    """
    from trainers.evaluation.submissions import check_format
    from trainers.scoring import predict_file

    check_format(out, form)
    check_output(out, overwrite, [data, run])
    # Mapped shards would stay resident, so memory would grow with the data.
    scorer = trainers.Scorer.load(run, progress=True, mmap=False, **loading)
    count = predict_file(scorer, data, out, reader, form, distribution)
    report, text = {"n": count, "out": out}, f"{count:,} predictions are in {out}"
    if scorer.threshold:
        report["threshold"] = scorer.threshold
        text += "\n" + own.decision(scorer.classes, scorer._run.task, scorer.threshold)
    shared.show(report, as_json, text, reader)


@click.command()
@click.argument("predictions", metavar="PREDICTIONS|RUN")
@click.argument("data")
@click.option("--shards", metavar="DIR", help="For a RUN, as in `predict`.")
@click.option("--model", metavar="DIR", help="Where a RUN's encoder is, if it has moved.")
@shared.device
@own.threshold
@own.metric
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def evaluate(as_json: bool, **given: Any) -> None:
    """Score a file of predictions, or a run, against labelled data."""
    report = trainers.evaluate(**given)
    shared.show(report, as_json, own.scores({"all": report}), given["reader"])


@click.command()
@click.argument("run")
@click.option("--out", required=True, metavar="DIR", help="The new run's folder.")
@shared.overwrite
@shared.as_json
def bundle(run: str, out: str, overwrite: bool, as_json: bool) -> None:
    """Copy a run with its encoders, for use with no network."""
    trainers.bundle(run, out, overwrite)
    shared.show({"run": out}, as_json, f"Saved {out}")


def served_scorer(run: str, shards: Any, device: str, vectors: Any) -> tuple[Any, ...]:
    """For `serve --run`: a scorer that reads from `vectors`, its own cache, and what it does."""
    scorer = trainers.Scorer.load(run, shards, device=device, mmap=False)
    cache, scorer._cache = scorer._cache, vectors
    return scorer, cache, tuple(scorer._run.label_range), scorer._trainer.task, scorer._run.paired
