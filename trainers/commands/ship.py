"""bundle and distill."""

from __future__ import annotations

import shlex
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command, Heading
from trainers.api.options import Distill
from trainers.commands import flags as own


@click.command(cls=Command)
@click.argument("run")
@click.option("--out", required=True, metavar="DIR", help="The bundle's folder.")
@click.option("--onnx", is_flag=True, help="Write one ONNX graph, which runs without torch.")
@click.option(
    "--precision", type=click.Choice(["fp32", "int8"]), help="Of the graph.  [default: fp32]"
)
@click.option(
    "--check",
    multiple=True,
    metavar="DATA",
    help="The rows that int8 is checked on. Repeatable.  [default: the run's own data]",
)
@shared.overwrite
@shared.as_json
def bundle(as_json: bool, **given: Any) -> None:
    """Copy a run with its encoders, or export it to ONNX."""
    from trainers.api.bundling import agreement

    report = trainers.bundle(**given)
    lines = [f"Saved {report['run']}"]
    if given["onnx"]:
        lines[0] += f" ({report['bytes'] / 1e6:.1f} MB). Its README.md has the lines that run it."
        checked = f"In fp32, the graph is within {report['difference']:.0e} of the run"
        checked += f"; {agreement(report)}." if "agreeing" in report else "."
        if report["rounded_vectors"]:
            checked += " For this check, the run's encoder ran in fp32 too."
        lines.insert(0, checked)
    shared.show(report, as_json, "\n".join(lines))


@click.command(cls=Command)
@own.flags_of(
    Distill,
    run=click.argument("run"),
    data=click.argument("data", nargs=-1, required=True),
    model=click.option("--model", required=True, metavar="M", help="The student's encoder."),
    out=click.option("--out", required=True, metavar="RUN", help="The student's folder."),
    test=click.option(
        "--test", metavar="DATA", help="Labelled rows to score both on.  [default: some of DATA]"
    ),
    shards=click.option(
        "--shards",
        metavar="DIR",
        help="The cache folder.  [default: $EMBEDCACHE_DIR, the run's own, or ./shards]",
    ),
    min_agreement=Heading.TRAINING.option(
        "--min-agreement",
        type=click.FloatRange(0, 1),
        default=Distill.min_agreement,
        show_default=True,
        metavar="P",
        help="Fine-tune the encoder if no head agrees this well with RUN; 0 never does.",
    ),
    settings=Heading.TRAINING.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=shared.assignments,
        help="A `siamese` setting for the fine-tuning, such as epochs=2. Repeatable.",
    ),
    flags=shared.encoder(many=False),
)
def distill(as_json: bool, flags: dict[str, Any], **given: Any) -> None:
    """Train a small run on a large run's predictions.

    DATA holds unlabelled texts, and any labelled rows. What is not cached is encoded.
    """
    report = trainers.distill(command=own.command_line(), **given, **flags)
    shared.show(report, as_json, _comparison(report), given["reader"])


def _comparison(report: dict[str, Any]) -> str:
    from trainers.reports import wording

    both = report["teacher"], report
    rows = [
        ["size, MB", *(each["bytes"] and f"{each['bytes'] / 1e6:,.1f}" for each in both)],
        [
            "one row, ms",
            *(each["milliseconds"] and f"{each['milliseconds']:,.1f}" for each in both),
        ],
    ]
    for part in {"dev", "test"} & report.keys():
        metric, count = report[part]["metric"], report[part]["n"]
        title = f"{metric} on {count:,} {wording.part_name(part)} rows"
        rows.insert(0, [title, *(each[part][metric] for each in both)])
    kind = (
        "a fine-tuned encoder" if report["trainer"] == "siamese" else "a head over frozen vectors"
    )
    lines = [
        shared.table(["", "teacher", "student"], rows),
        "",
        f"The student is {kind} ({report['trainer']}). It learned from {report['pairs']:,} "
        f"rows, of which {report['labelled']:,} had labels.",
    ]
    if agreement := report.get("agreement"):
        lines.append(
            f"Its agreement with the teacher is {wording.figure(agreement['value'])} "
            f"({agreement['metric']}), on {agreement['n']:,} rows that neither was trained on."
        )
    run = report["run"]
    lines += ["", f"Saved the run in {run}. To export it:"]
    lines.append(f"  embedcache bundle {shlex.quote(run)} --onnx --precision int8 --out onnx")
    return "\n".join(lines)
