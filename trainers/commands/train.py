"""train, train-mlp and tune."""

from __future__ import annotations

import copy
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.main import run
from trainers.commands import flags as own
from trainers.models import TRAINERS
from trainers.reports import wording

_SETTING_FLAGS = ("features", "directed", "class_weight", "positive", "threshold", "min_precision")
_EPILOG = f"TRAINER is one of: {', '.join(TRAINERS)}."
_SHOWN_TRIALS = 25
_OPTIONS = (
    own.train,
    click.option("--dev", metavar="DATA", help="Validation rows.  [default: held out of --train]"),
    own.test,
    own.metric,
    click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one in runs/]"),
    shared.shards,
    shared.spaces,
    shared.model,
    shared.encoder(many=True),
    own.features,
    click.option("--preset", metavar="NAME", help="A paper's recipe, such as comedi-paper."),
    own.settings,
    shared.seed,
    own.task,
    own.target,
    click.option("--directed", is_flag=True, default=None, help="A pair's order matters."),
    click.option("--class-weight", metavar="W", help="`balanced`, or such as spam:5,other:0.5."),
    click.option(
        "--positive", metavar="CLASS", help="Of two classes.  [default: the later by name]"
    ),
    own.threshold,
    click.option("--min-precision", metavar="P", help="Choose the threshold for this precision."),
    own.drop_leaks,
    click.option("--encode-missing", is_flag=True, help="Encode the texts that are not cached."),
    shared.device,
    shared.overwrite,
    shared.reading(labels=True),
    shared.as_json,
)
_trainer = click.argument("trainer", type=click.Choice(list(TRAINERS)), metavar="TRAINER")


def _training(command: Any) -> Any:
    """The flags that `train` and `tune` share."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    for name in _SETTING_FLAGS:
        if (value := given.pop(name)) is not None:
            given["settings"][name] = value
    return {**given.pop("flags"), **given, "progress": True, "command": own.command_line()}


@click.command(epilog=_EPILOG)
@_trainer
@own.cv("Take the dev score from K folds of all of --train.")
@_training
def train(as_json: bool, trainer: str = "mlp", **given: Any) -> None:
    """Train a scorer or a classifier, of texts or pairs, from cached vectors."""
    report = trainers.train(trainer, **_keywords(given))
    shared.show(report, as_json, _text(report), given["reader"])


@click.command(epilog=_EPILOG)
@_trainer
@click.option(
    "--try",
    "search",
    multiple=True,
    metavar="KEY=VALUE",
    callback=own.lists,
    help="Such as penalty=1,10,100. Repeats.  [default: the trainer's own search]",
)
@click.option(
    "--budget",
    type=click.FloatRange(0),
    default=300.0,
    metavar="SECONDS",
    help="The first setting is always finished.  [default: 300]",
)
@own.cv("The folds that score each setting.", default=5, show_default=True)
@_training
def tune(as_json: bool, trainer: str, **given: Any) -> None:
    """Search a trainer's settings in cross-validation, and save the best as a run.

    Every combination of the --try values is tried, while the budget lasts. --dev and --test are
    scored once, by the winner.
    """
    report = trainers.tune(trainer, **_keywords(given))
    tuned = report["tuned"]
    lines = [_trials("setting", tuned[:_SHOWN_TRIALS])]
    if len(tuned) > _SHOWN_TRIALS:
        lines.append(f"These are the best {_SHOWN_TRIALS} of {len(tuned):,}; --json lists all.")
    if report["best"]:
        lines.append(f"The best is {wording.settings(report['best'])}.")
    shared.show(report, as_json, "\n".join([*lines, "", _text(report)]), given["reader"])


def _trials(title: str, trials: list[dict[str, Any]]) -> str:
    columns = [name for name in trials[0] if name not in ("trainer", "set", "seconds")]
    names = (f"{each.get('trainer', '')} {wording.settings(each['set'])}" for each in trials)
    rows = [
        [name.strip() or "as given", *map(each.get, columns)]
        for name, each in zip(names, trials, strict=True)
    ]
    return shared.table([title, *columns], rows)


def _text(report: dict[str, Any]) -> str:
    lines = [_trials("tried", report["tried"]), ""] if "tried" in report else []
    if parts := {name: part for name, part in report.items() if name in ("dev", "test")}:
        lines.append(own.scores(parts))
    if chosen := report.get("chosen"):
        values = ", ".join(f"{key}={value}".lower() for key, value in chosen.items())
        lines.append(f"Cross-validation chose {values}.")
    if report.get("threshold"):
        lines.append(own.decision(report["classes"], report["task"], report["threshold"]))
    return "\n".join([*lines, f"Saved {report['run']} ({report['signature']})"])


def train_mlp() -> None:
    command = copy.copy(train)
    command.params, command.epilog = train.params[1:], None
    command.help = "The same as `embedcache train mlp`."
    run(command, "train-mlp")
