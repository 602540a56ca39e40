"""`train`: from labelled rows and cached vectors to a run."""

from __future__ import annotations

import hashlib
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space, WordVectors
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder, staged
from embedcache.tables import Reader
from trainers.data.pairs import (
    Data,
    Pairs,
    check_alike,
    is_given,
    read_pairs,
    sources_of,
    take_reader,
)
from trainers.data.scale import Scale
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.features.spaces import Choice
from trainers.models.base import Context, Trainer
from trainers.models.settings import check_suits, make_settings, trainer_class
from trainers.reports import plots
from trainers.runs import RUN_FILE, Run, rename_to_free
from trainers.tasks import Scores, task_of
from trainers.validation import Split, holdout, leaks

log = logging.getLogger(__name__)

MIN_PAIRS = 8


def train(
    trainer: str,
    train: Data,
    dev: Data | None = None,
    test: Data | None = None,
    *,
    out: PathLike | None = None,
    shards: PathLike | None = None,
    space: Sequence[str | Space] = (),
    model: Any = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    task: str | None = None,
    target: str | None = None,
    reader: Reader | None = None,
    drop_leaks: bool = False,
    encode_missing: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Train, score the dev and test rows, save the run, and return a report of it.

    The data are paths, DataFrames or lists of dicts; keywords such as `text` and `label` name their
    columns. `space`, `model` and `Cache`'s keywords pick the spaces. `out` defaults to a folder in
    runs/. Without `task`, numbers are scores, words are classes, and lists are multi-label.
    """
    started, kind = time.perf_counter(), trainer_class(trainer)
    base = {"model": str(model)} if model and hasattr(kind.defaults, "model") else {}
    changes, reader = {**base, **(settings or {})}, take_reader(reader, flags)
    make_settings(trainer, preset, changes)  # A wrong setting is refused before any reading.
    given = {"train": train, "dev": dev, "test": test}
    sources = [source for data in given.values() for source in sources_of(data)]
    folder = Path(out) if out else Path("runs", trainer)
    root = Cache(shards).shards
    if out:
        local = [model] if model and isinstance(model, str | Path) else []
        check_folder(folder, overwrite, RUN_FILE, [*sources, root, *local])
    parts = read_parts(given, reader, target, task)
    parts["train"], leaked = check_held_out(parts, drop_leaks)
    chosen = make_settings(trainer, preset, changes, parts["train"])
    context = Context(task_of(parts["train"], chosen), seed, device, progress=progress)
    check_suits(trainer, context.task, parts["train"].paired)
    scale = context.task.scale if isinstance(context.task, Scores) else Scale(0, 1, False)
    if task is None and _may_be_classes(parts["train"]):
        log.info("The labels are taken as scores. If they are classes, pass --task class.")

    names = [space] if isinstance(space, str | Space) else space
    choice = Choice(shards, names, model, flags, encode_missing, device, progress)
    arguments = choosing.build_arguments(sources, reader)
    spaces, inputs, words = _read_inputs(kind, chosen, choice, parts, arguments)
    data = {
        name: {
            "sources": list(map(str, sources_of(given[name]))),
            "pairs": len(part),
            "sha256": part.digest,
        }
        for name, part in parts.items()
    }
    run = Run(
        trainer=trainer,
        settings=asdict(chosen),
        preset=preset,
        seed=seed,
        spaces=spaces,
        shards=str(root),
        target=parts["train"].target,
        label_range=(scale.low, scale.high),
        whole_labels=scale.ordinal,
        data=data,
        task=context.task.name,
        paired=parts["train"].paired,
        classes=context.task.classes,
    )
    # Its name stands for all that decides the training, so another run never resumes from it.
    stamp = hashlib.sha256(repr((run.settings, run.signature, data)).encode()).hexdigest()[:12]
    checkpoint = folder.resolve().with_name(f".{folder.resolve().name}-{stamp}.checkpoint")

    context = replace(context, words=words, checkpoint=checkpoint)
    fitted, validation = fit(kind, chosen, context, inputs["train"], inputs.get("dev"))
    results, split_by = {}, "given"
    if validation:
        held, values, split = validation
        results["dev"], split_by = (held, values), split.by
        split.warn("The dev pairs are held out")
    for name in [name for name in ("dev", "test") if name in inputs]:
        fitted.warn_of_unknown_groups(parts[name])
        fitted.task.warn_of_unseen(parts[name], f"the {name} set")
        results[name] = parts[name], fitted.predict(inputs[name])
    metrics = {name: fitted.task.score(values, pairs) for name, (pairs, values) in results.items()}
    if "dev" in metrics:
        metrics["dev"]["split_by"] = split_by
        if not is_given(dev) and not chosen.holdout and getattr(chosen, "min_precision", None):
            metrics["dev"]["reason"] = (
                "these rows chose the threshold, which flatters the precision"
            )
    threshold = fitted.task.threshold
    run = replace(
        run, metrics=metrics, curves=fitted.curves, tried=fitted.tried, threshold=threshold
    )
    saved = folder if out else folder.with_name(f".new-{secrets.token_hex(6)}")
    check_folder(saved, overwrite, RUN_FILE)  # Another command may have written there meanwhile.
    with staged(saved, folder=True) as draft:
        fitted.save(draft)
        plots.save_plots(draft, fitted.task, fitted.curves, results)
        run.write(draft)
    folder = saved if out else rename_to_free(saved, folder)
    checkpoint.unlink(missing_ok=True)
    return {
        "run": str(folder),
        "trainer": trainer,
        "task": run.task,
        "signature": run.signature,
        "spaces": [each.id for each in spaces],
        "pairs": len(parts["train"]),
        "leaks": leaked,
        **({"classes": list(run.classes), "threshold": threshold} if run.classes else {}),
        **({"chosen": fitted.facts["chosen"]} if fitted.facts.get("chosen") else {}),
        **metrics,
        **({"tried": fitted.tried} if fitted.tried else {}),
        "seconds": round(time.perf_counter() - started, 2),
    }


def fit(
    kind: type[Trainer],
    settings: Any,
    context: Context,
    train: Inputs,
    dev: Inputs | None,
    validate: bool = True,
) -> tuple[Trainer, tuple[Pairs, np.ndarray, Split] | None]:
    """Return the fitted trainer and, with no `dev`, any held-out pairs and their outputs."""
    trainer = kind(settings, context)
    if dev is None and settings.holdout and (validate or trainer.watches_dev):
        split = holdout(train.pairs, settings.holdout, context.seed)
        held = train.take(split.parts == 1)
        trainer.fit(train.take(split.parts == 0), held)
        validation = held.pairs, trainer.predict(held), split
        if not trainer.watches_dev:
            trainer = kind(settings, context)
            trainer.fit(train, None)
        return trainer, validation
    trainer.fit(train, dev)
    if dev is None and trainer.out_of_fold:
        scores, split = trainer.out_of_fold
        scored = train.pairs.take(split.parts >= 0)
        return trainer, (scored, trainer.finish(scores, scored), split)
    return trainer, None


def _may_be_classes(pairs: Pairs) -> bool:
    """Labels of 0 and 1 may be, and so may any whole numbers for single texts."""
    if pairs.task != "score":
        return False
    values = {*(vote for cast in pairs.votes for vote in cast)} or {*pairs.labels.tolist()}
    return values == {0, 1} or (not pairs.paired and all(x == int(x) for x in values))


def read_parts(
    given: Mapping[str, Data], reader: Reader, target: str | None, task: str | None
) -> dict[str, Pairs]:
    """The parts that are given. The training labels decide how the others are read."""
    first = read_pairs(given["train"], reader, target, task=task)
    return {
        name: first if name == "train" else read_pairs(data, reader, target, task=first.task)
        for name, data in given.items()
        if name == "train" or is_given(data)
    }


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


def _read_inputs(
    kind: type[Trainer],
    settings: Any,
    choice: Choice,
    parts: dict[str, Pairs],
    arguments: list[str],
) -> tuple[list[Space], dict[str, Inputs], WordVectors | None]:
    everything = Pairs([row for part in parts.values() for row in part.rows])
    needs, spaces, words = kind.needs(settings), [], None
    if needs == "vectors":
        spaces = choosing.choose(choice, everything, kind.many_spaces)
    inputs = choosing.gather(choice, everything, spaces, arguments)
    if needs == "words":
        spaces = [choosing.word_space(choice)]
        words = model_files.load_words(spaces[0].origin, choice.model)
    ends = np.cumsum([len(part) for part in parts.values()])
    sides = np.split(inputs.sides, ends[:-1])
    split = {
        name: replace(inputs, pairs=part, sides=own)
        for (name, part), own in zip(parts.items(), sides, strict=True)
    }
    return spaces, split, words
