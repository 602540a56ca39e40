"""data stats, split, merge and leaks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.files import check_output
from trainers.commands import flags as own

_BAR = 40
_SHARE = click.FloatRange(0, 1, max_open=True)


@click.group()
def data() -> None:
    """Describe, split, merge and check labelled data."""


@data.command()
@click.argument("data", nargs=-1, required=True)
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def stats(as_json: bool, **given: Any) -> None:
    """Show sizes, lengths, labels and the raters' agreement."""
    report = trainers.stats(trainers.read_pairs(labels=None, **given))
    parts = {**report.get("groups", {}), "all": report}
    header = ["", "pairs", "texts", "median words", "most words"]
    rows = [
        [name, part["pairs"], part["texts"], *(f"{part['length'][k]:g}" for k in ("median", "max"))]
        for name, part in parts.items()
    ]
    if "agreement" in report:
        header += ["raters' alpha", "rater vs rest"]
        for row, part in zip(rows, parts.values(), strict=True):
            row += map(part.get("agreement", {}).get, ("alpha", "rater_vs_rest"))
    charts = [
        _chart(name, report[name]["histogram"]) for name in ("length", "label") if name in report
    ]
    if report.get("classes"):
        charts.append(_bars("class", list(report["classes"].items())))
    shared.show(
        report, as_json, "\n\n".join([shared.table(header, rows), *charts]), given["reader"]
    )


def _chart(name: str, bins: list[dict[str, Any]]) -> str:
    spans = (dict.fromkeys(f"{each[end]:.4g}" for end in ("from", "to")) for each in bins)
    return _bars(
        name, [(" to ".join(x), each["count"]) for x, each in zip(spans, bins, strict=True)]
    )


def _bars(name: str, counts: list[tuple[str, int]]) -> str:
    most = max(count for _, count in counts)
    rows = [[label, count, "#" * round(_BAR * count / most)] for label, count in counts]
    return shared.table([name, "count", ""], rows)


@data.command()
@click.argument("source", metavar="DATA")
@click.option("--out", required=True, metavar="DIR", help="For the train, dev and test files.")
@click.option("--dev", type=_SHARE, default=0.1, show_default=True, metavar="SHARE")
@click.option("--test", type=_SHARE, default=0.1, show_default=True, metavar="SHARE")
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "tsv", "xlsx", "parquet", "json", "jsonl"]),
    help="The parts' file type.  [default: DATA's own, else jsonl]",
)
@click.option("--allow-shared-texts", is_flag=True, help="Let a text stand on two sides.")
@shared.seed
@shared.overwrite
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def split(
    source: str, out: str, reader: Any, target: str | None, as_json: bool, **given: Any
) -> None:
    """Split rows so that no text stands on two sides, and each class keeps its share.

    Rows that agree in the column named by --group or --block stay together too.
    """
    from trainers.data import writing

    form, overwrite = given.pop("form"), given.pop("overwrite")
    pairs = trainers.read_pairs(source, reader, target, labels=None, task=given.pop("task"))
    parts = trainers.split(pairs, keep_groups=reader.options.group is not None, **given)
    paths = writing.write_parts(parts, Path(source), Path(out), reader.options, form, overwrite)
    text = "\n".join(f"{len(parts[name]):,} pairs are in {path}" for name, path in paths.items())
    report = {name: {"pairs": len(parts[name]), "path": str(path)} for name, path in paths.items()}
    shared.show(report, as_json, text, reader)


def _scales(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    scales = {}
    for value in values:
        name, _equals, bounds = value.rpartition("=")
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            raise click.BadParameter("write it as DATA=LOW:HIGH, such as mine.csv=1:5.") from None
        scales[name] = low, high
    return scales


@data.command()
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help=".jsonl keeps every text exactly.")
@click.option("--scale", multiple=True, metavar="DATA=LOW:HIGH", callback=_scales, help="Repeats.")
@shared.overwrite
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def merge(
    sources: tuple[str, ...],
    out: str,
    scale: dict[str, Any],
    reader: Any,
    as_json: bool,
    **given: Any,
) -> None:
    """Join data sets and their repeated rows. Scores are brought to the scale 0 to 1."""
    from embedcache.tables import write_table

    check_output(out, given["overwrite"], sources)
    read = {
        source: trainers.read_pairs(source, reader, given["target"], task=given["task"])
        for source in sources
    }
    merged = trainers.merge(read, scales=scale)
    write_table(out, [row.cells for row in merged.rows])
    report = {"read": sum(map(len, read.values())), "pairs": len(merged), "out": out}
    text = "{read:,} pairs read; {pairs:,} distinct ones are in {out}".format(**report)
    shared.show(report, as_json, text, reader)


@data.command()
@own.train
@click.option("--test", required=True, metavar="DATA")
@shared.reading(labels=True)
@shared.as_json
def leaks(train: tuple[str, ...], test: str, reader: Any, as_json: bool) -> None:
    """Find test pairs in training data, whatever their case, punctuation or order."""
    ours, held = (trainers.read_pairs(each, reader, labels=None) for each in (train, test))
    found = trainers.leaks(ours, held)
    rows = [
        {"test": held.rows[twin].place, "train": ours.rows[index].place} for index, twin in found
    ]
    report = {"n": len(held), "leaks": len({twin for _, twin in found}), "pairs": rows}
    lines = [f"{row['test']} is {row['train']}" for row in rows]
    lines.append("{leaks:,} of the {n:,} test pairs are in the training data.".format(**report))
    shared.show(report, as_json, "\n".join(lines), reader)
