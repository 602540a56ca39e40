"""`predict`: a run at work on a file."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

from embedcache import InputError, UsageError
from embedcache.files import Output
from embedcache.tables import PREDICTION, PROBABILITY, Reader
from trainers import pacing
from trainers.data.pairs import Pairs
from trainers.data.reading import read_pairs
from trainers.data.submissions import write_submission
from trainers.data.writing import write_scored
from trainers.runs import loading
from trainers.scoring import Scorer

log = logging.getLogger(__name__)


def predict_file(
    scorer: Scorer,
    data: str,
    out: Output,
    reader: Reader,
    form: str | None,
    distribution: bool,
    explain: bool = False,
) -> int:
    """Score a data set into a file, and return its size. Only a submission is held in memory."""
    reader, task = scorer.opened.reader(reader, data), scorer.task
    if form is not None:
        if explain:
            raise UsageError("a submission has no place for explanations; drop --format.")
        if scorer.classes:
            raise UsageError(f"a {form} submission holds scores, and the run gives classes.")
        pairs = read_pairs(data, reader, labels=False)
        write_submission(out, pairs, scorer.score(pairs), form, scorer.levels)
        return len(pairs)
    if distribution and (cuts := task.output.get("cuts")) is not None:
        log.info(
            "A prediction is the distribution's mean, cut at %s%s, so it need not be the most "
            "probable level.",
            ", ".join(f"{cut:.2f}" for cut in cuts[-1]),
            " (a group has its own cuts)" * (len(cuts) > 2),
        )

    def cell(value: Any) -> Any:
        nested = out.path.suffix.lower() in (".json", ".jsonl")
        return value if nested else json.dumps(value, ensure_ascii=False)

    def blocks() -> Iterator[tuple[Pairs, dict[str, list[Any]]]]:
        rows = iter(reader.pairs(data, labels=False))
        if not (block := Pairs(list(islice(rows, loading.BLOCK_ROWS)))):
            raise InputError(f"{data} holds no usable rows; check that it is the right file.")
        while block:
            outputs = scorer.outputs(block)
            shares = dict(zip(scorer.classes, outputs.T, strict=False))
            if distribution and not scorer.classes:
                shares = {f"{level:g}": x for level, x in scorer.distribution(block).items()}
            # The positive class comes last, which is how `evaluate` knows it.
            names = sorted(shares, key=lambda name: name == task.positive)
            columns = {PROBABILITY + name: shares[name].tolist() for name in names}
            columns = {PREDICTION: task.decide(outputs), **task.more_outputs(outputs), **columns}
            if explain:
                with pacing.progress(scorer.opened.progress):
                    reasons = scorer.reasons(block, columns[PREDICTION])
                columns |= {name: [cell(each[name]) for each in reasons] for name in reasons[0]}
            yield block, columns
            block = Pairs(list(islice(rows, loading.BLOCK_ROWS)))

    return write_scored(out, blocks())
