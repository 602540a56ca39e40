"""The flags that the trainers' commands share, and how scores are printed."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

import click

from embedcache.commands import flags as shared
from trainers.api.options import defaults_of
from trainers.reports import wording

_MAX_GROUPS = 30
_MAX_CLASSES = 30


class _Metrics(click.Choice):
    """They are looked up only when needed, since importing them takes a while."""

    case_sensitive = True

    def __init__(self) -> None:
        pass

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from trainers.metrics import METRICS

        return tuple(name for name, metric in METRICS.items() if metric.ranks)


target = click.option(
    "--target",
    type=click.Choice(["mean", "median", "disagreement", "weighted"]),
    help="Make the labels from the raters' votes; `weighted` goes by their reliability.",
)
task = click.option(
    "--task",
    type=click.Choice(["score", "class", "multilabel"]),
    help="[default: words and two whole numbers are classes, lists are multi-label, and other "
    "numbers are scores]",
)
threshold = click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The probability from which the positive class, or any label, is predicted.",
)
positive = click.option(
    "--positive", metavar="CLASS", help="Of two classes.  [default: the later by name]"
)
train = click.option("--train", required=True, multiple=True, metavar="DATA", help="Repeats.")
metric = click.option(
    "--metric",
    type=_Metrics(),
    help="What ranks models, and gets the interval.  [default: spearman, accuracy or micro_f1]",
)
features = click.option("--features", metavar="LIST", help="Such as cosine,diff,product,overlap.")

# The flag for each of the verbs' options. Those that only Python has are None.
_FLAGS = {
    "train": train,
    "dev": click.option("--dev", metavar="DATA", help="Validation rows.  [default: of --train]"),
    "test": click.option("--test", metavar="DATA", help="Scored once, at the end."),
    "metric": metric,
    "settings": click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=shared.assignments,
        help="Repeats.",
    ),
    "preset": click.option(
        "--preset", metavar="NAME", help="A paper's recipe, such as comedi-paper."
    ),
    "task": task,
    "target": target,
    "threshold": threshold,
    "positive": positive,
    "drop_leaks": click.option(
        "--drop-leaks/--keep-leaks",
        default=True,
        help="Whether rows that are both trained on and scored are left out of one side.  "
        "[default: drop]",
    ),
    "shards": shared.shards,
    "space": shared.spaces,
    "model": shared.model,
    "encode_missing": click.option(
        "--encode-missing", is_flag=True, help="Encode the texts that are not cached."
    ),
    "seed": shared.seed,
    "device": shared.device,
    "overwrite": shared.overwrite,
    "reader": shared.reading(labels=True),
    "progress": None,
    "command": None,
}


def flags_of(kind: Any, **own: Any) -> shared.Decorator:
    """A flag for each of a verb's options: the command's `own`, and then the usual ones."""
    options = defaults_of(kind)
    flags = [
        *own.values(),
        *(x for name, x in _FLAGS.items() if name in options and name not in own),
    ]
    assert options.keys() <= {*own, *_FLAGS}, "each option needs a flag"

    def decorate(command: Any) -> Any:
        for flag in filter(None, reversed([*flags, shared.as_json])):
            command = flag(command)
        return command

    return decorate


def number(kind: Any, name: str, type: Any, metavar: str, help: str = "") -> Any:
    """The flag for a verb's option, with that option's default."""
    default, flag = defaults_of(kind)[name], f"-{name}" if len(name) == 1 else f"--{name}"
    return click.option(
        flag, type=type, default=default, show_default=True, metavar=metavar, help=help
    )


def lists(context: click.Context, option: Any, values: tuple[str, ...]) -> dict[str, list[str]]:
    """As `assignments`, where a key may come several times."""
    found: dict[str, list[str]] = {}
    for each in values:
        [(key, value)] = shared.assignments(context, option, (each,)).items()
        found.setdefault(key, []).append(value)
    return found


def command_line() -> str:
    context = click.get_current_context().find_root()
    return shlex.join([str(context.info_name), *(context.obj or ())])


def scores(parts: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of named scores, each followed by its groups; then the last one's classes."""
    from trainers.metrics import METRICS

    rows, notes = {}, []
    for name, part in parts.items():
        rows[name], groups = part, part.get("groups", {})
        if len(groups) > _MAX_GROUPS:
            notes.append(f"{name}: the mean of {len(groups):,} groups, which --json lists.")
        else:
            rows |= {f"  {group} ({name})": each for group, each in groups.items()}
        verdict = f"{wording.with_interval(part)}, {wording.against_baseline(part)}"
        notes.append(f"{name}: {part['metric']} {verdict}.")
        if "split_by" in part:
            notes.append(f"{name}: {wording.origin(part)}.")
        if "queries" in part:
            count, more = part["queries"], part["queries_left_out"]
            notes.append(
                f"{name}: {count:,} queries; {more:,} more have no relevant row, and are left out."
            )
        if "reason" in part:
            notes.append(f"{name}: {part['reason']}.")
    columns = [
        metric for metric in ("n", *METRICS) if any(metric in part for part in parts.values())
    ]
    body = shared.table(
        ["", *columns], [[name, *map(row.get, columns)] for name, row in rows.items()]
    )
    if "advice" in part:
        notes.append(f"The baseline does better. {part['advice']}.")
    if "positive" in part:
        notes.append(f"f1 and auc are those of {part['positive']!r}.")
    if "classes" in part:
        notes += ["", _classes(name, part["classes"])]
    return "\n".join([body, *notes])


def _classes(name: str, classes: Mapping[str, Mapping[str, Any]]) -> str:
    columns, names, note = ["n", "precision", "recall", "f1"], list(classes), ""
    if len(names) > _MAX_CLASSES:
        names = sorted(names, key=lambda each: classes[each]["f1"])[: _MAX_CLASSES // 3]
        note = f"\nThese are the worst {len(names)} of {len(classes):,} classes; --json lists all."
    rows = [[each, *map(classes[each].get, columns)] for each in names]
    return shared.table([f"class ({name})", *columns], rows) + note


def decision(positive: str | None, threshold: float, own: Mapping[str, float]) -> str:
    if len({*own.values()}) > 1:
        low, high = min(own.values()), max(own.values())
        return f"Each class has its own threshold, from {low:.2g} to {high:.2g}; --json lists them."
    which = f"{positive!r} is" if positive else "A class is"
    return f"{which} predicted from a probability of {threshold:.4g} up."
