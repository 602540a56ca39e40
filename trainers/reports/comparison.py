"""A comparison as one self-contained HTML page. Every value is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from trainers.data.classes import names_in
from trainers.reports import plots

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .35rem .7rem .35rem 0;
         border-bottom: 1px solid #dde2e8; overflow-wrap: break-word; }
th { border-bottom-color: #1c2430; }
div { overflow-x: auto; }
svg { max-width: 100%; height: auto; }
p { color: #4a5565; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SHOWN_CHARS = 400
_TITLES = {"spearman": "Spearman", "accuracy": "Accuracy", "micro_f1": "Micro-F1"}


def summary(result: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The main table's header and rows."""
    metric = result["metric"]
    header = ["encoder", "trainer", _TITLES[metric], "95% interval", "p vs best", "texts/s", "disk"]
    return header, [_row(row, metric) for row in result["results"]]


def _row(row: Mapping[str, Any], metric: str) -> list[str]:
    speed, bounds, chance = row["texts_per_second"], row["interval"], row["p_vs_best"]
    return [
        row["model"],
        row["trainer"],
        f"{row[metric]:.3f}",
        "{:.3f} to {:.3f}".format(*bounds) if bounds else "-",
        "best" if bounds and chance is None else _figure(chance),
        "cached" if speed is None else f"{speed:,.0f}",
        f"{row['bytes'] / 1e6:,.1f} MB",
    ]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def method(result: Mapping[str, Any]) -> str:
    """How the scores and their intervals were made."""
    split = "" if result["split_by"] == "given" else f", split by {result['split_by']}"
    bootstrap = "There are too few independent pairs for intervals."
    if result["resampled_by"]:
        bootstrap = (
            f"Intervals and p come from {result['resamples']:,} resamples by "
            f"{result['resampled_by']}; above 0.05, these pairs cannot tell a row from the best."
        )
    return (
        f"{result['pairs']:,} pairs, scored by {result['method']}{split}; "
        f"seeds: {result['seeds']}. {bootstrap}"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<div><table>\n{line('th', header)}{body}</table></div>"


def render(result: Mapping[str, Any]) -> str:
    rows, title = result["results"], _TITLES[result["metric"]]
    parts = [
        "<h1>Encoders compared</h1>",
        f"<p>{escape(method(result))}</p>",
        _table(*summary(result)),
    ]
    best_of_each = {row["model"]: row for row in reversed(rows)}.values()
    if timed := [row for row in best_of_each if row["texts_per_second"]]:
        parts += [
            "<h2>Quality against speed</h2>",
            plots.quality_against_speed(timed, result["metric"], title),
        ]
    if groups := list(rows[0]["groups"]):
        cells = (
            [row["model"], row["trainer"], *(_figure(row["groups"][g]) for g in groups)]
            for row in rows
        )
        parts += [f"<h2>{title} in each group</h2>", _table(["encoder", "trainer", *groups], cells)]
    worst = (
        [
            pair["id"],
            *map(_shortened, pair["texts"]),
            _label(pair["label"]),
            _label(pair["prediction"]),
        ]
        for pair in result["worst"]
    )
    texts = ["first", "second"] if len(result["worst"][0]["texts"]) == 2 else ["text"]
    parts += [
        "<h2>The best row's worst errors</h2>",
        _table(["row", *texts, "label", "prediction"], worst),
    ]
    if result["failed"]:
        failures = ([each["model"], each["error"]] for each in result["failed"])
        parts += ["<h2>Left out</h2>", _table(["encoder", "why"], failures)]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Encoders compared</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def _label(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else ", ".join(names_in(value))


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"
