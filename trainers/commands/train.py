"""train, train-mlp and tune."""

from __future__ import annotations

import copy
import shlex
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.help import Command, Heading
from embedcache.commands.main import run
from trainers.api.options import Train, Tune
from trainers.commands import flags as own
from trainers.commands import scores
from trainers.models import TRAINERS
from trainers.reports import wording

_SETTING_FLAGS = ("features", "directed", "class_weight", "positive", "threshold", "min_precision")
_ABOUT_TRAINERS = (
    "TRAINER is `linear`, which takes seconds; `auto`, which tries several models and combines "
    f"them; or one of {', '.join(name for name in TRAINERS if name not in ('linear', 'auto'))}."
)
_SHOWN_TRIALS = 25
_OWN = {
    "trainer": click.argument("trainer", type=click.Choice(list(TRAINERS)), metavar="TRAINER"),
    "train": click.option(
        "--train",
        multiple=True,
        metavar="DATA",
        help="The training rows. Repeatable. With --classes, there may be none.",
    ),
    "out": click.option(
        "--out",
        metavar="RUN",
        help="The folder for the trained model.  [default: a new one in runs/]",
    ),
    "flags": shared.encoder(many=True),
    "features": own.features,
    "directed": Heading.TRAINING.option(
        "--directed", is_flag=True, default=None, help="A pair's order matters."
    ),
    "class_weight": Heading.CLASSES.option(
        "--class-weight",
        metavar="W",
        help="Weigh the classes: `balanced`, or such as spam:5,other:0.5.",
    ),
    "positive": own.positive,
    "threshold": own.threshold,
    "min_precision": Heading.CLASSES.option(
        "--min-precision", metavar="P", help="Choose the threshold for this precision."
    ),
}
_FOLDS = click.IntRange(2), "K"


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    for name in _SETTING_FLAGS:
        if (value := given.pop(name)) is not None:
            given["settings"][name] = value
    return {**given.pop("flags"), **given, "command": own.command_line()}


@click.command(
    cls=Command, help=f"Train a classifier or a scorer of texts or pairs.\n\n{_ABOUT_TRAINERS}"
)
@own.flags_of(
    Train,
    **_OWN,
    cv=own.number(Train, "cv", *_FOLDS, "Validate by K-fold cross-validation on all of --train."),
)
def train(as_json: bool, trainer: str = "mlp", **given: Any) -> None:
    if not given["train"] and given["classes"] is None:
        raise click.UsageError("Missing option '--train', or '--classes' to use their names alone.")
    report = trainers.train(trainer, **_keywords(given))
    shared.show(report, as_json, _text(report), given["reader"])


@click.command(cls=Command)
@own.flags_of(
    Tune,
    **_OWN | {"train": own.train},
    search=click.option(
        "--try",
        "search",
        multiple=True,
        metavar="KEY=VALUE",
        callback=own.lists,
        help="Values to try, such as penalty=1,10,100. Repeatable.  [default: the trainer's]",
    ),
    budget=own.number(
        Tune,
        "budget",
        click.FloatRange(0),
        "SECONDS",
        "The time limit; the first setting is always finished.",
        Heading.COMMON,
    ),
    cv=own.number(Tune, "cv", *_FOLDS, "The folds that score each setting."),
)
def tune(as_json: bool, trainer: str, **given: Any) -> None:
    """Search a trainer's settings, and save the best as a run.

    TRAINER is as in `train`. Every combination of the --try values is cross-validated, while the
    budget lasts. --dev and --test are scored once, by the winner.
    """
    report = trainers.tune(trainer, **_keywords(given))
    tuned = report["tuned"]
    lines = [_trials("setting", tuned[:_SHOWN_TRIALS])]
    if len(tuned) > _SHOWN_TRIALS:
        lines.append(f"These are the best {_SHOWN_TRIALS} of {len(tuned):,}; --json lists all.")
    if report["best"]:
        lines.append(
            f"The best is {wording.settings(report['best'])}. Those scores only choose it."
        )
    shared.show(report, as_json, "\n".join([*lines, "", _text(report)]), given["reader"])


def _trials(title: str, trials: list[dict[str, Any]]) -> str:
    from trainers.metrics import METRICS

    columns = [name for name in trials[0] if name not in ("trainer", "set", "seconds")]
    names = (f"{each.get('trainer', '')} {wording.settings(each['set'])}" for each in trials)
    rows = [
        [name.strip() or "as given", *map(each.get, columns)]
        for name, each in zip(names, trials, strict=True)
    ]
    header = [f"selection {name}" if name in METRICS else name for name in columns]
    return shared.table([title, *header], rows)


def _text(report: dict[str, Any]) -> str:
    """The details first, so that the score and the next step are what stays on the screen."""
    parts = {name: part for name, part in report.items() if name in ("dev", "test")}
    choices = []
    if chosen := report.get("chosen"):
        choices.append(f"Cross-validation chose {wording.settings(chosen)}.")
    if threshold := report.get("threshold"):
        own_thresholds = report.get("thresholds", {})
        choices.append(scores.decision(report.get("positive"), threshold, own_thresholds))
    paragraphs = [
        _trials("tried", report["tried"]) if "tried" in report else "",
        scores.tables(parts) if parts else "",
        "\n".join(choices),
        scores.summary(parts) if parts else "",
        next_steps(report["run"]),
    ]
    return "\n\n".join(filter(None, paragraphs))


def next_steps(run: str) -> str:
    return (
        f"Saved the run in {run}. To see its errors, or to use it:\n"
        f"  embedcache report {shlex.quote(run)} --out report.html\n"
        f"  embedcache predict {shlex.quote(run)} NEW.csv --out predictions.csv"
    )


def train_mlp() -> None:
    command = copy.copy(train)
    command.params = train.params[1:]
    command.help = "The same as `embedcache train mlp`."
    run(command, "train-mlp")
