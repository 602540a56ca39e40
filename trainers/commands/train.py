"""train, and train-mlp."""

from __future__ import annotations

import copy
from typing import Any

import click

import trainers
from embedcache.commands import flags as shared
from embedcache.commands.main import run
from trainers.commands import flags as own
from trainers.models import TRAINERS

_SETTING_FLAGS = ("features", "directed", "class_weight", "positive", "threshold", "min_precision")


@click.command(epilog=f"TRAINER is one of: {', '.join(TRAINERS)}.")
@click.argument("trainer", type=click.Choice(list(TRAINERS)), metavar="TRAINER")
@own.train
@click.option("--dev", metavar="DATA", help="Validation rows.  [default: held out of --train]")
@own.test
@click.option("--out", metavar="RUN", help="The run's folder.  [default: a new one in runs/]")
@shared.shards
@shared.spaces
@shared.model
@shared.encoder(many=True)
@click.option("--features", metavar="LIST", help="Such as cosine,diff,product,overlap.")
@click.option("--preset", metavar="NAME", help="A paper's recipe, such as comedi-paper.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=shared.assignments,
    help="Repeats.",
)
@shared.seed
@own.task
@own.target
@click.option("--directed", is_flag=True, default=None, help="A pair's order matters.")
@click.option("--class-weight", metavar="W", help="`balanced`, or such as spam:5,other:0.5.")
@click.option("--positive", metavar="CLASS", help="Of two classes.  [default: the later by name]")
@own.threshold
@click.option("--min-precision", metavar="P", help="Choose the threshold for this precision.")
@own.drop_leaks
@click.option("--encode-missing", is_flag=True, help="Encode the texts that are not cached.")
@shared.device
@shared.overwrite
@shared.reading(labels=True)
@shared.as_json
def train(flags: dict[str, Any], as_json: bool, trainer: str = "mlp", **given: Any) -> None:
    """Train a scorer or a classifier, of texts or pairs, from cached vectors."""
    for name in _SETTING_FLAGS:
        if (value := given.pop(name)) is not None:
            given["settings"][name] = value
    report = trainers.train(trainer, progress=True, **given, **flags)
    lines = []
    if "tried" in report:
        rows = []
        columns = [name for name in report["tried"][0] if name not in ("trainer", "set", "seconds")]
        for each in report["tried"]:
            words = [each["trainer"], *(f"{key}={value}" for key, value in each["set"].items())]
            rows.append([" ".join(words), *map(each.get, columns)])
        lines += [shared.table(["tried", *columns], rows), ""]
    if parts := {name: part for name, part in report.items() if name in ("dev", "test")}:
        lines.append(own.scores(parts))
    if chosen := report.get("chosen"):
        values = ", ".join(f"{key}={value}".lower() for key, value in chosen.items())
        lines.append(f"Cross-validation chose {values}.")
    if report.get("threshold"):
        lines.append(own.decision(report["classes"], report["task"], report["threshold"]))
    lines.append(f"Saved {report['run']} ({report['signature']})")
    shared.show(report, as_json, "\n".join(lines), given["reader"])


def train_mlp() -> None:
    command = copy.copy(train)
    command.params, command.epilog = train.params[1:], None
    command.help = "The same as `embedcache train mlp`."
    run(command, "train-mlp")
