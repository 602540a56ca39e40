"""`tune`: a search of a trainer's settings in cross-validation."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tqdm import tqdm

from embedcache import InputError, UsageError
from trainers.data.reading import Data
from trainers.evaluation.weighted import System, merit
from trainers.experiments.fitting import Validation, cross_validate, make_folds
from trainers.experiments.preparing import Experiment, describe_call, prepare
from trainers.experiments.searches import default_search, grid, values_of
from trainers.models.base import OutOfTime
from trainers.models.on_features import OnFeatures
from trainers.reports import wording
from trainers.training import make_run
from trainers.validation import Split

log = logging.getLogger(__name__)

_REFIT = 2.0  # A fit to all the rows takes at most about this many times one fold's time.


class _Trial(NamedTuple):
    changes: dict[str, Any]
    settings: Any
    recipe: Any  # Equal for the trials that share their features.


def tune(
    trainer: str,
    train: Data,
    dev: Data | None = None,
    test: Data | None = None,
    *,
    search: Mapping[str, Any] | None = None,
    budget: float = 300.0,
    cv: int = 5,
    command: str | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Cross-validate settings on the training rows, and save the best as `train` would.

    `search` maps settings to their values, of which every combination is tried; it defaults to the
    trainer's own. `budget` is in seconds, but the first trial is always finished. The dev and test
    rows are scored once, by the winner. The other keywords are `train`'s, and the report is too,
    with the winner's settings as `best` and every trial in `tuned`.
    """
    call = {"trainer": trainer, "train": train, "dev": dev, "test": test, "search": search}
    command = command or describe_call("tune", call | {"budget": budget, "cv": cv} | keywords)
    if not budget >= 0:
        raise UsageError(f"the budget is {budget}; give a number of seconds.")
    named = {name.replace("-", "_"): values for name, values in (search or {}).items()}
    search = {name: values_of(name, values) for name, values in named.items()}
    fixed = {name.replace("-", "_") for name in keywords.get("settings") or ()}
    if both := sorted(fixed & {*search}):
        raise UsageError(f"{both[0]} is both set and searched; drop its --set or its --try.")
    if "positive" in search:
        raise UsageError(
            "the positive class changes what the scores mean; name one with --positive."
        )
    variants = grid(search, keywords.get("seed", 0))
    experiment = prepare(trainer, train, dev, test, command=command, variants=variants, **keywords)
    pairs, seed = experiment.data.parts["train"], experiment.context.seed
    if not search:
        usual = default_search(trainer, experiment.settings, pairs)
        search = {name: values for name, values in usual.items() if name not in fixed}
        variants = [{name: getattr(experiment.settings, name) for name in search}]
        variants += grid(search, seed)
    trials, split = _trials(experiment, variants), make_folds(pairs, cv, seed)
    rows, best, system = _search(experiment, trials, split, budget)
    winner = experiment.changed(best)
    if winner.kind.needs(winner.settings) == "text":
        winner = replace(winner, spaces=[])
    folds = Validation(split.parts >= 0, system, split).choosing(len(rows))
    report = make_run(winner, None if "dev" in winner.inputs else folds, rows)
    return report | {"best": rows[0]["set"], "tuned": rows, "untried": len(trials) - len(rows)}


def _trials(experiment: Experiment, variants: list[dict[str, Any]]) -> list[_Trial]:
    """Without repeats, and with those that share their features next to each other."""
    found: dict[Any, _Trial] = {}
    for changes in variants:
        own = experiment.changed(changes)
        model = own.kind(settings := own.settings, own.context)
        recipe = model.recipe() if isinstance(model, OnFeatures) else None
        found.setdefault(settings, _Trial(changes, settings, (recipe, settings.holdout)))
    recipes = list(dict.fromkeys(trial.recipe for trial in found.values()))
    return sorted(found.values(), key=lambda trial: recipes.index(trial.recipe))


def _search(
    experiment: Experiment, trials: list[_Trial], split: Split, budget: float
) -> tuple[list[dict[str, Any]], dict[str, Any], System]:
    """Return a row for each trial, best first, and the best one's changes and predictions."""
    inputs, metric = experiment.inputs["train"], experiment.metric
    deadline, memo = time.monotonic() + budget, dict[Any, Any]()
    rows: list[dict[str, Any]] = []
    best: tuple[dict[str, Any], dict[str, Any], System] | None = None
    errors, recipe, refit = [], None, 0.0

    def rank(row: dict[str, Any]) -> tuple[float, float]:
        """Ties, which accuracy often has, go to the lower loss."""
        loss = "log_loss" if experiment.context.task.classes else "mse"
        return merit(metric, row[metric]), merit(loss, row.get(loss))

    hidden = None if experiment.context.progress else True
    for trial in tqdm(trials, unit="trial", disable=hidden, leave=False):
        if trial.recipe != recipe:
            memo, recipe = {}, trial.recipe
        context = experiment.changed(trial.changes).context
        context = replace(context, memo=memo, progress=False, deadline=best and deadline - refit)
        values = {name: getattr(trial.settings, name) for name in trial.changes}
        row: dict[str, Any] = {"set": values, metric: None}
        started = time.monotonic()
        try:
            system = cross_validate(experiment.kind, trial.settings, context, inputs, split.parts)
        except OutOfTime:
            log.info("The budget is spent after %d of %d settings.", len(rows), len(trials))
            break
        except (UsageError, InputError) as error:
            log.warning("%s failed: %s", wording.settings(values), error)
            errors.append(error)
            rows.append(row | {"error": str(error)})
            continue
        seconds, scores = time.monotonic() - started, system.score(inputs.pairs)
        row |= {name: scores[name] for name in (metric, "mse", "log_loss") if name in scores}
        rows.append(row | {"seconds": round(seconds, 2)})
        refit = max(refit, _REFIT * seconds / (split.parts.max() + 1))
        if best is None or rank(row) > rank(best[0]):
            best = row, trial.changes, system
    if best is None:
        raise errors[0]
    return sorted(rows, key=rank, reverse=True), *best[1:]
