"""How scores and settings are put into words, in the terminal and on a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

LEVEL = 0.05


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


def against_baseline(scores: Mapping[str, Any]) -> str:
    """Such as: better than the cosine at 0.819 (gain +0.015 to +0.031, p = 0.002)."""
    name = scores["baseline_name"]
    baseline = f"the {name} at {figure(scores['baseline'])}"
    if (p := scores["p_vs_baseline"]) is None:
        defined = scores.get(scores["metric"]) is not None
        return f"beside {baseline}" + (
            ", with too few independent rows for a test" if defined else ""
        )
    gain = bounds(scores, "gain") or []
    if p >= LEVEL:
        verdict = "within the noise of"
    else:
        verdict = "better than" if sum(gain) > 0 else "worse than"
    return f"{verdict} {baseline} (gain {span(gain, '+')}, p = {p_value(p)})"


def origin(scores: Mapping[str, Any]) -> str:
    """How a dev score's rows were held out."""
    if (by := scores.get("split_by", "given")) == "given":
        return "as given"
    return f"{scores['folds']} folds, split by {by}" if "folds" in scores else f"split by {by}"
