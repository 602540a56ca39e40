"""The classes' names in an experiment: the task that they set, and their vectors."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from embedcache import CacheGroup, InputError, ModelError, Space, UsageError
from embedcache.encoders import model_files
from trainers.api.vectors import Choice
from trainers.data.class_names import phrases
from trainers.data.classes import class_key, in_order, listed, names_in
from trainers.data.pairs import Pairs
from trainers.features.vectors import unit
from trainers.steps.names import Names
from trainers.tasks import Classes, MultiLabel, Task
from trainers.tasks.other import other_name

log = logging.getLogger(__name__)

_MANY_ROWS = 100  # Of each class, on average. Then the names add nothing.
_REMEDIES = {
    "custom": "from Python, give your CustomEncoder as `model`",
    "upstream": "from Python, give your Upstream as `model`, with encode_missing=True",
}


def task_with(classes: Mapping[str, str], train: Pairs, other: str | None) -> Task:
    """The task of these classes, of which the rows may have only some."""
    if not train:
        return Classes.named(in_order(classes))
    rest = set() if other is None else {class_key(other_name(other))}
    given = {*map(class_key, classes), *rest}
    for row in train.rows:
        if unknown := [name for name in names_in(row.label) if class_key(name) not in given]:
            raise InputError(
                f"{row.place}: the label {unknown[0][:40]!r} is not among --classes "
                f"({listed([*classes])}); fix it or add it. To say what a label means, give a "
                "table with the label as `name`, and a `description`."
            )
    task = (MultiLabel if train.task == MultiLabel.name else Classes).of(train, declared=True)
    lacking = [name for name in task.unseen(classes) if class_key(name) not in rest]
    task = task.named(in_order([*task.classes, *lacking]))
    named = _phrases(task, classes)
    if unnamed := [name for name in lacking if name not in named]:
        raise UsageError(
            f"no training row has {listed(unnamed)}, and that name says nothing about the texts, "
            "so it could never be predicted; add an example, drop it from --classes, or give a "
            "table of `name` and `description` that describes it and the other classes."
        )
    if lacking:
        log.info("No training row has %s, which is known by its name alone.", listed(lacking))
    return task


def would_help(task: Task, train: Pairs) -> bool:
    return not train.paired and len(train) <= _MANY_ROWS * len(task.classes)


def _phrases(task: Task, classes: Mapping[str, str]) -> dict[str, list[str]]:
    described = {class_key(name): text for name, text in classes.items()}
    names = task.in_scope().classes
    return phrases(names, {name: described.get(class_key(name), "") for name in names})


def as_rows(task: Task, classes: Mapping[str, str]) -> Pairs:
    """The texts that stand for the classes, each of which needs some."""
    found = _phrases(task, classes)
    if lacking := [name for name in task.in_scope().classes if name not in found]:
        raise UsageError(
            f"{listed(lacking)} says nothing about the texts; give --classes a table of `name` "
            "and `description`, or give examples with --train."
        )
    return Pairs.of([text for texts in found.values() for text in texts])


def in_own_language(task: Task, classes: Mapping[str, str]) -> Pairs:
    """Texts that tell the names' language. Names in ASCII keep their English sentences."""
    bare = [texts[0] for texts in _phrases(task, classes).values()]
    foreign = any(x.isalpha() and not x.isascii() for text in bare for x in text)
    return Pairs.of(bare) if foreign else as_rows(task, classes)


def vectors_of(
    task: Task, classes: Mapping[str, str], choice: Choice, spaces: Sequence[Space]
) -> Names:
    """Each class's mean vector, in the spaces of whole texts. They are never written to the cache.

    Unless `classes` or --encode-missing asked for it, nothing is downloaded, and no API is paid.
    """
    found = _phrases(task, classes)
    if not found or not spaces or any(space.spec.spans for space in spaces):
        return {}
    models = {} if choice.model is None else {x.spec.model: choice.model for x in spaces}
    away = [x for x in spaces if not model_files.is_at_hand(x.origin, models.get(x.spec.model))]
    if away and not (classes or choice.encode_missing):
        log.info(
            "The classes' names are not used, since %s is not on this machine to encode them; %s.",
            away[0].origin.name,
            _REMEDIES.get(away[0].origin.kind, "--encode-missing gets it"),
        )
        return {}
    texts = [text for own in found.values() for text in own]
    cache = CacheGroup(choice.shards, spaces, device=choice.device, models=models)
    owners = np.array([name for name, own in found.items() for _ in own], object)
    marks = np.array(task.in_scope().classes, object)[:, None] == owners
    try:
        tables = cache.vectors(texts, keep=False)
    except ModelError as error:
        if classes or not away:
            raise
        log.info("The classes' names are not used, since they cannot be encoded: %s", error)
        return {}
    return {x.id: unit(marks @ unit(table)) for x, table in zip(spaces, tables, strict=True)}
