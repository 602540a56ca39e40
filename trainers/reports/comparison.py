"""A comparison of encoders, as a table and as a page."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trainers.reports import pages, wording
from trainers.reports.wording import LEVEL, TITLES


def summary(result: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The main table's header and rows."""
    metric = result["metric"]
    header = ["encoder", "trainer", TITLES[metric], "95% interval", "p vs best", "texts/s", "disk"]
    return header, [_row(row, metric) for row in result["results"]]


def _row(row: Mapping[str, Any], metric: str) -> list[str]:
    speed, bounds, chance = row["texts_per_second"], row["interval"], row["p_vs_best"]
    return [
        row["model"],
        row["trainer"],
        wording.figure(row[metric]),
        wording.span(bounds),
        "best" if bounds and chance is None else wording.chance(chance),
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
    if result["split_by"] == "given" and len(result["results"]) > 1:
        bootstrap += " The test set chose the best, which flatters its score a little."
    return (
        f"{result['pairs']:,} rows, scored by {result['method']}{split}; "
        f"seeds: {result['seeds']}. {bootstrap}"
    )


def _conclusion(result: Mapping[str, Any]) -> list[str]:
    (best, *rest), metric = result["results"], result["metric"]
    bounds = f" (95% interval {wording.span(best['interval'])})" if best["interval"] else ""
    lines = [
        f"{best['model']} with {best['trainer']} has the best {TITLES[metric]}: "
        f"{wording.figure(best[metric])}{bounds}."
    ]
    if close := [row for row in rest if (row["p_vs_best"] or 0) >= LEVEL]:
        names = "; ".join(f"{row['model']} with {row['trainer']}" for row in close)
        lines.append(f"These data cannot tell it from {names}.")
    elif rest and result["resampled_by"]:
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
        metric=TITLES[metric],
        method=method(result),
        given=given + [f"{row['model']}: the prompt {row['prompt']!r}" for row in prompted],
        scores=summary(result),
        speeds=plots.quality_against_speed([*best_of_each.values()], metric, TITLES[metric]),
        groups=(["group", *(f"{row['model']}, {row['trainer']}" for row in rows)], groups),
        worst=pages.worst_rows(result["worst"]),
        failed=[[each["model"], each["error"]] for each in result["failed"]],
    )
