"""`train`: from labelled pairs and cached vectors to a run."""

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
from trainers.data.pairs import Data, Pairs, read_pairs, sources_of, warn_of_other_scale
from trainers.data.scale import Scale
from trainers.evaluation.metrics import score
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.features.spaces import Choice
from trainers.models.base import Context, Trainer
from trainers.models.settings import make_settings, trainer_class
from trainers.reports import plots
from trainers.runs import RUN_FILE, Run, rename_to_free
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
    folder = Path(out) if out else Path("runs", trainer)
    root = Cache(shards).shards
    if out:
        check_folder(folder, overwrite, RUN_FILE, [*sources, root, *filter(None, [model])])
    parts = {name: read_pairs(data, reader, target) for name, data in given.items() if data}
    parts["train"], leaked = check_held_out(parts, drop_leaks)
    scale = Scale.of(parts["train"])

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
    )
    # Its name stands for all that decides the training, so another run never resumes from it.
    stamp = hashlib.sha256(repr((run.settings, run.signature, data)).encode()).hexdigest()[:12]
    checkpoint = folder.resolve().with_name(f".{folder.resolve().name}-{stamp}.checkpoint")

    context = Context(scale, seed, device, words, checkpoint, progress)
    fitted, validation = fit(kind, chosen, context, inputs["train"], inputs.get("dev"))
    results, split_by = {}, "given"
    if validation:
        held, values, split = validation
        results["dev"], split_by = (held, values), split.by
        split.warn("The dev pairs are held out")
    for name in [name for name in ("dev", "test") if name in inputs]:
        fitted.warn_of_unknown_groups(parts[name])
        results[name] = parts[name], fitted.predict(inputs[name])
    metrics = {name: score(values, pairs) for name, (pairs, values) in results.items()}
    if "dev" in metrics:
        metrics["dev"]["split_by"] = split_by
    run = replace(run, metrics=metrics, curves=fitted.curves, tried=fitted.tried)
    saved = folder if out else folder.with_name(f".new-{secrets.token_hex(6)}")
    check_folder(saved, overwrite, RUN_FILE)  # Another command may have written there meanwhile.
    with staged(saved, folder=True) as draft:
        fitted.save(draft)
        plots.save_plots(draft, fitted.curves, results)
        run.write(draft)
    folder = saved if out else rename_to_free(saved, folder)
    checkpoint.unlink(missing_ok=True)
    return {
        "run": str(folder),
        "trainer": trainer,
        "signature": run.signature,
        "spaces": [each.id for each in spaces],
        "pairs": len(parts["train"]),
        "leaks": leaked,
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
    """Return the fitted trainer and, with no `dev`, any held-out pairs and their predictions."""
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
        return trainer, (train.pairs, trainer.finish(scores, train.pairs), split)
    return trainer, None


def check_held_out(parts: dict[str, Pairs], drop: bool) -> tuple[Pairs, int]:
    """Warn of leaks and other scales. Return the training pairs, and the number of leaks."""
    pairs, total = parts["train"], 0
    for name in [name for name in ("test", "dev") if name in parts]:
        warn_of_other_scale(parts[name], f"the {name} set", parts["train"], "the training set")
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
