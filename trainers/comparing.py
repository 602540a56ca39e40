"""`compare`: encoders against trainers, on the same pairs, with confidence intervals."""

from __future__ import annotations

import json
import logging
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np

import embedcache
from embedcache import EmbedcacheError, ModelError, Space, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike, check_folder, staged, user_cache
from embedcache.keys import Entry, text_of
from embedcache.tables import Reader
from trainers.data.pairs import Data, Pairs, is_given, sources_of, take_reader
from trainers.evaluation import intervals
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.models import suits
from trainers.models.base import Context
from trainers.models.settings import check_suits, make_settings, trainer_class
from trainers.reports import comparison
from trainers.tasks import Task, task_of
from trainers.training import check_held_out, fit, read_parts
from trainers.validation import assign_folds, out_of_fold

log = logging.getLogger(__name__)

_REPORT = "report.json"
_WORST = 15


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
    shards: PathLike | None = None,
    task: str | None = None,
    target: str | None = None,
    reader: Reader | None = None,
    drop_leaks: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Score every encoder with every trainer, and write report.json and report.html to `out`.

    Without `test`, the training pairs are scored in `cv` folds. An encoder that fails is listed
    under `failed`, and the rest go on. With no `trainers`, they are `linear` and, where it suits
    the task, `cosine`.
    """
    if is_given(test) and cv:
        raise UsageError("give --test or --cv, not both.")
    if "siamese" in trainers:
        raise UsageError(
            "compare keeps encoders frozen; fine-tune first, then give it as a --model."
        )
    kept = [*sources_of(train), *sources_of(test), embedcache.Cache(shards).shards]
    check_folder(out, overwrite, _REPORT, kept)
    parts = read_parts({"train": train, "test": test}, take_reader(reader, flags), target, task)
    pairs = check_held_out(parts, drop_leaks)[0]
    kind = task_of(pairs)
    usual = [
        n for n in ("cosine", "linear") if suits(n, kind.name, len(kind.classes), pairs.paired)
    ]
    settings = {name: make_settings(name, None, {}, pairs) for name in trainers or usual}
    for name in settings:
        check_suits(name, kind, pairs.paired)
    if "test" in parts:
        kind.warn_of_unseen(parts["test"], "the test set")
        scored, method, split_by = parts["test"], "a test set", "given"
        folds = np.repeat([-1, 0], [len(pairs), len(scored)])
        pairs = Pairs(pairs.rows + scored.rows, pairs.target)
    else:
        split = assign_folds(pairs, cv or 5, seed=0)
        split.warn("The folds are split")
        scored, folds, split_by = pairs, split.parts, split.by
        method = f"{folds.max() + 1}-fold cross-validation"

    rows, systems, failed = [], [], []
    for encoder in dict.fromkeys(map(str, encoders)):
        try:
            inputs, space, costs = _encode(
                pairs, shards, encoder, device, progress=progress, **flags
            )
        except EmbedcacheError as error:
            log.warning("%s is left out: %s", encoder, error)
            failed.append({"model": encoder, "error": str(error)})
            continue
        for name, chosen in settings.items():
            reads_words = trainer_class(name).needs(chosen) == "words"
            if reads_words and space.origin.kind != "words":
                failed.append({"model": encoder, "error": f"{name} needs word vectors."})
                continue
            words = model_files.load_words(space.origin, encoder) if reads_words else None
            runs = [
                _predict(name, chosen, inputs, folds, Context(kind, seed, device, words))
                for seed in range(seeds)
            ]
            systems.append(runs)
            about: dict[str, Any] = {"model": encoder, "trainer": name, "space": space.id}
            rows.append(about | _figures(kind, runs, scored) | costs)
    if not rows:
        reason = failed[0]["error"] if failed else "no --model was given."
        raise ModelError(f"nothing could be compared: {reason}")

    order = sorted(range(len(rows)), key=lambda number: -rows[number][kind.metric])
    draws, resampled_by = intervals.bootstrap(kind, systems, scored, resamples) or (None, None)
    for number, row in enumerate(rows):
        row["interval"] = row["p_vs_best"] = None
        if draws is not None:
            row["interval"] = intervals.interval(draws[number])
            if number != order[0]:
                row["p_vs_best"] = intervals.p_value(draws[order[0]], draws[number])
    result = {
        "task": kind.name,
        "metric": kind.metric,
        "method": method,
        "split_by": split_by,
        "resampled_by": resampled_by,
        "pairs": len(scored),
        "seeds": seeds,
        "resamples": resamples,
        "results": [rows[number] for number in order],
        "failed": failed,
        "worst": _worst(kind, np.mean(systems[order[0]], axis=0), scored),
    }
    with staged(out, folder=True) as draft:
        (draft / _REPORT).write_text(json.dumps(result, indent=1) + "\n")
        (draft / "report.html").write_text(comparison.render(result), encoding="utf-8")
    return result


def _encode(
    pairs: Pairs, shards: PathLike | None, encoder: str, device: str, **flags: Any
) -> tuple[Inputs, Space, dict[str, Any]]:
    entries = (Entry(text, row.place) for row in pairs.rows for text in row.texts)
    built = embedcache.build(entries, shards, encoder, device=device, trial=True, **flags)
    [space] = embedcache.spaces(shards, space=built.spaces)
    [stored] = [each for each in embedcache.info(shards)["spaces"] if each["id"] == space.id]
    # No text is encoded twice, so a speed is remembered from the time that they were.
    key = repr((space.id, platform.node(), device, pairs.digest))
    note = user_cache() / "speeds" / sha256(key.encode()).hexdigest()
    speed = None
    with suppress(OSError, ValueError):
        if built.encoded * 2 >= built.unique:
            speed = round(built.encoded / (built.encode_seconds or built.seconds), 1)
            with staged(note) as draft:
                draft.write_text(str(speed))
        speed = float(note.read_text())
    disk = round(stored["bytes"] * built.unique / stored["vectors"])
    inputs = choosing.gather(choosing.Choice(shards), pairs, [space])
    return inputs, space, {"dim": space.spec.dim, "texts_per_second": speed, "bytes": disk}


def _predict(
    name: str, settings: Any, inputs: Inputs, folds: np.ndarray, context: Context
) -> np.ndarray:
    def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
        train = inputs.take(inside)
        trainer, _ = fit(trainer_class(name), settings, context, train, None, validate=False)
        return trainer.predict(inputs.take(held))

    return out_of_fold(folds, fit_predict)


def _figures(task: Task, runs: list[np.ndarray], pairs: Pairs) -> dict[str, Any]:
    scores = [task.score(values, pairs) for values in runs]

    def mean(parts: Sequence[Mapping[str, Any]], metric: str = task.metric) -> float:
        return float(np.mean([part[metric] or 0.0 for part in parts]))

    groups = {
        name: mean([each["groups"][name] for each in scores])
        if task.classes or np.ptp(pairs.labels[pairs.groups == name])
        else None
        for name in scores[0].get("groups", ())
    }
    others = [name for name, value in scores[0].items() if task.classes and type(value) is float]
    return {
        **{metric: mean(scores, metric) for metric in [task.metric, *others]},
        "by_seed": [each[task.metric] for each in scores],
        "groups": groups,
    }


def _worst(task: Task, values: np.ndarray, pairs: Pairs) -> list[dict[str, Any]]:
    order = np.argsort(-task.losses(values, task.truth(pairs)), kind="stable")[:_WORST]
    return [
        {
            "id": row.id or row.place,
            "texts": list(map(text_of, row.texts)),
            "label": row.label,
            "prediction": value,
        }
        for row, value in zip(pairs.take(order).rows, task.decide(values[order]), strict=True)
    ]
