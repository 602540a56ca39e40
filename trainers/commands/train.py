"""train, train-mlp and tune."""

from __future__ import annotations

import copy
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.main import run
from trainers.api.options import Train, Tune
from trainers.commands import flags as own
from trainers.models import TRAINERS
from trainers.reports import wording

_SETTING_FLAGS = ("features", "directed", "class_weight", "positive", "threshold", "min_precision")
_EPILOG = f"TRAINER is one of: {', '.join(TRAINERS)}."
_SHOWN_TRIALS = 25
_OWN = {
    "trainer": click.argument("trainer", type=click.Choice(list(TRAINERS)), metavar="TRAINER"),
    "train": own.train,
    "out": click.option(
        "--out", metavar="RUN", help="The run's folder.  [default: a new one in runs/]"
    ),
    "flags": shared.encoder(many=True),
    "features": own.features,
    "directed": click.option(
        "--directed", is_flag=True, default=None, help="A pair's order matters."
    ),
    "class_weight": click.option(
        "--class-weight", metavar="W", help="`balanced`, or such as spam:5,other:0.5."
    ),
    "positive": own.positive,
    "threshold": own.threshold,
    "min_precision": click.option(
        "--min-precision", metavar="P", help="Choose the threshold for this precision."
    ),
}
_FOLDS = click.IntRange(2), "K"


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    for name in _SETTING_FLAGS:
        if (value := given.pop(name)) is not None:
            given["settings"][name] = value
    return {**given.pop("flags"), **given, "command": own.command_line()}


@click.command(epilog=_EPILOG)
@own.flags_of(
    Train,
    **_OWN,
    cv=own.number(Train, "cv", *_FOLDS, "Take the dev score from K folds of all of --train."),
)
def train(as_json: bool, trainer: str = "mlp", **given: Any) -> None:
    """Train a scorer or a classifier, of texts or pairs, from cached vectors."""
    report = trainers.train(trainer, **_keywords(given))
    shared.show(report, as_json, _text(report), given["reader"])


@click.command(epilog=_EPILOG)
@own.flags_of(
    Tune,
    **_OWN,
    search=click.option(
        "--try",
        "search",
        multiple=True,
        metavar="KEY=VALUE",
        callback=own.lists,
        help="Such as penalty=1,10,100. Repeats.  [default: the trainer's own search]",
    ),
    budget=own.number(
        Tune, "budget", click.FloatRange(0), "SECONDS", "The first setting is always finished."
    ),
    cv=own.number(Tune, "cv", *_FOLDS, "The folds that score each setting."),
)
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
        lines.append(f"The best is {wording.settings(report['best'])}. Those scores only pick it.")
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
    lines = [_trials("tried", report["tried"]), ""] if "tried" in report else []
    if parts := {name: part for name, part in report.items() if name in ("dev", "test")}:
        lines.append(own.scores(parts))
    if chosen := report.get("chosen"):
        values = ", ".join(f"{key}={value}".lower() for key, value in chosen.items())
        lines.append(f"Cross-validation chose {values}.")
    if report.get("threshold"):
        lines.append(
            own.decision(report.get("positive"), report["threshold"], report.get("thresholds", {}))
        )
    return "\n".join([*lines, f"Saved {report['run']} ({report['signature']})"])


def train_mlp() -> None:
    command = copy.copy(train)
    command.params, command.epilog = train.params[1:], None
    command.help = "The same as `embedcache train mlp`."
    run(command, "train-mlp")
