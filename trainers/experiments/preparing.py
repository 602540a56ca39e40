"""From a user's request to an experiment: its rows, its vectors and its settings, all checked."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder
from embedcache.tables import Reader
from trainers.data.checks import check_alike
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, is_given, read_by_scale, read_pairs, sources_of, take_reader
from trainers.evaluation.weighted import choose_metric
from trainers.experiments.columns import column_flags
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.features.spaces import Choice
from trainers.models.base import Context, Trainer
from trainers.models.settings import check_suits, make_settings, trainer_class
from trainers.models.taught import warn_of_taught_rows
from trainers.runs import RUN_FILE
from trainers.tasks import Task, task_of
from trainers.validation import leaks

log = logging.getLogger(__name__)

MIN_PAIRS = 8


@dataclass(frozen=True)
class Dataset:
    """The train, dev and test rows that were given, and what a run records of them."""

    parts: dict[str, Pairs]
    record: dict[str, Any]
    columns: dict[str, Any]
    leaks: int
    auxiliary: tuple[Pairs, ...] = ()  # Training sets on other scales than the first.

    @staticmethod
    def read(
        given: Mapping[str, Data],
        reader: Reader,
        target: str | None,
        task: str | None,
        drop_leaks: bool,
        by_scale: bool = False,
    ) -> Dataset:
        """With `by_scale`, training sets on other scales than the first are kept apart."""
        if by_scale:
            first, *others = read_by_scale(given["train"], reader, target, task)
        else:
            first, others = read_pairs(given["train"], reader, target, task=task), []
        parts = {"train": first} | {
            name: read_pairs(data, reader, target, task=first.task)
            for name, data in given.items()
            if name != "train" and is_given(data)
        }
        auxiliary = tuple(filter(None, (_without_twins(each, parts) for each in others)))
        parts["train"], leaked = check_held_out(parts, drop_leaks)
        record = {
            name: {
                "sources": list(map(str, sources_of(given[name]))),
                "pairs": len(part),
                "sha256": part.digest,
            }
            for name, part in parts.items()
        }
        if auxiliary:
            digest = sha256("".join(each.digest for each in auxiliary).encode()).hexdigest()
            record["auxiliary"] = {
                "sources": [],
                "pairs": sum(map(len, auxiliary)),
                "sha256": digest,
            }
        return Dataset(parts, record, column_flags(reader, parts["train"]), leaked, auxiliary)

    @property
    def everything(self) -> Pairs:
        rows = [row for part in self.parts.values() for row in part.rows]
        return Pairs(rows, self.parts["train"].target)

    def divide(self, inputs: Inputs) -> dict[str, Inputs]:
        """The inputs of `everything`, as those of each part."""
        ends = np.cumsum([len(part) for part in self.parts.values()])
        sides = np.split(inputs.sides, ends[:-1])
        return {
            name: replace(inputs, pairs=part, sides=own)
            for (name, part), own in zip(self.parts.items(), sides, strict=True)
        }


@dataclass(frozen=True)
class Experiment:
    """All that decides a run, and where it goes."""

    trainer: str
    preset: str | None
    changes: Mapping[str, Any]  # The settings that the user gave.
    context: Context
    metric: str
    data: Dataset
    spaces: list[Space]
    inputs: dict[str, Inputs]
    shards: Path
    out: Path | None
    overwrite: bool
    command: str
    started: float  # Of `time.monotonic`.

    @property
    def kind(self) -> type[Trainer]:
        return trainer_class(self.trainer)

    @property
    def settings(self) -> Any:
        return make_settings(self.trainer, self.preset, self.changes, self.data.parts["train"])

    def changed(self, changes: Mapping[str, Any]) -> Experiment:
        found = replace(self, changes={**self.changes, **changes})
        task = task_under(changes, found.settings, self.context.task, self.data.parts["train"])
        return replace(found, context=replace(self.context, task=task))


def task_under(changes: Mapping[str, Any], settings: Any, task: Task, pairs: Pairs) -> Task:
    """The task is made anew only if the changes bear on it, since that repeats its warnings."""
    return (
        task_of(pairs, settings)
        if {"positive", "threshold", "min_precision"} & {*changes}
        else task
    )


def prepare(
    trainer: str,
    train: Data,
    dev: Data | None,
    test: Data | None,
    *,
    command: str,
    variants: Sequence[Mapping[str, Any]] = ({},),
    out: PathLike | None = None,
    shards: PathLike | None = None,
    space: Sequence[str | Space] = (),
    model: Any = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    task: str | None = None,
    target: str | None = None,
    metric: str | None = None,
    reader: Reader | None = None,
    drop_leaks: bool = False,
    encode_missing: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **flags: Any,
) -> Experiment:
    """The keywords are `train`'s. `variants` are further changes that the inputs must serve."""
    started, kind = time.monotonic(), trainer_class(trainer)
    base = {"model": str(model)} if model and hasattr(kind.defaults, "model") else {}
    changes, reader = {**base, **(settings or {})}, take_reader(reader, flags)
    # A wrong setting is refused before any reading.
    asked = [make_settings(trainer, preset, {**changes, **each}) for each in variants]
    tuned = [name for each in asked for name in kind.fine_tunes(each)]
    given = {"train": train, "dev": dev, "test": test}
    sources = [source for data in given.values() for source in sources_of(data)]
    root = Cache(shards).shards
    if out:
        local = [model] if model and isinstance(model, str | Path) else []
        check_folder(out, overwrite, RUN_FILE, [*sources, root, *local])
    data = Dataset.read(
        given, reader, target, task, drop_leaks, all(map(kind.takes_auxiliary, asked))
    )
    pairs = data.parts["train"]
    own = task_of(pairs, make_settings(trainer, preset, changes, pairs))
    check_suits(trainer, own, pairs.paired)
    metric = choose_metric(metric, own, pairs)
    if task is None and _may_be_classes(pairs):
        log.info("The labels are taken as scores. If they are classes, pass --task class.")

    names = [space] if isinstance(space, str | Space) else space
    choice = Choice(shards, names, model, flags, encode_missing, device, progress)
    needs = {kind.needs(make_settings(trainer, preset, {**changes, **x}, pairs)) for x in variants}
    everything, words = data.everything, None
    spaces = choosing.choose(choice, everything, kind.many_spaces) if "vectors" in needs else []
    inputs = choosing.gather(choice, everything, spaces, choosing.build_arguments(sources, reader))
    warn_of_taught_rows([space.origin.source for space in spaces] + tuned, data.parts)
    if "words" in needs:
        spaces = [choosing.word_space(choice)]
        words = model_files.load_words(spaces[0].origin, choice.model)
    return Experiment(
        trainer=trainer,
        preset=preset,
        changes=changes,
        context=Context(own, seed, device, words, progress=progress, auxiliary=data.auxiliary),
        metric=metric,
        data=data,
        spaces=spaces,
        inputs=data.divide(inputs),
        shards=root,
        out=Path(out) if out else None,
        overwrite=overwrite,
        command=command,
        started=started,
    )


