"""`train`: from labelled pairs and cached vectors to a run."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space, WordVectors
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder, staged
from embedcache.tables import Reader
from trainers.data import overlaps
from trainers.data.pairs import Data, Pairs, read_pairs, sources_of
from trainers.evaluation.metrics import levels_of, score
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.features.spaces import Choice
from trainers.models.base import Context, Trainer
from trainers.models.settings import make_settings, trainer_class
from trainers.reports import plots
from trainers.runs import RUN_FILE, Run
from trainers.scoring import within_range
from trainers.validation import deal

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
    model: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    target: str | None = None,
    reader: Reader | None = None,
    drop_leaks: bool = False,
    encode_missing: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Train, score the dev and test pairs, save the run, and return a report of it.

    `space`, `model` and `Cache`'s keywords pick the spaces. `out` defaults to a folder in runs/.
    """
    started, kind = time.perf_counter(), trainer_class(trainer)
    base = {"model": str(model)} if model and hasattr(kind.defaults, "model") else {}
    chosen = make_settings(trainer, preset, {**base, **(settings or {})})
    given = {"train": train, "dev": dev, "test": test}
    sources = [source for data in given.values() for source in sources_of(data)]
    folder = Path(out) if out else _free_folder(trainer)
    root = Cache(shards).shards
    check_folder(folder, overwrite, RUN_FILE, [*sources, root, *filter(None, [model])])
    parts = {name: read_pairs(data, reader, target) for name, data in given.items() if data}
    parts["train"], leaked = mind_leaks(parts, drop_leaks)
    labels = parts["train"].labels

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
    bounds, whole = (float(labels.min()), float(labels.max())), levels_of(labels) is not None
    run = Run(
        trainer,
        asdict(chosen),
        preset,
        seed,
        spaces,
        str(root),
        parts["train"].target,
        bounds,
        whole,
        data,
    )
    # Its name stands for all that decides the training, so another run never resumes from it.
    stamp = hashlib.sha256(repr((run.settings, run.signature, data)).encode()).hexdigest()[:12]
    checkpoint = folder.resolve().with_name(f".{folder.resolve().name}-{stamp}.checkpoint")

    fitted = kind(chosen, Context(seed, device, words, checkpoint, progress))
    validation = fit(fitted, inputs["train"], inputs.get("dev"))
    results = {"dev": validation} if validation else {}
    if "test" in inputs:
        results["test"] = parts["test"], fitted.predict(inputs["test"])
    results = {
        name: (pairs, within_range(values, bounds)) for name, (pairs, values) in results.items()
    }
    metrics = {
        name: score(values, pairs.labels, pairs.groups) for name, (pairs, values) in results.items()
    }
    run = replace(run, metrics=metrics, curves=fitted.curves, tried=fitted.tried)
    with staged(folder, folder=True) as draft:
        fitted.save(draft)
        plots.save_plots(draft, fitted.curves, results)
        run.write(draft)
    checkpoint.unlink(missing_ok=True)
    return {
        "run": str(folder),
        "trainer": trainer,
        "signature": run.signature,
        "spaces": [each.id for each in spaces],
        "pairs": len(labels),
        "leaks": leaked,
        **metrics,
        **({"tried": fitted.tried} if fitted.tried else {}),
        "seconds": round(time.perf_counter() - started, 2),
    }


def fit(
    trainer: Trainer, train: Inputs, dev: Inputs | None, validate: bool = True
) -> tuple[Pairs, np.ndarray] | None:
    """Fit, and return the validation pairs with predictions that were not fitted to them."""
    share = trainer.settings.holdout
    if dev is None and share and (validate or trainer.watches_dev):
        share = min(0.5, max(share, 3 / len(train)))
        held = deal(train.pairs, [1 - share, share], trainer.context.seed) == 1
        return train.pairs.take(held), trainer.fit_holding_out(train, held)
    trainer.fit(train, dev)
    if dev is not None:
        return dev.pairs, trainer.predict(dev)
    return None if trainer.out_of_fold is None else (train.pairs, trainer.out_of_fold)


def _free_folder(trainer: str) -> Path:
    names = (trainer if number == 1 else f"{trainer}-{number}" for number in count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def mind_leaks(parts: dict[str, Pairs], drop: bool) -> tuple[Pairs, int]:
    """Return the training pairs, and how many held-out pairs were found among them."""
    pairs, total = parts["train"], 0
    for name in [name for name in ("test", "dev") if name in parts]:
        if found := overlaps.leaks(pairs, parts[name]):
            number = len({twin for _, twin in found})
            total += number
            outcome = (
                "they are dropped from it"
                if drop
                else "that flatters the score, so see --drop-leaks"
            )
            log.warning(
                "%d of the %d %s pairs are in the training data; %s.",
                number,
                len(parts[name]),
                name,
                outcome,
            )
            pairs = overlaps.without(pairs, found) if drop else pairs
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
