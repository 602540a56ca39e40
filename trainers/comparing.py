"""`compare`: encoders against trainers, on the same rows, with confidence intervals."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, EmbedcacheError, ModelError, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder, staged
from embedcache.tables import Reader
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, is_given, sources_of, take_reader
from trainers.evaluation import intervals
from trainers.evaluation.weighted import System, choose_metric, merit
from trainers.experiments import contenders
from trainers.experiments.fitting import Validation, cross_validate, make_folds
from trainers.experiments.held_out import HeldOut
from trainers.experiments.preparing import Dataset, Experiment, describe_call, task_under
from trainers.models.base import Context
from trainers.models.settings import make_settings, trainer_class
from trainers.models.taught import warn_of_taught_rows
from trainers.reports import comparison
from trainers.tasks import task_of
from trainers.training import make_run

log = logging.getLogger(__name__)

_REPORT = "report.json"
_WINNER = "best"


def compare(
    encoders: Sequence[PathLike],
    trainers: Sequence[str],
    train: Data,
    test: Data | None = None,
    *,
    out: PathLike,
    cv: int | None = None,
    seeds: int = 1,
    resamples: int = 1000,
    metric: str | None = None,
    settings: Mapping[str, Any] | None = None,
    prompts: Mapping[Any, str | Sequence[str]] | None = None,
    shards: PathLike | None = None,
    task: str | None = None,
    target: str | None = None,
    reader: Reader | None = None,
    drop_leaks: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    command: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Score every encoder with every trainer; write a report, and the winner as a run, to `out`.

    Without `test`, the training rows are scored in `cv` folds. An encoder that fails is listed
    under `failed`, and the rest go on. With no `trainers`, they are `linear` and, where it suits
    the task, `cosine`. Each of `settings` goes to the trainers that have it, or as `linear.penalty`
    to one. `prompts` gives an encoder its own prompt, or several to compare.
    """
    given = {name: x for name, x in locals().items() if name not in ("flags", "command")} | flags
    started, command = time.monotonic(), command or describe_call("compare", given)
    if is_given(test) and cv:
        raise UsageError("give --test or --cv, not both.")
    if "siamese" in trainers:
        raise UsageError(
            "compare keeps encoders frozen; fine-tune first, then give it as a --model."
        )
    root, reader = Cache(shards).shards, take_reader(reader, flags)
    check_folder(out, overwrite, _REPORT, [*sources_of(train), *sources_of(test), root])
    entrants = contenders.encoders(encoders, prompts or {}, flags)
    data = Dataset.read({"train": train, "test": test}, reader, target, task, drop_leaks)
    pairs = data.parts["train"]
    kind = task_of(pairs)
    changes = contenders.trainers(trainers, settings or {}, kind, pairs)
    chosen = {name: make_settings(name, None, own, pairs) for name, own in changes.items()}
    tasks = {name: task_under(changes[name], own, kind, pairs) for name, own in chosen.items()}
    kind = next(iter(tasks.values()))
    if any(each.classes != kind.classes for each in tasks.values()):
        raise UsageError("the trainers differ in their positive class; set it for all of them.")
    metric, scored = choose_metric(metric, kind, pairs), data.parts.get("test", pairs)
    if "test" in data.parts:
        kind.warn_of_unseen(scored, "the test set")
        split, folds = None, np.repeat([-1, 0], [len(pairs), len(scored)])
    else:
        split = make_folds(pairs, cv or min(5, len(pairs)), seed=0)
        folds = split.parts

    rows, systems, failed = list[dict[str, Any]](), [], []
    winner: Experiment | None = None
    for entrant in entrants:
        try:
            inputs, space, costs = entrant.encode(data.everything, shards, device, progress)
        except EmbedcacheError as error:
            log.warning("%s is left out: %s", entrant.name, error)
            failed.append({"model": entrant.name, "error": str(error)})
            continue
        warn_of_taught_rows([space.origin.source], data.parts)
        for name, own in chosen.items():
            needs = trainer_class(name).needs(own)
            if needs == "words" and space.origin.kind != "words":
                failed.append({"model": entrant.name, "error": f"{name} needs word vectors."})
                continue
            words = (
                model_files.load_words(space.origin, entrant.model) if needs == "words" else None
            )
            context = Context(tasks[name], 0, device, words)
            runs = [
                cross_validate(trainer_class(name), own, replace(context, seed=n), inputs, folds)
                for n in range(seeds)
            ]
            row: dict[str, Any] = {"model": entrant.name, "trainer": name, "space": space.id}
            row |= {"prompt": space.spec.prompt} | _figures(metric, runs, scored) | costs
            if all(merit(metric, row[metric]) > merit(metric, each[metric]) for each in rows):
                winner = Experiment(
                    trainer=name,
                    preset=None,
                    changes=changes[name],
                    context=context,
                    metric=metric,
                    data=data,
                    spaces=[] if needs == "text" else [space],
                    inputs=data.divide(inputs),
                    shards=root,
                    out=None,
                    overwrite=False,
                    command=command,
                    started=started,
                )
            rows.append(row)
            systems.append(runs)
    if winner is None:
        reason = failed[0]["error"] if failed else "no --model was given."
        raise ModelError(f"nothing could be compared: {reason}")

    order = sorted(range(len(rows)), key=lambda number: -merit(metric, rows[number][metric]))
    best = HeldOut.of(scored, systems[order[0]][0])
    draws, by = intervals.bootstrap(kind, systems, scored, resamples, metric) or (None, None)
    for number, row in enumerate(rows):
        row["interval"] = row["p_vs_best"] = None
        if draws is not None:
            row["interval"] = best.interval(metric, draws[number])
            if number != order[0]:
                row["p_vs_best"] = intervals.p_value(draws[order[0]], draws[number])
    result = {
        "task": kind.name,
        "metric": metric,
        "method": f"{folds.max() + 1}-fold cross-validation" if split else "a test set",
        "split_by": split.by if split else "given",
        "resampled_by": by,
        "pairs": len(scored),
        "seeds": seeds,
        "resamples": resamples,
        "settings": {
            name: {key: getattr(chosen[name], key) for key in changes[name]} for name in chosen
        },
        "results": [rows[number] for number in order],
        "failed": failed,
        "worst": best.worst(),
        "run": str(Path(out, _WINNER)),
    }
    validation = Validation(folds >= 0, best.system, split).choosing(len(rows)) if split else None
    with staged(out, folder=True) as draft:
        make_run(replace(winner, out=draft / _WINNER), validation)
        (draft / _REPORT).write_text(text := json.dumps(result, indent=1) + "\n")
        (draft / "report.html").write_bytes(comparison.render(result))
    return json.loads(text)


def _figures(metric: str, runs: list[System], pairs: Pairs) -> dict[str, Any]:
    scores = [system.score(pairs) for system in runs]

    def mean(parts: Sequence[Mapping[str, Any]], name: str = metric) -> float:
        return float(np.mean([part.get(name) or 0.0 for part in parts]))

    groups = {
        name: mean([each["groups"][name] for each in scores])
        if pairs.task != "score" or metric == "mse" or np.ptp(pairs.labels[pairs.groups == name])
        else None
        for name in scores[0].get("groups", ())
    }
    others = [name for name, value in scores[0].items() if type(value) is float]
    return {
        **{name: mean(scores, name) for name in [metric, runs[0].task.metric, *others]},
        "by_seed": [each.get(metric) for each in scores],
        "groups": groups,
    }
