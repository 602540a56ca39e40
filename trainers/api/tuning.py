"""`tune`: a search of a trainer's settings in cross-validation."""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from embedcache import UsageError
from trainers import pacing
from trainers.api.options import Tune, verb
from trainers.api.preparing import Training
from trainers.api.training import about, checkpoints, dev_split, save
from trainers.metrics import METRICS
from trainers.reports import wording
from trainers.selection.cross_fit import cost_of, given_folds
from trainers.selection.search import Search, Trial, mean
from trainers.selection.validation import validate

log = logging.getLogger(__name__)

MAX_TRIALS = 10_000
_HOLD_COMMAS = ("features", "layers", "class_weight", "positive", "model")
_REFIT = 0.1  # The share of the budget that is left for the last fit.


@verb(Tune)
def tune(options: Tune) -> dict[str, Any]:
    """Cross-validate settings on the training rows, and save the best as `train` would.

    `search` maps settings to their values, of which every combination is tried in `cv` folds; it
    defaults to the trainer's own. `budget` is in seconds, but the first trial is always finished.
    Without `dev`, the dev score comes from repeating the search without the scored rows. The report
    is `train`'s, with the winner's settings as `best` and every trial in `tuned`.
    """
    if not options.budget >= 0:
        raise UsageError(f"the budget is {options.budget}; give a number of seconds.")
    given = {name.replace("-", "_"): values for name, values in (options.search or {}).items()}
    fixed = {name.replace("-", "_") for name in options.settings or ()}
    if both := sorted(fixed & {*given}):
        raise UsageError(f"{both[0]} is both set and searched; drop its --set or its --try.")
    if "positive" in given:
        raise UsageError(
            "the positive class changes what the scores mean; name one with --positive."
        )
    variants = grid(
        {name: _values_of(name, values) for name, values in given.items()}, options.seed
    )
    experiment = Training.of(options, "tune", variants)
    pairs, settings = experiment.rows["train"], experiment.settings()
    if not given:
        usual = experiment.kind.search_for(settings, pairs)
        usual = {name: values for name, values in usual.items() if name not in fixed}
        variants = [{name: getattr(settings, name) for name in usual}, *grid(usual, options.seed)]
    with checkpoints(experiment), pacing.progress(options.progress):
        trials, folds = _trials(experiment, variants), given_folds(pairs, options.cv, options.seed)
        split = dev_split(experiment, trials[0].pipelines[0], None, options.cv)
        seconds = (1 - _REFIT) * options.budget / (1 + cost_of(split))
        search = Search(trials, experiment.metric, options.cv, folds, seconds)
        validated = validate(search, experiment.data, split, not options.drop_leaks)
        rows = _table(search, experiment)
        if untried := len(trials) - len(rows):
            log.info("The budget is spent after %d of %d settings.", len(rows), len(trials))
        fields = about(experiment, rows[0]["set"]) | {"tuned": rows}
        report = save(experiment, validated, experiment.output, fields)
    return report | {"best": rows[0]["set"], "tuned": rows, "untried": untried}


def grid(search: Mapping[str, Sequence[Any]], seed: int) -> list[dict[str, Any]]:
    """Every combination. Those of several settings are shuffled, lest a budget favour a corner."""
    if empty := [name for name, values in search.items() if not values]:
        raise UsageError(f"no value of {empty[0]} is given to try; give some, or leave it out.")
    if (count := math.prod(map(len, search.values()))) > MAX_TRIALS:
        raise UsageError(f"that is {count:,} combinations, and at most {MAX_TRIALS:,} are tried.")
    trials = [dict(zip(search, values, strict=True)) for values in product(*search.values())]
    return random.Random(int(seed)).sample(trials, count) if len(search) > 1 else trials


def _values_of(name: str, given: Any) -> list[Any]:
    """A setting's values to try. A string may list them, unless one value holds commas."""
    items = [given] if isinstance(given, str | int | float | None) else list(given)
    if name in _HOLD_COMMAS:
        return items
    return [x for item in items for x in (item.split(",") if isinstance(item, str) else [item])]


def _trials(experiment: Training, variants: list[dict[str, Any]]) -> list[Trial]:
    """Without repeats, and with those that share their features next to each other."""
    by_recipe: dict[str, dict[Any, Trial]] = {}
    for changes in variants:
        pipeline = experiment.pipeline_with(changes)
        trial = Trial({name: getattr(pipeline.settings, name) for name in changes}, [pipeline])
        by_recipe.setdefault(repr(pipeline.recipe), {}).setdefault(pipeline.settings, trial)
    return [trial for own in by_recipe.values() for trial in own.values()]


def _table(search: Search, experiment: Training) -> list[dict[str, Any]]:
    metrics = experiment.metric, METRICS[experiment.task.loss_metric]
    rows: list[dict[str, Any]] = [
        {"set": each.trial.about}
        | {metric.name: mean(metric, each.result) for metric in metrics}
        | {"seconds": each.seconds}
        for each in search.ranked
    ]
    for trial, error in search.refused:
        log.warning("%s failed: %s", wording.settings(trial.about), error)
        rows.append({"set": trial.about, metrics[0].name: None, "error": str(error)})
    return rows
