"""`data review`: the rows to look at first, each with its reason."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from embedcache import Cache, InputError, MissingVectors, UsageError
from embedcache.keys import text_of
from embedcache.lookup import taught_rows
from embedcache.tables import PREDICTION, Reader, Row
from trainers import pacing
from trainers.api import vectors
from trainers.api.experiment import MIN_ROWS
from trainers.api.options import Review, verb
from trainers.api.starting import first_rows, label_columns, with_text_column
from trainers.auditing import doubts
from trainers.auditing.doubts import Doubt
from trainers.data import classes
from trainers.data.checks import check_alike
from trainers.data.fields import infer_fields
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    Data,
    check_labelling,
    read_pairs,
    read_rows,
    sources_of,
    take_reader,
    to_pairs,
)
from trainers.data.splits import assign_folds
from trainers.data.votes import long_form
from trainers.data.writing import table_output, write_examples
from trainers.dataset import Dataset
from trainers.models.base import Resources
from trainers.models.linear import Linear
from trainers.models.ordinal import expected_disagreement
from trainers.models.settings import make_settings
from trainers.pipeline import NO_ROWS, Pipeline
from trainers.predictions import Predictions
from trainers.runs.loading import OpenRun
from trainers.scoring import Scorer
from trainers.selection.baselines import baseline_for
from trainers.selection.cross_fit import FOLDS, cross_fit
from trainers.tasks import task_of

log = logging.getLogger(__name__)


@verb(Review)
def review(options: Review) -> dict[str, Any]:
    """Find the `k` rows to look at first, and write them to `out` with their own columns.

    Labelled rows are chosen for split votes, or a label far from an out-of-fold prediction, and
    unlabelled ones as the least certain, without near-duplicates. The vectors are the run's, or
    are picked as in `train`. The report lists the chosen `rows`.

    With no labels and no run, the rows are chosen to cover the data and each of any `classes`, and
    get an empty column `label`. Once that is filled in, `out` is a training file.
    """
    data, k, task, scorer = options.data, options.k, options.task, options.run
    if k < 1:
        raise UsageError(f"k is {k}; ask for one row or more.")
    listed = [options.classes] if isinstance(options.classes, str | os.PathLike) else []
    inputs = [*sources_of(data), *listed]
    output = None if options.out is None else table_output(options.out, options.overwrite, inputs)
    reader = take_reader(options.reader, options.flags)
    if scorer is not None:
        if options.space or options.flags:
            raise UsageError("a run has its own vectors; drop --space and the encoder's flags.")
        how: Any = {name: getattr(options, name) for name in ("model", "device", "progress")}
        scorer = (
            scorer if isinstance(scorer, Scorer) else Scorer.load(scorer, options.shards, **how)
        )
        if task not in (None, scorer.task.name):
            raise UsageError(f"the run's task is {scorer.task.name}; drop --task.")
        task, reader = scorer.task.name, scorer.opened.reader(reader, data, labels=True)
    labelled, unlabelled, has_column = _read(
        data, reader, options.target, task, scorer and scorer.opened.run.target
    )
    if not labelled and scorer is None:
        return first_rows(Pairs(unlabelled), options, reader, output, has_column)
    if options.classes is not None:
        raise UsageError(
            "--classes is for rows of which none has a label, and does not go with --run. Drop it, "
            "and give --run a run that was trained with it."
        )
    pairs = Pairs(labelled.rows + unlabelled, labelled.target)
    known = np.arange(len(pairs)) < len(labelled)
    reasons = [doubts.split_votes(pairs, labelled.task)]
    found: Predictions | None
    try:
        with pacing.progress(options.progress):
            dataset, found, by, asked, spread = _predict(pairs, known, scorer, options, reader)
    except MissingVectors:
        if scorer or options.shards or options.space or options.model or options.flags:
            raise
        if not reasons[0].holds.any():
            raise
        log.warning(
            "No vectors are cached, so rows are chosen by their votes alone. To check the labels "
            "against predictions too, pass --model with --encode-missing, or --run."
        )
        by, found, queues, spare = None, None, [_ranked(reasons[0], reasons[0].holds)], list[int]()
    else:
        assert found is not None
        queues, spare = [], []
        if known.any() and found.seen[known].all():
            raise InputError(
                "the encoder was fine-tuned on these rows, so its vectors repeat their labels; "
                "review them with another --model."
            )
        if (known := known & ~found.seen).any():
            reasons.append(far := doubts.far_labels(pairs, known, found))
            queues = [_ranked(far, far.holds), _ranked(reasons[0], reasons[0].holds, far)]
            spare = _ranked(far, known)
        if asked.any():
            reasons.append(doubts.uncertain(found, asked, spread))
            distinct = doubts.without_near_duplicates(_ranked(reasons[-1], asked), dataset)
            queues.append(list(islice(distinct, k)))
    chosen = list(dict.fromkeys(chain(_in_turn(queues), spare)))[:k]
    rows = [_describe(pairs.rows[at], at, reasons, found) for at in chosen]
    if output:
        added = [name for name in ("reason", PREDICTION, "place") if found or name != PREDICTION]
        columns = {name: [row[name] for row in rows] for name in added}
        batch = pairs.take(chosen)
        if scorer and not labelled:  # The next batch is trained on beside the first.
            run = scorer.opened.run
            if not has_column:
                columns |= {name: [None] * len(rows) for name in label_columns(run)}
            if reader.options.column and "column" not in run.columns and not run.fields:
                batch = with_text_column(batch)
        write_examples(output, batch, columns, to_fill=True)
    return {
        "task": task or labelled.task,
        "labelled": len(labelled),
        "unlabelled": len(unlabelled),
        "predicted_by": by,
        "found": {each.name: int(each.holds.sum()) for each in reasons if each.name != "uncertain"},
        "n": len(rows),
        "rows": rows,
        **({"out": str(options.out)} if output else {}),
    }


def _read(
    data: Data, reader: Reader, target: str | None, task: str | None, runs_target: str | None
) -> tuple[Pairs, list[Row], bool]:
    """The labelled rows, those whose label and votes are all empty, and whether any has a column
    for them."""
    check_labelling(target, task)
    given_task, parts = task, list[Pairs]()
    unlabelled, has_column = list[Row](), False
    for name, source in read_rows(data, reader, labels=None):
        rows = source.rows if isinstance(source, Pairs) else source
        if not rows:
            raise InputError(f"{name} holds no usable rows; check that it is the right file.")
        if parts or unlabelled:
            first = parts[0] if parts else Pairs(unlabelled)
            check_alike(Pairs(rows[:1]), name, first, "the first data set", labels=False)
        has_column |= rows[0].label is not None or rows[0].ratings is not None
        examples = long_form.by_example(rows, True) if rows[0].records else [[x] for x in rows]
        filled = [any(map(_is_filled, own)) for own in examples]
        if any(filled) and (task or classes.infer_task(rows, reader)) == "multilabel":
            # An empty cell is then the empty list.
            filled = [
                full or own[0].label == "" or bool(own[0].records and any(own[0].raters or ()))
                for own, full in zip(examples, filled, strict=True)
            ]
        kept = [row for own, full in zip(examples, filled, strict=True) if full for row in own]
        unlabelled += [
            replace(own[0], label=None, ratings=None, raters=None)
            for own, full in zip(examples, filled, strict=True)
            if not full
        ]
        if kept and isinstance(source, Pairs):
            parts.append(Pairs(kept, source.target))
        elif kept:
            own_target = target or (runs_target if kept[0].label is None else None)
            parts.append(to_pairs(kept, name, reader, own_target, True, task))
        task = parts[0].task if parts else task
    if not parts and not unlabelled:
        raise UsageError("no data was given; name a file or a folder.")
    labelled = read_pairs(parts, reader, task=given_task) if parts else Pairs([])
    return labelled, unlabelled, has_column


def _is_filled(row: Row) -> bool:
    return any(cell not in (None, "") for cell in (row.label, *(row.ratings or ())))


def _predict(
    pairs: Pairs, known: np.ndarray, scorer: Scorer | None, options: Review, reader: Reader
) -> tuple[Dataset, Predictions, str, np.ndarray, np.ndarray | None]:
    """Return the rows with vectors, their predictions and what made those, the rows that need a
    label, and any expected disagreement."""
    asked, seen = ~known, scorer.opened.seen(pairs) if scorer else None
    if seen is not None and (count := int((seen & asked).sum())):
        log.info("%d unlabelled rows are in the run's training data, and are left out.", count)
        asked = asked & ~seen
    if scorer and not (known.any() and (seen is None or seen[known].any())):
        data, run = scorer.opened.dataset(pairs), scorer.opened.run
        found = scorer.opened.pipeline.predict(data)
        spread = found.outputs if run.target == "disagreement" else None
        if spread is None and run.trainer == "ordinal" and asked.any():
            shares = scorer.distribution(pairs)
            spread = expected_disagreement(np.stack([*shares.values()], 1), np.array([*shares]))
        return data, found, "the run", asked, spread
    if scorer:
        was = "may have been" if seen is None else "was"
        log.info("The run %s trained on these rows, so they are predicted in folds.", was)
    data, pipeline = _linear(
        pairs, pairs.take(known), scorer.opened if scorer else None, options, reader
    )
    if known.sum() < MIN_ROWS:
        raise InputError(
            f"{known.sum()} labelled rows are too few to predict each from the others; at least "
            f"{MIN_ROWS} are needed, or --run with a run that was trained on other rows."
        )
    train = data.take(known)
    split = assign_folds(train.pairs, FOLDS, options.seed)
    split.warn("The folds are split")
    parts = [cross_fit(pipeline, train, split)]
    if not known.all():  # The labelled rows come first.
        parts.append(pipeline.fit(train).predict(data.take(~known)))
    outputs, seen = (
        np.concatenate([getattr(x, name) for x in parts]) for name in ("outputs", "seen")
    )
    found = replace(Predictions.given(parts[-1].task, pairs, outputs), seen=seen)
    by = f"{'linear' if pipeline.kind is Linear else 'TF-IDF'}, in {len(split)} folds"
    return data, found, by, asked, outputs if pairs.target == "disagreement" else None


def _linear(
    pairs: Pairs, labelled: Pairs, opened: OpenRun | None, options: Review, reader: Reader
) -> tuple[Dataset, Pipeline]:
    """The rows with the vectors of the run or of the flags, and the pipeline that judges them."""
    task = replace(task_of(labelled), fields=infer_fields(pairs.rows, reader.options.decimal))
    if opened is None:
        choice, arguments = (
            vectors.Choice.of(options),
            vectors.build_arguments(sources_of(options.data), reader),
        )
        spaces = vectors.choose(choice, pairs, task, many=False)
        data = vectors.gather(choice, pairs, task, spaces, arguments)[0]
    else:
        spaces, pipeline = opened.run.spaces, opened.pipeline
        if not spaces and (tuned := pipeline.kind.fine_tunes(pipeline.settings)):
            # Its own vectors give these labels away, so they are those of the model before tuning.
            pool = "span" if pipeline.model.facts.get("pool") == "span" else None
            spaces = [Cache(opened.shards, tuned[0], pool=pool, device=opened.device).space]
        data = Dataset.of(pairs, task, replace(opened, spaces=spaces).vectors)
    if not (spaces or pairs.paired or task.fields):
        return data, baseline_for(task.ranked_by(task.loss_metric, labelled), False, [])
    surface = "overlap,ngrams,length" if pairs.paired else "length"
    settings = make_settings("linear", None, {} if spaces else {"features": surface}, labelled)
    shards = opened.shards if opened else options.shards
    taught = np.concatenate([NO_ROWS, *(taught_rows(shards, space) for space in spaces)])
    return data, Pipeline(Linear, settings, task, Resources(options.seed), spaces, taught)


def _ranked(doubt: Doubt, among: np.ndarray, then: Doubt | None = None) -> list[int]:
    order = np.lexsort((-(then or doubt).strength, -doubt.strength))
    return order[among[order]].tolist()


def _in_turn(queues: list[list[int]]) -> Iterable[int]:
    """The reasons take turns, since their strengths are on no common scale."""
    return (at for turn in zip_longest(*queues) for at in turn if at is not None)


def _describe(row: Row, at: int, reasons: list[Doubt], found: Predictions | None) -> dict[str, Any]:
    said = [f"{each.name}: {each.describe(at)}" for each in reasons if each.holds[at]]
    return {
        "id": row.id,
        "place": row.place,
        "texts": list(map(text_of, row.texts)),
        "label": list(row.label) if isinstance(row.label, tuple) else row.label,
        PREDICTION: found and found.decided[at],
        "reason": "; ".join(said) or f"least sure of the rest: {reasons[1].describe(at)}",
    }
