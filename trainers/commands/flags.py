"""The flags that the trainers' commands share, and how scores are printed."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import click

from embedcache.commands.flags import assignments, table
from trainers.reports import wording

_MAX_GROUPS = 30
_MAX_CLASSES = 30
_METRICS = (
    *("n", "spearman", "pearson", "mse", "alpha"),
    *("micro_f1", "accuracy", "macro_f1", "f1", "auc", "log_loss", "vote_log_loss"),
)

target = click.option(
    "--target",
    type=click.Choice(["mean", "median", "disagreement", "weighted"]),
    help="Make the labels from the raters' votes; `weighted` goes by their reliability.",
)
task = click.option(
    "--task",
    type=click.Choice(["score", "class", "multilabel"]),
    help="[default: numbers are scores, words are classes, and lists are multi-label]",
)
threshold = click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The probability from which the positive class, or any label, is predicted.",
)
train = click.option("--train", required=True, multiple=True, metavar="DATA", help="Repeats.")
test = click.option("--test", metavar="DATA", help="Scored once, at the end.")
drop_leaks = click.option(
    "--drop-leaks", is_flag=True, help="Do not train on duplicates of held-out pairs."
)
metric = click.option(
    "--metric",
    type=click.Choice(list(wording.TITLES)),
    metavar="NAME",
    help=f"What ranks, and gets the interval: {', '.join(wording.TITLES)}.  "
    "[default: spearman, accuracy or micro_f1, by the task]",
)
features = click.option("--features", metavar="LIST", help="Such as cosine,diff,product,overlap.")
settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=assignments, help="Repeats."
)


def cv(help: str, **more: Any) -> Any:
    return click.option("--cv", type=click.IntRange(2), metavar="K", help=help, **more)


def lists(context: click.Context, option: Any, values: tuple[str, ...]) -> dict[str, list[str]]:
    """As `assignments`, where a key may come several times."""
    found: dict[str, list[str]] = {}
    for each in values:
        [(key, value)] = assignments(context, option, (each,)).items()
        found.setdefault(key, []).append(value)
    return found


def command_line() -> str:
    context = click.get_current_context().find_root()
    return shlex.join([str(context.info_name), *(context.obj or ())])


def scores(parts: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of named scores, each followed by its groups; then the last one's classes."""
    rows, notes = {}, []
    for name, part in parts.items():
        rows[name], groups = part, part.get("groups", {})
        if len(groups) > _MAX_GROUPS:
            notes.append(f"{name}: the mean of {len(groups):,} groups, which --json lists.")
        else:
            rows |= {f"  {group} ({name})": each for group, each in groups.items()}
        notes.append(f"{name}: {_verdict(part)}.")
        if "split_by" in part:
            notes.append(f"{name}: {wording.origin(part)}.")
        if "reason" in part:
            notes.append(f"{name}: {part['reason']}.")
    columns = [metric for metric in _METRICS if any(metric in part for part in parts.values())]
    body = table(["", *columns], [[name, *map(row.get, columns)] for name, row in rows.items()])
    if "positive" in part:
        notes.append(f"f1 and auc are those of {part['positive']!r}.")
    if "classes" in part:
        notes += ["", _classes(name, part["classes"])]
    return "\n".join([body, *notes])


def _verdict(scores: Mapping[str, Any]) -> str:
    metric, bounds = scores["metric"], wording.bounds(scores)
    interval = f"95% interval {wording.span(bounds)}" if bounds else "no interval"
    value = wording.figure(scores.get(metric))
    return f"{metric} {value} ({interval}), {wording.against_baseline(scores)}"


def _classes(name: str, classes: Mapping[str, Mapping[str, Any]]) -> str:
    columns, names, note = ["n", "precision", "recall", "f1"], list(classes), ""
    if len(names) > _MAX_CLASSES:
        names = sorted(names, key=lambda each: classes[each]["f1"])[: _MAX_CLASSES // 3]
        note = f"\nThese are the worst {len(names)} of {len(classes):,} classes; --json lists all."
    rows = [[each, *map(classes[each].get, columns)] for each in names]
    return table([f"class ({name})", *columns], rows) + note


def decision(classes: Sequence[str], task: str, threshold: float) -> str:
    which = f"{classes[1]!r} is" if task == "class" else "A class is"
    return f"{which} predicted from a probability of {threshold:.4g} up."
