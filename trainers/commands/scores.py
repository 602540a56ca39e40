"""How scores are printed: the tables first, and last what a person needs to know."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from embedcache.commands import flags as shared
from trainers.reports import wording

_MAX_GROUPS = 30
_MAX_CLASSES = 30

Parts = Mapping[str, Mapping[str, Any]]


def tables(parts: Parts) -> str:
    """Every metric of each part and of its groups; then the last part's classes."""
    from trainers.metrics import METRICS

    rows, notes = {}, []
    for key, part in parts.items():
        name, groups = wording.part_name(key), part.get("groups", {})
        rows[name] = part
        if len(groups) > _MAX_GROUPS:
            notes.append(f"{name}: the mean of {len(groups):,} groups, which --json lists.")
        else:
            rows |= {f"  {group} ({name})": each for group, each in groups.items()}
    if "positive" in part:
        notes.append(f"f1 and auc are those of {part['positive']!r}.")
    metrics = [metric for metric in METRICS if any(metric in each for each in parts.values())]
    cells = [[title, *map(row.get, ("n", *metrics))] for title, row in rows.items()]
    overall = "\n".join([shared.table(["", "rows", *metrics], cells), *notes])
    return f"{overall}\n\n{_classes(name, part['classes'])}" if "classes" in part else overall


def _classes(name: str, classes: Parts) -> str:
    metrics, names, note = ["precision", "recall", "f1"], list(classes), ""
    if len(names) > _MAX_CLASSES:
        names = sorted(names, key=lambda each: classes[each]["f1"])[: _MAX_CLASSES // 3]
        note = f"\nThese are the worst {len(names)} of {len(classes):,} classes; --json lists all."
    rows = [[each, *map(classes[each].get, ("n", *metrics))] for each in names]
    return shared.table([f"class ({name})", "rows", *metrics], rows) + note


def summary(parts: Parts) -> str:
    """Each part's score with its interval, its rows, and how it stands against the baseline."""
    from trainers.metrics import METRICS

    lines = []
    for key, part in parts.items():
        title = METRICS[part["metric"]].title
        lead = title if key == "all" else f"{wording.part_name(key).capitalize()}: {title}"
        lines.append(f"{lead} {wording.with_interval(part)}")
        lines += [f"  {each}." for each in _remarks(part)]
    if "advice" in part:
        lines.append(f"  {part['advice']}.")
    return "\n".join(lines)


def _remarks(part: Mapping[str, Any]) -> Iterator[str]:
    yield f"On {wording.scored_rows(part)}"
    if "queries" in part:
        count, more = part["queries"], part["queries_left_out"]
        yield f"{count:,} queries; {more:,} more have no relevant row, and are left out"
    if other := part.get("other"):
        shown = {key: wording.figure(x) for key, x in other.items() if key not in ("name", "n")}
        yield "In-scope rows: accuracy {in_scope_accuracy}, coverage {coverage}".format(**shown)
        rest = "precision {precision}, recall {recall}, F1 {f1}, AUC {auc}".format(**shown)
        name = other["name"]
        yield f"{name!r} ({other['n']:,} rows): {rest}" if other["n"] else f"No row is {name!r}"
    yield f"The baseline, {wording.baseline(part)}, gets {wording.figure(part['baseline'])}"
    if verdict := wording.verdict(part):
        yield verdict
    if "reason" in part:
        yield f"Note that {part['reason']}"


def decision(positive: str | None, threshold: float, own: Mapping[str, float]) -> str:
    if len({*own.values()}) > 1:
        low, high = min(own.values()), max(own.values())
        return f"Each class has its own threshold, from {low:.2g} to {high:.2g}; --json lists them."
    which = f"{positive!r} is" if positive else "A class is"
    return f"{which} predicted from a probability of {threshold:.4g} up."
