"""`data review`: the rows to look at first, each with its reason."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from embedcache import InputError, MissingVectors, Space, UsageError
from embedcache.files import PathLike, check_output
from embedcache.keys import text_of
from embedcache.tables import PREDICTION, Reader, Row, check_suffix
from trainers.auditing import doubts, predicting
from trainers.auditing.doubts import Doubt
from trainers.auditing.predicting import Predictions
from trainers.data import classes
from trainers.data.checks import check_alike
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    Data,
    check_labelling,
    read_rows,
    sources_of,
    take_reader,
    to_pairs,
)
from trainers.data.votes import long_form
from trainers.data.writing import write_examples
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.models.ordinal import expected_disagreement
from trainers.scoring import Scorer

log = logging.getLogger(__name__)


def review(
    data: Data,
    run: PathLike | Scorer | None = None,
    *,
    k: int = 50,
    out: PathLike | None = None,
    shards: PathLike | None = None,
    space: Sequence[str | Space] = (),
    model: Any = None,
    seed: int = 0,
    task: str | None = None,
    target: str | None = None,
    reader: Reader | None = None,
    encode_missing: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Find the `k` rows to look at first, and write them to `out` with their own columns.

    Labelled rows are chosen for split votes, or a label far from an out-of-fold prediction, and
    unlabelled ones as the least certain, without near-duplicates. The vectors are the run's, or
    are picked as in `train`. The report lists the chosen `rows`.
    """
    if k < 1:
        raise UsageError(f"k is {k}; ask for one row or more.")
    if out is not None:
        check_suffix(out)
        check_output(out, overwrite, sources_of(data))
    reader, scorer = take_reader(reader, flags), None
    if run is not None:
        if space or flags:
            raise UsageError("a run has its own vectors; drop --space and the encoder's flags.")
        loading = {"model": model, "device": device, "progress": progress}
        scorer = run if isinstance(run, Scorer) else Scorer.load(run, shards, **loading)
        if task not in (None, scorer._run.task):
            raise UsageError(f"the run's task is {scorer._run.task}; drop --task.")
        task, reader = scorer._run.task, scorer._reader(reader, data, labels=True)
    labelled, unlabelled = _read(data, reader, target, task, scorer._run.target if scorer else None)
    if not labelled and scorer is None:
        raise UsageError(
            "these rows have no labels; give --run with a trained run to find the least certain "
            "ones, or name the labels with --label, --rater, --raters or --votes."
        )
    pairs = Pairs(labelled.rows + unlabelled, labelled.target)
    known = np.arange(len(pairs)) < len(labelled)
    reasons = [doubts.split_votes(pairs, labelled.task)]
    names = [space] if isinstance(space, str | Space) else space
    choice = choosing.Choice(shards, names, model, flags, encode_missing, device, progress)
    try:
        arguments = choosing.build_arguments(sources_of(data), reader)
        inputs = predicting.inputs_of(pairs, scorer, choice, arguments)
    except MissingVectors:
        if scorer or shards or names or model or flags or not reasons[0].holds.any():
            raise
        log.warning(
            "No vectors are cached, so rows are chosen by their votes alone. To check the labels "
            "against predictions too, pass --model with --encode-missing, or --run."
        )
        found, queues, spare = None, [_ranked(reasons[0], reasons[0].holds)], list[int]()
    else:
        found, asked, spread = _predict(inputs, known, scorer, reader, seed)
        queues, spare = [], []
        if labelled:
            reasons.append(far := doubts.far_labels(pairs, known, found))
            queues = [_ranked(far, far.holds), _ranked(reasons[0], reasons[0].holds, far)]
            spare = _ranked(far, known)
        if asked.any():
            reasons.append(doubts.uncertain(found, asked, spread))
            distinct = doubts.without_near_duplicates(_ranked(reasons[-1], asked), inputs)
            queues.append(list(islice(distinct, k)))
    chosen = list(dict.fromkeys(chain(_in_turn(queues), spare)))[:k]
    rows = [_describe(pairs.rows[at], at, reasons, found) for at in chosen]
    if out is not None:
        added = [name for name in ("reason", PREDICTION, "place") if found or name != PREDICTION]
        columns = {name: [row[name] for row in rows] for name in added}
        write_examples(out, pairs.take(chosen), columns, to_fill=True)
    return {
        "task": task or labelled.task,
        "labelled": len(labelled),
        "unlabelled": len(unlabelled),
        "predicted_by": found and found.by,
        "found": {each.name: int(each.holds.sum()) for each in reasons if each.name != "uncertain"},
        "n": len(rows),
        "rows": rows,
        **({} if out is None else {"out": str(out)}),
    }


def _read(
    data: Data, reader: Reader, target: str | None, task: str | None, runs_target: str | None
) -> tuple[Pairs, list[Row]]:
    """The labelled rows, and those whose label and votes are all empty."""
    check_labelling(target, task)
    parts: list[Pairs] = []
    unlabelled: list[Row] = []
    for name, source in read_rows(data, reader, labels=None):
        rows = source.rows if isinstance(source, Pairs) else source
        if not rows:
            raise InputError(f"{name} holds no usable pairs; check that it is the right file.")
        if parts or unlabelled:
            first = parts[0] if parts else Pairs(unlabelled)
            check_alike(Pairs(rows[:1]), name, first, "the first data set", labels=False)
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
    return sum(parts[1:], parts[0]) if parts else Pairs([]), unlabelled


def _is_filled(row: Row) -> bool:
    return any(cell not in (None, "") for cell in (row.label, *(row.ratings or ())))


def _predict(
    inputs: Inputs, known: np.ndarray, scorer: Scorer | None, reader: Reader, seed: int
) -> tuple[Predictions, np.ndarray, np.ndarray | None]:
    """Return the predictions, the rows that need a label, and any expected disagreement."""
    pairs, asked = inputs.pairs, ~known
    if scorer is None:
        found = predicting.cross_validated(inputs, known, seed)
        return found, asked, found.outputs if pairs.target == "disagreement" else None
    outputs = scorer._outputs(pairs)
    seen = predicting.trained_on(scorer, pairs, reader)
    if seen is not None and (labelled_already := int((seen & asked).sum())):
        log.info(
            "%d unlabelled rows are in the run's training data, and are left out.", labelled_already
        )
        asked = asked & ~seen
    if known.any() and (seen is None or seen[known].any()):
        log.info(
            "The run %s trained on these rows, so they are predicted in folds, from its vectors.",
            "may have been" if seen is None else "was",
        )
        found = predicting.cross_validated(inputs, known, seed)
        return found, asked, found.outputs if pairs.target == "disagreement" else None
    spread = outputs if scorer._run.target == "disagreement" else None
    if spread is None and scorer._run.trainer == "ordinal" and asked.any():
        shares = scorer.distribution(pairs)
        spread = expected_disagreement(np.stack([*shares.values()], 1), np.array([*shares]))
    return Predictions(scorer._trainer.task, outputs, "the run"), asked, spread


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
        PREDICTION: found and found.task.decide(found.outputs[at : at + 1])[0],
        "reason": "; ".join(said) or f"least sure of the rest: {reasons[1].describe(at)}",
    }
