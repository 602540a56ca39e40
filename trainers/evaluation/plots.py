"""The pictures of a run and of a comparison."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs

_MAX_POINTS = 3000
_BLUE = "#2563a8"


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (5.0, 4.0)) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(size)
    axes = figure.add_axes((0.75 / size[0], 0.55 / size[1], 1 - 0.95 / size[0], 1 - 0.9 / size[1]))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save_plots(
    folder: Path,
    curves: Mapping[str, Sequence[float]],
    results: Mapping[str, tuple[Pairs, np.ndarray]],
) -> None:
    if curves:
        axes = _axes("epoch or tree", "loss")
        for name, curve in curves.items():
            axes.plot(range(1, len(curve) + 1), curve, label=name, marker="o" * (len(curve) < 30))
        axes.legend(frameon=False)
        axes.figure.savefig(folder / "loss.png")
    if results:
        name, (pairs, values) = list(results.items())[-1]
        step = -(-len(values) // _MAX_POINTS)
        axes = _axes(f"label ({name})", "prediction")
        alpha = float(np.clip(200 / len(values), 0.2, 0.8))
        axes.plot(
            pairs.labels[::step], values[::step], ".", color=_BLUE, alpha=alpha, markeredgewidth=0
        )
        axes.figure.savefig(folder / "predictions.png")


def quality_against_speed(rows: Sequence[Mapping[str, Any]]) -> str:
    """An SVG of each encoder's best score, with its interval. Names are drawn as outlines."""
    axes = _axes("texts encoded a second", "Spearman", (8.0, 4.2))
    for row in rows:
        speed, value, (low, high) = row["texts_per_second"], row["spearman"], row["interval"]
        axes.plot([speed, speed], [low, high], color=_BLUE, alpha=0.4)
        axes.plot(speed, value, "o", color=_BLUE)
        name = row["model"].rsplit("/", 1)[-1]
        axes.annotate(
            name, (speed, value), (6, 4), textcoords="offset points", size=8, parse_math=False
        )
    speeds = [row["texts_per_second"] for row in rows]
    axes.set_xlim(0, 1.45 * max(speeds))
    text = io.StringIO()
    axes.figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
