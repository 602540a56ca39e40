"""data stats, split, merge, leaks, raters and review."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Group, Heading
from embedcache.files import Output
from trainers.api.options import Review
from trainers.commands import flags as own

_BAR = 40
_MAX_RATERS = 30
_MAX_ROWS = 5
_SHARE = click.FloatRange(0, 1, max_open=True)


@click.group(cls=Group)
def data() -> None:
    """Describe, split, merge and review labelled data."""


@data.command()
@click.argument("data", nargs=-1, required=True)
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def stats(as_json: bool, **given: Any) -> None:
    """Show sizes, lengths, labels and the raters' agreement."""
    report = trainers.stats(**given)
    parts = {**report.get("groups", {}), "all": report}
    header = ["", "rows", "texts", "median words", "most words"]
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
@click.option(
    "--out", required=True, metavar="DIR", help="The folder for the train, dev and test files."
)
@click.option(
    "--dev", type=_SHARE, default=0.1, show_default=True, metavar="SHARE", help="For validation."
)
@click.option(
    "--test", type=_SHARE, default=0.1, show_default=True, metavar="SHARE", help="For the test."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "tsv", "xlsx", "parquet", "json", "jsonl"]),
    help="The parts' file type.  [default: DATA's own, else jsonl]",
)
@click.option("--allow-shared-texts", is_flag=True, help="Let a text be in two parts.")
@shared.seed
@shared.overwrite
@own.task
@own.target
@shared.reading(labels=True)
@shared.as_json
def split(
    source: str, out: str, reader: Any, target: str | None, as_json: bool, **given: Any
) -> None:
    """Split rows into training, validation and test files.

    No text is in two parts, and each class keeps its share. Rows with the same value in the --group
    or --block column stay together too.
    """
    from trainers.data import writing

    form, overwrite = given.pop("form"), given.pop("overwrite")
    pairs = trainers.read_pairs(source, reader, target, labels=None, task=given.pop("task"))
    parts = trainers.split(pairs, keep_groups=reader.options.group is not None, **given)
    paths = writing.write_parts(parts, Path(source), Path(out), reader.options, form, overwrite)
    text = "\n".join(f"{len(parts[name]):,} rows are in {path}" for name, path in paths.items())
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
@click.option(
    "--out", required=True, metavar="FILE", help="The output; .jsonl keeps every text exactly."
)
@click.option(
    "--scale",
    multiple=True,
    metavar="DATA=LOW:HIGH",
    callback=_scales,
    help="A file's scale of scores. Repeatable.",
)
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
    """Join data sets, and merge their duplicate rows.

    Scores are brought to the scale 0 to 1.
    """
    from embedcache.tables import write_table

    output = Output(out, given["overwrite"], sources)
    read = {
        source: trainers.read_pairs(source, reader, given["target"], task=given["task"])
        for source in sources
    }
    merged = trainers.merge(read, scales=scale)
    write_table(output, [row.cells for row in merged.rows])
    report = {"read": sum(map(len, read.values())), "pairs": len(merged), "out": out}
    text = "{read:,} rows read; {pairs:,} distinct ones are in {out}".format(**report)
    shared.show(report, as_json, text, reader)


@data.command()
@own.train
@click.option("--test", required=True, metavar="DATA", help="The rows to look for.")
@shared.reading(labels=True)
@shared.as_json
def leaks(train: tuple[str, ...], test: str, reader: Any, as_json: bool) -> None:
    """Find test rows in training data, whatever their case, punctuation or order."""
    from trainers.data.reading import read_any_scales

    ours, held = (read_any_scales(each, reader) for each in (train, test))
    found = trainers.leaks(ours, held)
    rows = [
        {"test": held.rows[twin].place, "train": ours.rows[index].place} for index, twin in found
    ]
    report = {"n": len(held), "leaks": len({twin for _, twin in found}), "pairs": rows}
    lines = [f"{row['test']} is {row['train']}" for row in rows]
    lines.append("{leaks:,} of the {n:,} test rows are in the training data.".format(**report))
    shared.show(report, as_json, "\n".join(lines), reader)


@data.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--out", metavar="FILE", help="Write labels that weigh raters by their reliability.")
@shared.overwrite
@own.task
@shared.reading(labels=True)
@shared.as_json
def raters(as_json: bool, **given: Any) -> None:
    """Show each rater's bias and agreement with the rest, worst first."""
    report = trainers.raters(**given)
    found, rows = report["raters"], []
    shown = [each for at, each in enumerate(found) if at < _MAX_RATERS or each["doubtful"]]
    for each in shown:
        bias = None if each["bias"] is None else f"{each['bias']:+.2f}"
        bias = f"{bias} {each['favours']}" if each.get("favours") else bias
        interval = each["interval"] and "{:.2f} to {:.2f}".format(*each["interval"])
        figures = [each["votes"], each["shared"], bias, _rounded(each["agreement"]), interval]
        alpha = _rounded(each["alpha_without"], 3)
        rows.append([each["name"], *figures, alpha, "doubtful" * each["doubtful"]])
    header = ["rater", "votes", "shared", "bias", report["metric"], "95% interval"]
    lines = [shared.table([*header, "alpha without", ""], rows)]
    if len(found) > len(rows):
        lines.append(f"{len(rows):,} of the {len(found):,} raters are shown; --json lists all.")
    lines.append(
        f"{report['votes']:,} votes on {report['n']:,} rows. Alpha is "
        f"{_rounded(report['alpha'], 3)}, and the median rater's {report['metric']} with the rest "
        f"is {_rounded(report['median_agreement'])}."
    )
    if doubtful := sum(each["doubtful"] for each in found):
        lines.append(f"Doubtful ({doubtful:,}): the whole interval lies below half that median.")
    if "out" in report:
        lines.append(f"The weighted labels are in {report['out']}")
    shared.show(report, as_json, "\n".join(lines), given["reader"])


def _rounded(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


@data.command()
@own.flags_of(
    Review,
    data=click.argument("data", nargs=-1, required=True),
    run=click.option("--run", metavar="RUN", help="Predicts the rows that it was not trained on."),
    k=own.number(Review, "k", click.IntRange(1), "N", "How many rows to write.", Heading.COMMON),
    out=click.option(
        "--out", required=True, metavar="FILE", help="The file for the rows, with their reasons."
    ),
    flags=shared.encoder(many=True),
)
def review(flags: dict[str, Any], as_json: bool, **given: Any) -> None:
    """Write the rows to look at first, each with its reason.

    Labelled rows are chosen for split votes, or a label far from an out-of-fold prediction.
    Unlabelled ones are the least certain, without near-duplicates. With no labels and no run, they
    cover the data and any --classes, and the file is ready to fill in and train on.
    """
    report = trainers.review(**given, **flags)
    rows = [[row["id"] or row["place"], row["reason"]] for row in report["rows"][:_MAX_ROWS]]
    lines = [shared.table(["row", "reason"], rows)]
    if report["labelled"]:
        counts = "; ".join(f"{name}: {count:,}" for name, count in report["found"].items())
        lines.append(f"Of {report['labelled']:,} labelled rows, {counts}.")
    if report["predicted_by"]:
        lines.append(f"Predicted by {report['predicted_by']}.")
    lines.append("{n:,} rows to look at are in {out}".format(**report))
    if not (report["labelled"] or given["run"]):
        lines.append(
            "No row has a label. Fill in that file's labels, and give it to `embedcache train "
            "auto` as --train. If the data has labels, name them with --label, --raters or --votes."
        )
    shared.show(report, as_json, "\n".join(lines), given["reader"])
