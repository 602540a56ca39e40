"""`compare`: encoders against trainers, on the same rows, with confidence intervals."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import EmbedcacheError, ModelError, UsageError
from embedcache.encoders import model_files
from embedcache.files import Output
from trainers import pacing
from trainers.api import contenders
from trainers.api.experiment import Experiment
from trainers.api.options import Compare, verb
from trainers.api.training import dev_split, save
from trainers.api.vectors import Choice
from trainers.data.reading import sources_of
from trainers.metrics import Metric
from trainers.models.base import Resources
from trainers.models.settings import make_settings, model_class
from trainers.predictions import Predictions
from trainers.reports import comparison
from trainers.runs.held_out import HeldOut
from trainers.runs.record import owned_files
from trainers.selection.bootstrap import units_of
from trainers.selection.cross_fit import FOLDS, given_folds, usual_split
from trainers.selection.rank import rank
from trainers.selection.search import Search, Trial, mean
from trainers.selection.validation import validate

log = logging.getLogger(__name__)

_REPORT, _PAGE, _WINNER = "report.json", "report.html", "best"


@verb(Compare)
def compare(options: Compare) -> dict[str, Any]:
    """Score every encoder with every trainer; write a report, and the winner as a run, to `out`.

    Cross-validation on the training rows, in `cv` folds, picks the winner; any `test` rows are only
    reported. `picked_by` is the figure that ranked a result; the winner's own score is from rows
    that had no part in that choice. An encoder that fails is listed under `failed`.

    With no `trainers`, they are `linear` and, where it suits the task, `cosine`. Each of `settings`
    goes to the trainers that have it, or as `linear.penalty` to one. `prompts` gives an encoder its
    own prompt, or several to compare.
    """
    if "siamese" in options.trainers:
        raise UsageError(
            "compare keeps encoders frozen; fine-tune first, then give it as a --model."
        )
    experiment = Experiment(options, options.command or options.call("compare"))
    inputs = [*sources_of(options.train), *sources_of(options.test), experiment.shards]
    output = Output(options.out, options.overwrite, inputs, _owned_files)
    for name in options.trainers:
        model_class(name)
    encoders = contenders.encoders(options.encoders, options.prompts or {}, options.flags)
    experiment.read({"train": options.train, "test": options.test}, options.trainers, False)
    pairs, metric, test = experiment.rows["train"], experiment.metric, "test" in experiment.rows
    changes = contenders.trainers(options.trainers, options.settings or {}, experiment.task, pairs)
    failed: list[dict[str, str]] = []
    trials = list(_trials(experiment, options, encoders, changes, failed))
    if not trials:
        reason = failed[0]["error"] if failed else "no --model was given."
        raise ModelError(f"nothing could be compared: {reason}")
    if len({trial.pipelines[0].task.positive for trial in trials}) > 1:
        raise UsageError("the trainers differ in their positive class; set it for all of them.")

    count = options.cv or min(FOLDS, len(pairs))
    folds = usual_split(pairs, 0) if test and not options.cv else given_folds(pairs, count, 0)
    search = Search(trials, metric, count, folds)
    with pacing.progress(options.progress):
        split = dev_split(experiment, search.best, None if test else count)
        with pacing.part("Comparing", 0.9 if test else 1):
            validated = validate(search, experiment.data, split, not options.drop_leaks)
        ranked = pacing.steps(search.ranked, "Scoring the test rows")
        systems = [_on_test(x.trial, experiment) if test else x.result for x in ranked]
    if not test and "dev" in validated.parts and len(systems) > 1:
        # The best of several scores is too high, so the winner's repeats the choice in folds.
        systems[0] = [validated.parts["dev"].predictions]
    failed += [{"model": x.about["model"], "error": str(error)} for x, error in search.refused]

    scored = systems[0][0]
    units = units_of(scored.pairs, metric.within_queries)
    standings = rank(metric, systems, units.units, options.resamples)
    rows: list[dict[str, Any]] = [
        each.trial.about
        | _figures(metric, seeds)
        | {"picked_by": mean(metric, each.result), "interval": x.interval, "p_vs_best": x.p_value}
        for each, seeds, x in zip(search.ranked, systems, standings, strict=True)
    ]
    worst = HeldOut.of(scored, units.units, experiment.keeps_texts(scored.pairs)).worst()
    result = {
        "task": experiment.task.name,
        "metric": metric.name,
        "method": "a test set" if test else f"{len(folds)}-fold cross-validation",
        "split_by": "given" if test else folds.by,
        "resampled_by": units.by if any(x.interval or x.gap for x in standings) else None,
        "pairs": len(scored),
        "seeds": options.seeds,
        "resamples": options.resamples,
        "settings": {
            name: {key: getattr(make_settings(name, None, own, pairs), key) for key in own}
            for name, own in changes.items()
        },
        "results": rows,
        **{name: part.scores for name, part in validated.parts.items()},
        "failed": failed,
        "worst": list(worst.values()),
        "run": str(Path(options.out, _WINNER)),
    }
    result |= {} if options.drop_leaks else {"keep_leaks": True}
    winner = {
        "trainer": (name := rows[0]["trainer"]),
        "preset": None,
        "changed": sorted(changes[name]),
    }
    with output.writing() as draft:
        save(experiment, validated, Output(draft / _WINNER, owned=owned_files), winner)
        (draft / _REPORT).write_text(text := json.dumps(result, indent=1) + "\n")
        (draft / _PAGE).write_bytes(comparison.render(result))
    return dict(json.loads(text))


def _trials(
    experiment: Experiment,
    options: Compare,
    encoders: Sequence[contenders.Encoder],
    changes: dict[str, dict[str, Any]],
    failed: list[dict[str, str]],
) -> Iterator[Trial]:
    """Encode, and pair each encoder with each trainer. What cannot be is added to `failed`."""
    encoded = []
    for encoder in encoders:
        try:
            encoded.append(
                (encoder, *encoder.encode(experiment.everything, experiment.task, options))
            )
        except EmbedcacheError as error:
            log.warning("%s is left out: %s", encoder.name, error)
            failed.append({"model": encoder.name, "error": str(error)})
    experiment.gather(Choice(options.shards), list({x.id: x for _, x, _ in encoded}.values()))
    for encoder, space, costs in encoded:
        for name, own in changes.items():
            settings, words = make_settings(name, None, own, experiment.rows["train"]), None
            if model_class(name).needs(settings) == "words":
                if space.origin.kind != "words":
                    failed.append({"model": encoder.name, "error": f"{name} needs word vectors."})
                    continue
                words = model_files.load_words(space.origin, encoder.model)
            seeds = (Resources(seed, options.device, words) for seed in range(options.seeds))
            about = {"model": encoder.name, "trainer": name, "space": space.id}
            about |= {"prompt": space.spec.prompt} | costs
            yield Trial(about, [experiment.pipeline(name, settings, [space], x) for x in seeds])


def _on_test(trial: Trial, experiment: Experiment) -> list[Predictions]:
    train, test = experiment.data["train"], experiment.data["test"]
    seeds = [pipeline.again().fit(train).predict(test) for pipeline in trial.pipelines]
    return [x.take(~x.seen) if experiment.options.drop_leaks else x.keeping_leaks() for x in seeds]


def _figures(metric: Metric, seeds: list[Predictions]) -> dict[str, Any]:
    """Means over the seeds. Constant predictions count as 0, where the labels vary."""
    first, groups = seeds[0], {}
    for name, outcome in first.by_group.items() if list(first.by_group) != [""] else ():
        values = [metric.value(each.by_group[name]) or 0.0 for each in seeds]
        defined = not metric.is_correlation or np.ptp(outcome.truth)
        groups[name] = float(np.mean(values)) if defined else None
    means = {x.name: mean(x, seeds) or 0.0 for x in first.metrics}
    by_seed = [each.score(metric) for each in seeds]
    return {metric.name: 0.0} | means | {"by_seed": by_seed, "groups": groups}


def _owned_files(folder: Path) -> list[str] | None:
    try:
        is_ours = json.loads((folder / _REPORT).read_bytes()).keys() >= {"results", "resampled_by"}
    except (OSError, ValueError, AttributeError):
        return None
    run = [f"{_WINNER}/{name}" for name in owned_files(folder / _WINNER) or ()]
    return [_REPORT, _PAGE, *run] if is_ours else None
