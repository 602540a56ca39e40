"""A comparison of encoders, as a table and as a page."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trainers.metrics import METRICS
from trainers.reports import pages, wording
from trainers.reports.wording import LEVEL


def summary(result: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The main table's header and rows."""
    metric = result["metric"]
    header = [
        "encoder",
        "trainer",
        METRICS[metric].title,
        "95% interval",
        "p vs best",
        "picked by",
        "texts/s",
        "disk",
    ]
    return header, [_row(row, metric) for row in result["results"]]


def _row(row: Mapping[str, Any], metric: str) -> list[str]:
    speed, bounds, p_value = row["texts_per_second"], row["interval"], row["p_vs_best"]
    return [
        row["model"],
        row["trainer"],
        wording.figure(row[metric]),
        wording.span(bounds),
        "best" if bounds and p_value is None else wording.p_value(p_value),
        wording.figure(row["picked_by"]),
        "not timed" if speed is None else f"{speed:,.0f}",
        f"{row['bytes'] / 1e6:,.1f} MB",
    ]


def method(result: Mapping[str, Any]) -> str:
    """How the scores and their intervals were made."""
    split = "" if result["split_by"] == "given" else f", split by {result['split_by']}"
    bootstrap = "There are too few independent rows for intervals."
    if result["resampled_by"]:
        bootstrap = (
            f"Intervals and p come from {result['resamples']:,} resamples by "
            f"{result['resampled_by']}; above 0.05, these data cannot tell a row from the best."
        )
    if len(result["results"]) > 1:
        bootstrap += ' The order is that of "picked by", a validation score that only chooses.'
    return (
        f"{result['pairs']:,} rows, scored by {result['method']}{split}; "
        f"seeds: {result['seeds']}. {bootstrap}"
    )


def winner(result: Mapping[str, Any]) -> str:
    """The winner, with its score on rows that had no part in choosing it."""
    best, title = result["results"][0], METRICS[result["metric"]].title
    line = f"Validation picks {best['model']} with {best['trainer']}."
    for part in [part for part in ("test", "dev") if part in result][:1]:
        rows = "test rows" if part == "test" else "rows that had no part in that choice"
        line += f" On {rows}, its {title} is {wording.with_interval(result[part])}."
        if result.get("keep_leaks") and (count := result[part].get("seen")):
            line += f" {wording.leaked('It', count)}"
    return line


def _conclusion(result: Mapping[str, Any]) -> list[str]:
    lines, (best, *rest) = [winner(result)], result["results"]
    metric = METRICS[result["metric"]]
    if close := [row for row in rest if (row["p_vs_best"] or 0) >= LEVEL]:
        names = "; ".join(f"{row['model']} with {row['trainer']}" for row in close)
        lines.append(f"These data cannot tell it from {names}.")
    elif (
        rest
        and result["resampled_by"]
        and all(metric.key(best[metric.name]) < metric.key(x[metric.name]) for x in rest)
    ):
        lines.append("It is clearly ahead of every other row.")
    return [*lines, f"It is saved as the run {result['run']}."]


def render(result: Mapping[str, Any]) -> bytes:
    from trainers.reports import plots

    rows, metric = result["results"], result["metric"]
    best_of_each: dict[str, Any] = {}
    for row in rows:
        best_of_each.setdefault(row["model"], row)
    groups = [
        [group, *(wording.figure(row["groups"][group]) for row in rows)]
        for group in rows[0]["groups"]
    ]
    given = [f"{name}: {wording.settings(own)}" for name, own in result["settings"].items() if own]
    prompted = [row for row in best_of_each.values() if row["prompt"]]
    return pages.render(
        "comparison.html",
        title="Encoders compared",
        conclusion=_conclusion(result),
        metric=METRICS[metric].title,
        method=method(result),
        given=given + [f"{row['model']}: the prompt {row['prompt']!r}" for row in prompted],
        scores=summary(result),
        speeds=plots.quality_against_speed([*best_of_each.values()], metric, METRICS[metric].title),
        groups=(["group", *(f"{row['model']}, {row['trainer']}" for row in rows)], groups),
        worst=pages.worst_rows(result["worst"]),
        failed=[[each["model"], each["error"]] for each in result["failed"]],
    )
