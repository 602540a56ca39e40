"""How scores and settings are put into words, in the terminal and on a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

LEVEL = 0.05
_BASELINES = {
    "TF-IDF model": "a linear model of word counts (TF-IDF)",
    "cosine": "the cosine of the two vectors",
    "word overlap": "the share of words in common",
    "commonest class": "always answering the commonest class",
    "mean label": "always answering the mean label",
}


def figure(value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    tiny = not sign and 0 < abs(value) < 1e-3  # As the MSE of small labels is.
    return f"{value:.1e}" if tiny else f"{value:{sign}z.3f}"


def span(ends: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(figure(bound, sign) for bound in ends) if ends else "-"


def bounds(scores: Mapping[str, Any], name: str = "interval") -> list[float] | None:
    """A score's `interval`, or its `gain`, where it has one."""
    low, high = scores.get(f"{name}_low"), scores.get(f"{name}_high")
    return None if low is None or high is None else [low, high]


def p_value(p: float | None) -> str:
    return "-" if p is None else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def settings(values: Mapping[str, Any]) -> str:
    """As `--set` takes them."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(text, value))
        if isinstance(value, float):
            return f"{value:.12g}"
        return str(value).lower() if isinstance(value, bool | None) else str(value)

    return " ".join(f"{name}={text(value)}" for name, value in values.items())


def with_interval(scores: Mapping[str, Any]) -> str:
    interval = f"95% interval {span(ends)}" if (ends := bounds(scores)) else "no interval"
    return f"{figure(scores.get(scores['metric']))} ({interval})"


def part_name(part: str) -> str:
    return "validation" if part == "dev" else part


def baseline(scores: Mapping[str, Any]) -> str:
    """What the baseline is, for someone who has not read the manual."""
    name = scores["baseline_name"]
    return _BASELINES.get(name, f"the {name}")


def _paired_test(scores: Mapping[str, Any]) -> tuple[int, str]:
    """Whether the model is better (1), worse (-1) or within the noise (0); and the evidence."""
    p, gain = scores["p_vs_baseline"], bounds(scores, "gain") or []
    side = 0 if p >= LEVEL else 1 if sum(gain) > 0 else -1
    return side, f"(gain {span(gain, '+')}, p = {p_value(p)})"


def verdict(scores: Mapping[str, Any]) -> str | None:
    """A sentence on how the model stands against a baseline that has just been named."""
    if scores["p_vs_baseline"] is None:
        defined = scores.get(scores["metric"]) is not None
        return "There are too few independent rows to test the difference" if defined else None
    side, evidence = _paired_test(scores)
    words = {1: "The model is clearly better", -1: "The model is clearly worse"}
    return f"{words.get(side, 'The difference may be chance')} {evidence}"


def against_baseline(scores: Mapping[str, Any]) -> str:
    """Such as: better than the cosine at 0.819 (gain +0.015 to +0.031, p = 0.002)."""
    other = f"the {scores['baseline_name']} at {figure(scores['baseline'])}"
    if scores["p_vs_baseline"] is None:
        defined = scores.get(scores["metric"]) is not None
        return f"beside {other}" + (", with too few independent rows for a test" if defined else "")
    side, evidence = _paired_test(scores)
    words = {1: "better than", -1: "worse than", 0: "within the noise of"}
    return f"{words[side]} {other} {evidence}"


def scored_rows(scores: Mapping[str, Any]) -> str:
    """Such as: 120 held-out rows that share no text with training."""
    count = f"{scores['n']:,}"
    if (by := scores.get("split_by", "given")) == "given":
        return f"{count} rows"
    shared = by.replace(" and ", " or ").replace("pair", "duplicate row")
    shared = shared.replace("group", "small group")
    apart = "drawn at random" if by == "row" else f"that share no {shared} with training"
    folds = f" ({scores['folds']}-fold cross-validation)" if "folds" in scores else ""
    return f"{count} held-out rows {apart}{folds}"


def leaked(name: str, count: int) -> str:
    return f"{name} was trained on {count:,} of these rows, which inflates its score."
