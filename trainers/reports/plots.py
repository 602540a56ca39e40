"""The pictures of a run and of a comparison, as SVG.

They are drawn by hand because importing matplotlib takes longer than the cheap trainers do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from trainers.data.pairs import Pairs
from trainers.tasks import Task

_MAX_POINTS = 3000
_COLOURS = ("#2563a8", "#d9730d")
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 20, 20, 48


def _ticks(values: Any) -> np.ndarray:
    """Round numbers that enclose the values."""
    low, high = float(np.min(values)), float(np.max(values))
    if math.isclose(low, high, abs_tol=1e-12):
        low, high = low - 1, high + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    return np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step


class _Chart:
    def __init__(self, x_label: str, xs: Any, y_label: str, ys: Any, width: int = 520) -> None:
        self._width, self._height = width, 400
        self._xs, self._ys = _ticks(xs), _ticks(ys)
        self._parts = ['<rect width="100%" height="100%" fill="white"/>']
        for x in self._xs:
            self.line([x, x], self._ys[[0, -1]], "#e3e7ec", 1)
            self.label(x, self._ys[0], f"{x:g}", (0, 18), "middle")
        for y in self._ys:
            self.line(self._xs[[0, -1]], [y, y], "#e3e7ec", 1)
            self.label(self._xs[0], y, f"{y:g}", (-8, 4), "end")
        self.label(self._xs.mean(), self._ys[0], x_label, (0, 38), "middle")
        turned = f'transform="translate(16 {self._height / 2}) rotate(-90)" text-anchor="middle"'
        self._parts.append(f"<text {turned}>{escape(y_label)}</text>")

    def _places(self, xs: Any, ys: Any) -> list[tuple[float, float]]:
        across = np.interp(xs, self._xs[[0, -1]], [_LEFT, self._width - _RIGHT])
        down = np.interp(ys, self._ys[[0, -1]], [self._height - _BOTTOM, _TOP])
        return list(zip(across.round(1).tolist(), down.round(1).tolist(), strict=True))

    def line(self, xs: Any, ys: Any, colour: str, width: int = 2) -> None:
        points = " ".join(f"{x},{y}" for x, y in self._places(xs, ys))
        style = f'fill="none" stroke="{colour}" stroke-width="{width}"'
        self._parts.append(f'<polyline points="{points}" {style}/>')

    def dots(self, xs: Any, ys: Any, colour: str, radius: float, opacity: float = 1) -> None:
        dots = (f'<circle cx="{x}" cy="{y}" r="{radius}"/>' for x, y in self._places(xs, ys))
        self._parts.append(f'<g fill="{colour}" fill-opacity="{opacity:.2f}">{"".join(dots)}</g>')

    def label(
        self,
        x: float,
        y: float,
        text: str,
        shift: tuple[int, int],
        anchor: str,
        colour: str = "#1c2430",
    ) -> None:
        [(across, down)] = self._places([x], [y])
        place = f'x="{across + shift[0]:g}" y="{down + shift[1]:g}" text-anchor="{anchor}"'
        self._parts.append(f'<text {place} fill="{colour}">{escape(text)}</text>')

    def legend(self, row: int, text: str, colour: str) -> None:
        self.label(self._xs[-1], self._ys[-1], text, (-8, 18 + 16 * row), "end", colour)

    def svg(self) -> str:
        size = f'width="{self._width}" height="{self._height}"'
        start = (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="12" '
            f'viewBox="0 0 {self._width} {self._height}" font-family="sans-serif">'
        )
        return "\n".join([start, *self._parts, "</svg>\n"])


def save_plots(
    folder: Path,
    task: Task,
    curves: Mapping[str, Sequence[float]],
    results: Mapping[str, tuple[Pairs, np.ndarray]],
) -> None:
    if curves:
        steps = np.arange(1, len(curves["train"]) + 1)
        chart = _Chart("epoch or tree", steps, "loss", list(curves.values()))
        for row, (name, curve) in enumerate(curves.items()):
            chart.line(steps, curve, _COLOURS[row])
            chart.dots(steps, curve, _COLOURS[row], 3 if len(curve) < 30 else 0)
            chart.legend(row, name, _COLOURS[row])
        (folder / "loss.svg").write_text(chart.svg(), encoding="utf-8")
    if results:
        name, (pairs, values) = list(results.items())[-1]
        chart = (
            _reliability(values, task.truth(pairs), name)
            if task.classes
            else _scatter(values, pairs.labels, name)
        )
        (folder / "predictions.svg").write_text(chart.svg(), encoding="utf-8")


def _scatter(values: np.ndarray, labels: np.ndarray, name: str) -> _Chart:
    chart = _Chart(f"label ({name})", labels, "prediction", values)
    step, few = math.ceil(len(values) / _MAX_POINTS), len(values) < 300
    chart.dots(labels[::step], values[::step], _COLOURS[0], *((4, 0.8) if few else (2, 0.3)))
    return chart


def _reliability(probabilities: np.ndarray, truth: np.ndarray, name: str) -> _Chart:
    """How often a class is right, for each tenth of the probability that it was given."""
    bins = np.unique((10 * probabilities.ravel()).astype(int).clip(max=9), return_inverse=True)[1]
    xs, ys = (
        np.bincount(bins, each.ravel()) / np.bincount(bins) for each in (probabilities, truth)
    )
    chart = _Chart(f"probability ({name})", [0, 1], "share that is right", [0, 1])
    chart.line([0, 1], [0, 1], "#a9c1de")
    chart.line(xs, ys, _COLOURS[0])
    chart.dots(xs, ys, _COLOURS[0], 4)
    return chart


def quality_against_speed(rows: Sequence[Mapping[str, Any]], metric: str, title: str) -> str:
    """Each encoder's best score, with its interval."""
    speeds = [0, 1.3 * max(row["texts_per_second"] for row in rows)]
    bounds = [value for row in rows for value in (*(row["interval"] or ()), row[metric])]
    chart = _Chart("texts encoded a second", speeds, title, bounds, width=860)
    for row in rows:
        speed, value = row["texts_per_second"], row[metric]
        chart.line([speed, speed], row["interval"] or [value, value], "#a9c1de")
        chart.dots([speed], [value], _COLOURS[0], 5)
        chart.label(speed, value, row["model"].rsplit("/", 1)[-1], (9, 4), "start")
    return chart.svg()