def _may_be_classes(pairs: Pairs) -> bool:
    """Labels of 0 and 1 may be, and so may any whole numbers for single texts."""
    if pairs.task != "score":
        return False
    values = {*(vote for cast in pairs.votes for vote in cast)} or {*pairs.labels.tolist()}
    return values == {0, 1} or (not pairs.paired and all(x == int(x) for x in values))


def describe_call(function: str, arguments: Mapping[str, Any]) -> str:
    """A call from Python, for the record. Tables and other objects are named by their types."""

    def shown(value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{k!r}: {shown(each)}" for k, each in value.items()) + "}"
        if isinstance(value, list | tuple) and not any(isinstance(x, Mapping) for x in value):
            return "[" + ", ".join(map(shown, value)) + "]"
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        plain = value is None or isinstance(value, str | int | float)
        return repr(value) if plain else f"<{type(value).__name__}>"

    given = {name: shown(value) for name, value in arguments.items()}
    words = [f"{n}={text}" for n, text in given.items() if text not in ("None", "False", "[]")]
    return f"trainers.{function}({', '.join(words)})"


def _without_twins(auxiliary: Pairs, parts: dict[str, Pairs]) -> Pairs:
    """Any of the main rows may be held out, so none may be in an auxiliary set."""
    twins = {at for part in parts.values() for at, _ in leaks(auxiliary, part)}
    if twins:
        log.warning(
            "%d rows on another scale are also in the main data, and are dropped.", len(twins)
        )
    return auxiliary.take([at not in twins for at in range(len(auxiliary))])


def check_held_out(parts: dict[str, Pairs], drop: bool) -> tuple[Pairs, int]:
    """Warn of leaks and other scales. Return the training pairs, and the number of leaks."""
    pairs, total = parts["train"], 0
    for name in [name for name in ("test", "dev") if name in parts]:
        check_alike(parts[name], f"the {name} set", parts["train"], "the training set")
        if found := leaks(pairs, parts[name]):
            number = len({twin for _, twin in found})
            total += number
            found_in = f"{number} of the {len(parts[name])} {name} pairs are in the training data"
            outcome = (
                "they are dropped from it" if drop else "that inflates the score; see --drop-leaks"
            )
            log.warning("%s; %s.", found_in, outcome)
            pairs = (
                pairs.take(np.delete(np.arange(len(pairs)), [at for at, _ in found]))
                if drop
                else pairs
            )
    if len(pairs) < MIN_PAIRS:
        raise InputError(f"there are {len(pairs)} training pairs; at least {MIN_PAIRS} are needed.")
    return pairs, total
