"""`train`: from labelled rows and cached vectors to a run."""

from __future__ import annotations

import glob
import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from embedcache import Space, UsageError
from embedcache.files import PathLike, check_folder, staged
from embedcache.tables import Reader
from trainers.data.reading import Data, is_given
from trainers.data.scale import Scale
from trainers.evaluation.weighted import System
from trainers.experiments.baselines import cosines_of
from trainers.experiments.fitting import Validation, cross_validate, fit, make_folds
from trainers.experiments.held_out import HeldOut
from trainers.experiments.preparing import Experiment, describe_call, prepare
from trainers.models.base import Trainer
from trainers.runs import RUN_FILE, Run, rename_to_free
from trainers.tasks import Scores


def train(
    trainer: str,
    train: Data,
    dev: Data | None = None,
    test: Data | None = None,
    *,
    cv: int | None = None,
    metric: str | None = None,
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
    command: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Train, score the dev and test rows, save the run, and return a report of it.

    The data are paths, DataFrames or lists of dicts; keywords such as `text` and `label` name their
    columns. `space`, `model` and `Cache`'s keywords pick the spaces. `out` defaults to a folder in
    runs/. Without `task`, numbers are scores, words are classes, and lists are multi-label.

    With `cv`, the dev score is that of all the training rows, in so many folds. `metric` gets the
    interval and the baseline. The run records `command` as what made it, or else this call.
    """
    given = {name: x for name, x in locals().items() if name not in ("flags", "command")} | flags
    command = command or describe_call("train", given)
    if given.pop("cv") is not None and is_given(dev):
        raise UsageError("give --dev or --cv, not both.")
    experiment, validation = prepare(**given, command=command), None
    if cv is not None:
        inputs, context = experiment.inputs["train"], experiment.context
        split = make_folds(inputs.pairs, cv, seed)
        system = cross_validate(experiment.kind, experiment.settings, context, inputs, split.parts)
        validation = Validation(split.parts >= 0, system, split)
    return make_run(experiment, validation)


def make_run(
    experiment: Experiment,
    folds: Validation | None = None,
    tuned: Sequence[dict[str, Any]] = (),
) -> dict[str, Any]:
    """Fit, score and save. `folds` are the predictions of a cross-validation that is done."""
    run, inputs = _describe(experiment), experiment.inputs
    folder = experiment.out or Path("runs", experiment.trainer)
    # Its name stands for all that decides the training, so another run never resumes from it.
    stamp = hashlib.sha256(repr((run.settings, run.signature, run.data)).encode()).hexdigest()[:12]
    checkpoint = folder.resolve().with_name(f".{folder.resolve().name}-{stamp}.checkpoint")
    context = replace(experiment.context, checkpoint=checkpoint)
    fitted, own = fit(
        experiment.kind, experiment.settings, context, inputs["train"], inputs.get("dev"), not folds
    )
    if own and not folds:
        own.split.warn("The dev pairs are held out")
    held, metrics = _score(experiment, fitted, folds or own)
    if folds:
        metrics["dev"]["folds"] = int(folds.split.parts.max()) + 1
    run = replace(
        run,
        metrics=metrics,
        curves=fitted.curves,
        tried=fitted.tried,
        tuned=list(tuned),
        threshold=fitted.task.threshold,
        rows={name: each.pairs.digest for name, each in held.items()},
        seconds=round(time.monotonic() - experiment.started, 2),
    )
    saved = folder if experiment.out else folder.with_name(f".new-{secrets.token_hex(6)}")
    # Another command may have written there meanwhile.
    check_folder(saved, experiment.overwrite, RUN_FILE)
    with staged(saved, folder=True) as draft:
        from trainers.reports.plots import save_plots

        fitted.save(draft)
        for name, each in held.items():
            each.write(draft, name)
        save_plots(draft, run, held)
        run.write(draft)
    folder = saved if experiment.out else rename_to_free(saved, folder)
    for path in checkpoint.parent.glob(glob.escape(checkpoint.name) + "*"):
        path.unlink(missing_ok=True)
    return {
        "run": str(folder),
        "trainer": run.trainer,
        "task": run.task,
        "signature": run.signature,
        "spaces": [each.id for each in run.spaces],
        "pairs": len(inputs["train"]),
        "leaks": experiment.data.leaks,
        **({"classes": list(run.classes), "threshold": run.threshold} if run.classes else {}),
        **({"chosen": fitted.facts["chosen"]} if fitted.facts.get("chosen") else {}),
        **metrics,
        **({"tried": fitted.tried} if fitted.tried else {}),
        "seconds": round(time.monotonic() - experiment.started, 2),
    }


def _describe(experiment: Experiment) -> Run:
    """All of the record that is known before the fit."""
    task, pairs = experiment.context.task, experiment.data.parts["train"]
    scale = task.scale if isinstance(task, Scores) else Scale(0, 1, False)
    return Run(
        trainer=experiment.trainer,
        settings=asdict(experiment.settings),
        preset=experiment.preset,
        seed=experiment.context.seed,
        spaces=experiment.spaces,
        shards=str(experiment.shards),
        target=pairs.target,
        label_range=(scale.low, scale.high),
        whole_labels=scale.ordinal,
        data=experiment.data.record,
        task=task.name,
        paired=pairs.paired,
        classes=task.classes,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=experiment.command,
        columns=experiment.data.columns,
        changed=sorted({name.replace("-", "_") for name in experiment.changes}),
    )


def _score(
    experiment: Experiment, fitted: Trainer, validation: Validation | None
) -> tuple[dict[str, HeldOut], dict[str, Any]]:
    found = {}
    if validation:
        found["dev"] = experiment.inputs["train"].take(validation.rows), validation.system
    for name, inputs in experiment.inputs.items():
        if name != "train":
            fitted.warn_of_unknown_groups(inputs.pairs)
            fitted.task.warn_of_unseen(inputs.pairs, f"the {name} set")
            found[name] = inputs, System(fitted.task, fitted.predict(inputs))
    held = {name: HeldOut.of(inputs.pairs, system) for name, (inputs, system) in found.items()}
    folds = {"dev": validation.split.parts} if validation and validation.rows.all() else {}
    metrics = {
        name: each.scores(experiment.metric, cosines_of(found[name][0]), folds.get(name))
        for name, each in held.items()
    }
    if dev := metrics.get("dev"):
        dev["split_by"] = validation.split.by if validation else "given"
        if validation and validation.reason:
            dev["reason"] = "; ".join(filter(None, [dev.get("reason"), validation.reason]))
    return held, metrics
