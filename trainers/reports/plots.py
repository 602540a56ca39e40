"""Charts, as SVG. Importing matplotlib takes half a second, so only what draws imports this."""

from __future__ import annotations

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from trainers.predictions import Predictions
from trainers.runs.held_out import HeldOut
from trainers.runs.record import PLOTS, Run

P = ParamSpec("P")

_MAX_POINTS = 1500
_LABEL_CHARS = 44
_BLUE, _ORANGE, _GREY, _INK = "#2563a8", "#d9730d", "#7a8594", "#1c2430"
_COLOURS = (_BLUE, _ORANGE, "#2f8f5b", "#a23b72", "#6b5bb5", "#8a6d3b")
MAX_LINES = len(_COLOURS)
_STYLE: Any = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "figure.figsize": (4.6, 3.5),
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "embedcache",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "grid.color": "#e3e7ec",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
_DRAWING = threading.Lock()  # matplotlib's settings are global.


def _chart(draw: Callable[Concatenate[Any, P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns the SVG."""

    @wraps(draw)
    def svg(*arguments: P.args, **keywords: P.kwargs) -> str:
        with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure, text = Figure(layout="constrained"), io.StringIO()
            draw(figure.subplots(), *arguments, **keywords)
            blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=blank)
        return "<svg" + text.getvalue().partition("<svg")[2]

    return svg


def _label(text: str, most: int = _LABEL_CHARS) -> str:
    """One line, without its middle if it is long."""
    text = re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def save_plots(folder: Path, run: Run, held: Mapping[str, HeldOut]) -> None:
    if run.curves:
        (folder / PLOTS[0]).write_text(losses(run), encoding="utf-8")
    if held:
        part, last = list(held.items())[-1]
        chart = (calibration if run.classes else predictions)(last.predictions, part)
        (folder / PLOTS[1]).write_text(chart, encoding="utf-8")


@_chart
def losses(axes: Any, run: Run) -> None:
    for name, curve in run.curves.items():
        axes.plot(range(1, len(curve) + 1), curve, "o-" if len(curve) < 30 else "-", label=name)
    if kept := run.kept_epoch:
        axes.axvline(kept, color=_GREY, linestyle="--", label=f"kept: epoch {kept}", zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch" if kept else "tree", ylabel="loss")
    axes.legend()


@_chart
def predictions(axes: Any, held: Predictions, part: str) -> None:
    step, few = math.ceil(len(held.pairs) / _MAX_POINTS), len(held.pairs) < 300
    labels, values = held.pairs.labels[::step], held.outputs[::step]
    axes.plot(*[[labels.min(), labels.max()]] * 2, color=_GREY, linewidth=1)
    name, levels = f"label ({part})", np.unique(labels)
    if not few and 1 < len(levels) <= 11:  # Or the dots would hide each other.
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, (2, len(labels)))
        labels, name = labels + np.diff(levels).min() * jitter[0], f"label ({part}, jittered)"
        if np.isin(values, levels).all():
            values = values + np.diff(levels).min() * jitter[1]
    size, alpha = (6, 0.8) if few else (3.5, 0.35)
    axes.plot(labels, values, "o", color=_BLUE, markersize=size, alpha=alpha, markeredgewidth=0)
    axes.set(xlabel=name, ylabel="prediction")


@_chart
def calibration(axes: Any, held: Predictions, part: str) -> None:
    """How often a class is right, for each tenth of the probability that it was given."""
    shares, truth = held.outputs.ravel(), held.task.truth(held.pairs).ravel()
    bins = (10 * shares).astype(int).clip(max=9)
    counts = np.bincount(bins)
    xs, ys = (np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (shares, truth))
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=1)
    axes.plot(xs, ys, "o-", color=_BLUE)
    axes.set(xlabel=f"probability ({part})", ylabel="share that is right")


@_chart
def precision_recall(
    axes: Any, recall: np.ndarray, precision: np.ndarray, point: tuple[float, float] | None
) -> None:
    step = math.ceil(len(recall) / _MAX_POINTS)
    kept = np.unique(np.r_[0 : len(recall) : step, len(recall) - 1])
    axes.step(np.r_[0, recall[kept]], np.r_[precision[0], precision[kept]], where="pre")
    if point:
        axes.plot(*point, "o", color=_ORANGE, label="as predicted")
        axes.legend(loc="lower left", frameon=True)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.03), ylim=(0, 1.03))


@_chart
def rejection(axes: Any, recall: np.ndarray, accuracy: np.ndarray, point: Sequence[float]) -> None:
    step = math.ceil(len(recall) / _MAX_POINTS)
    axes.plot(recall[::step], accuracy[::step], color=_BLUE)
    axes.plot(*point, "o", color=_ORANGE, label="as predicted")
    axes.legend(loc="lower left", frameon=True)
    axes.set(xlabel="recall of none of these", ylabel="in-scope accuracy")
    axes.set(xlim=(0, 1.03), ylim=(0, 1.03))


@_chart
def confusion(
    axes: Any, counts: np.ndarray, rows: Sequence[str], columns: Sequence[str], names: Sequence[str]
) -> None:
    """Each cell is shaded by its share of its row. `names` are those of the two axes."""
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.figure.set_size_inches(4.6, max(3.5, 1.9 + 0.27 * len(rows)))
    axes.grid(False)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=1)
    size = 10 if max(counts.shape) < 7 else 8
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else _INK if count else "#b8c0ca"
        place = {"ha": "center", "va": "center", "size": size}
        axes.text(column + 0.5, row + 0.5, str(count), color=colour, **place)
    across, down = ([_label(name, 20) for name in each] for each in (columns, rows))
    slanted = len(across) * max(map(len, across)) > 34
    turn = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(np.arange(len(across)) + 0.5, across, size=size, **turn)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, size=size)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set(xlabel=names[0], ylabel=names[1], ylim=(len(rows), 0))


@_chart
def scores(
    axes: Any, rows: Sequence[Mapping[str, Any]], title: str, baseline: tuple[str, float] | None
) -> None:
    """A dot and an interval for each `name`, `value` and `interval`. Names stand above them."""
    axes.figure.set_size_inches(4.6, 1.1 + 0.42 * len(rows))
    for number, row in enumerate(rows):
        colour = _GREY if number else _BLUE
        axes.axhline(number, color="#e3e7ec", linewidth=1, zorder=0)
        if row["interval"]:
            axes.plot(row["interval"], [number] * 2, color=colour, linewidth=2)
        axes.plot([row["value"]], [number], "o", color=colour)
        place = {"transform": axes.get_yaxis_transform(), "size": 9}
        axes.text(0.01, number - 0.17, _label(row["name"]), **place)
    if baseline:
        axes.axvline(baseline[1], color=_ORANGE, linestyle="--", label=baseline[0], zorder=1)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.spines["left"].set_visible(False)
    axes.set(xlabel=title, yticks=[], ylim=(len(rows) - 0.5, -0.75))


@_chart
def by_length(
    axes: Any, bands: Sequence[str], lines: Mapping[str, Sequence[float | None]], title: str
) -> None:
    drawn = [axes.plot(np.array(values, float), "o-")[0] for values in lines.values()]
    axes.set_xticks(range(len(bands)), bands, size=9)
    axes.set(xlabel="characters", ylabel=title)
    if len(lines) > 1:
        axes.figure.set_figheight(3.2 + 0.22 * len(lines))
        axes.figure.legend(drawn, map(_label, lines), loc="outside lower left", fontsize=9)


@_chart
def quality_against_speed(
    axes: Any, rows: Sequence[Mapping[str, Any]], metric: str, title: str
) -> None:
    """Each encoder's score and interval. One that could not be timed is a dashed line."""
    axes.figure.set_figheight(3.2 + 0.22 * len(rows))
    drawn, names = [], []
    for number, row in enumerate(rows):
        speed, value, colour = row["texts_per_second"], row[metric], _COLOURS[number % MAX_LINES]
        names.append(_label(row["model"]) + ("" if speed else " (not timed)"))
        if not speed:
            drawn.append(axes.axhline(value, color=colour, linestyle="--"))
            continue
        axes.plot([speed] * 2, row["interval"] or [value] * 2, color=colour, alpha=0.5)
        drawn += axes.plot([speed], [value], "osD^v"[number % 5], color=colour)
    if speeds := [row["texts_per_second"] for row in rows if row["texts_per_second"]]:
        axes.set(xscale="log", xlim=(min(speeds) / 2, max(speeds) * 2))
        wide = max(speeds) / min(speeds) > 20
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xticks([])
    axes.set(xlabel="texts encoded a second", ylabel=title)
    axes.figure.legend(drawn, names, loc="outside lower left", fontsize=9)
