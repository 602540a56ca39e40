"""The flags that the trainers' commands share."""

from __future__ import annotations

import shlex
from typing import Any

import click

from embedcache.commands import flags as shared
from embedcache.commands.help import Heading
from trainers.api.options import defaults_of


class _Metrics(click.Choice):
    """They are looked up only when needed, since importing them takes a while."""

    case_sensitive = True

    def __init__(self) -> None:
        pass

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from trainers.metrics import METRICS

        return tuple(name for name, metric in METRICS.items() if metric.ranks)


target = Heading.VOTES.option(
    "--target",
    type=click.Choice(["mean", "median", "disagreement", "weighted"]),
    help="How votes become a label; `weighted` goes by each rater's reliability.",
)
task = click.option(
    "--task",
    type=click.Choice(["score", "class", "multilabel"]),
    help="What a label is.  [default: words and two whole numbers are classes, lists are "
    "multi-label, and other numbers are scores]",
)
threshold = Heading.CLASSES.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The probability from which the positive class, or any label, is predicted.",
)
positive = Heading.CLASSES.option(
    "--positive",
    metavar="CLASS",
    help="Which of two classes to find.  [default: the later by name]",
)
train = click.option(
    "--train", required=True, multiple=True, metavar="DATA", help="The training rows. Repeatable."
)
metric = click.option(
    "--metric",
    type=_Metrics(),
    help="The metric to report and to choose by.  [default: spearman, accuracy or micro_f1]",
)
features = Heading.TRAINING.option(
    "--features", metavar="LIST", help="The model's inputs, such as cosine,diff,product,overlap."
)

# The flag for each of the verbs' options, in the order of the help. Python's own are None.
_FLAGS = {
    "train": train,
    "dev": click.option(
        "--dev", metavar="DATA", help="Validation rows.  [default: held out of --train]"
    ),
    "test": click.option("--test", metavar="DATA", help="Test rows, scored once at the end."),
    "model": shared.model,
    "encode_missing": click.option(
        "--encode-missing", is_flag=True, help="Encode the texts that are not cached yet."
    ),
    "shards": shared.shards,
    "task": task,
    "metric": metric,
    "overwrite": shared.overwrite,
    "reader": shared.reading(labels=True),
    "target": target,
    "classes": Heading.CLASSES.option(
        "--classes",
        metavar="A,B,C|FILE",
        help="The classes' names, or a table of `name` and `description`.",
    ),
    "other": Heading.CLASSES.option(
        "--other", metavar="NAME", help="The answer for a row that fits no class."
    ),
    "coverage": Heading.CLASSES.option(
        "--coverage",
        type=float,
        metavar="P",
        help="With --other, the share of in-scope rows that get a class. Lower it to catch more "
        "rows that fit none.  [default: 0.95]",
    ),
    "positive": positive,
    "threshold": threshold,
    "settings": Heading.TRAINING.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=shared.assignments,
        help="Change one of the trainer's settings, such as penalty=10. Repeatable.",
    ),
    "preset": Heading.TRAINING.option(
        "--preset", metavar="NAME", help="A paper's recipe, such as comedi-paper."
    ),
    "drop_leaks": Heading.TRAINING.option(
        "--drop-leaks/--keep-leaks",
        default=True,
        help="Whether a row that is both trained on and scored is left out of one side.  "
        "[default: drop]",
    ),
    "seed": shared.seed,
    "space": shared.spaces,
    "device": shared.device,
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


def number(
    kind: Any, name: str, type: Any, metavar: str, help: str, heading: Heading = Heading.TRAINING
) -> Any:
    """The flag for a verb's option, with that option's default."""
    default, flag = defaults_of(kind)[name], f"-{name}" if len(name) == 1 else f"--{name}"
    return heading.option(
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
