"""Holding an exported graph to the run that it was made from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embedcache import Space
from embedcache.encoders.transformer.portable import PROBES, NotPortable
from trainers.data.pairs import Pairs
from trainers.models.base import Model
from trainers.models.neural.siamese import Siamese
from trainers.runs.loading import OpenRun
from trainers.tasks import Scores, Task

TOLERANCE = 1e-4
MIN_AGREEMENT = 0.98
_SAME_SCORE = 0.02  # Two scores agree within this share of the labels' range.
_BATCH_ROWS = 16

Rows = Sequence[Sequence[str]]
Runner = Callable[[Rows], list[np.ndarray]]


def probe_rows(paired: bool) -> Rows:
    """Empty, long and non-Latin texts, and special tokens. Of pairs, each is once on each side."""
    if not paired:
        return [(text,) for text in PROBES]
    long = PROBES[-1][:800]
    twice = [("", ""), (PROBES[5], PROBES[5]), (long, long[9:]), (long[9:], long)]
    return [*zip(PROBES, [*PROBES[1:], PROBES[0]], strict=True), *twice]


class Reference:
    """The run as `Scorer` has it, with every text encoded afresh and in fp32."""

    def __init__(self, opened: OpenRun, members: Sequence[Model]) -> None:
        spaces = opened.pipeline.vector_spaces
        in_fp32 = [
            Space(replace(x.spec, precision="fp32", store_dtype="fp32"), x.origin) for x in spaces
        ]
        self._opened = replace(opened, shards=None, keep=False, spaces=in_fp32)
        self._ids = [space.id for space in spaces]
        self.task = opened.pipeline.task
        # Whether the run itself reads rounded vectors, which no graph repeats to the last digit.
        self.rounded = in_fp32 != spaces
        for model in members:
            if isinstance(model, Siamese) and model.precisions[0] == "int8":
                self.rounded, model.precisions = True, ("fp32", "fp32")

    def __call__(self, rows: Rows) -> list[np.ndarray]:
        """The outputs, as the graph should give them: a score is not yet cut into levels."""
        pipeline, task = self._opened.pipeline, self.task
        data = self._opened.dataset(Pairs.of(rows), self._vectors)
        if isinstance(task, Scores):
            return [task.scale.squash(pipeline.model.decision_function(pipeline.prepared(data)))]
        outputs = pipeline.outputs(data)
        return [outputs, *map(np.array, task.more_outputs(outputs).values())]

    def _vectors(self, texts: list[Any]) -> dict[str, np.ndarray]:
        return dict(zip(self._ids, self._opened.cache.vectors(texts, keep=False), strict=True))


def in_batches(run: Runner, rows: Rows, size: int = _BATCH_ROWS) -> list[np.ndarray]:
    batches = [run(rows[start : start + size]) for start in range(0, len(rows), size)]
    return [np.concatenate(each) for each in zip(*batches, strict=True)]


def check_exact(run: Runner, reference: Reference, rows: Rows) -> float:
    """Return the largest difference, alone or in padded batches. Refuse one that is too large."""
    true, task = reference(rows), reference.task
    gaps = [
        np.abs(found - expected).max()
        for size in (1, _BATCH_ROWS)
        for found, expected in zip(in_batches(run, rows, size), true, strict=True)
    ]
    # A float32 has seven digits, so labels in the hundreds cannot be held to the same place.
    largest = max(abs(task.scale.low), abs(task.scale.high)) if isinstance(task, Scores) else 1
    if not (gap := float(np.max(gaps))) <= (limit := TOLERANCE * max(1, largest / 10)):
        raise NotPortable(f"its graph differs from it by {gap:.1e}, and the limit is {limit:.0e}")
    return gap


def count_agreeing(run: Runner, reference: Reference, rows: Rows) -> int:
    """How many of the rows get the same prediction."""
    task, found, true = reference.task, in_batches(run, rows), reference(rows)
    if isinstance(task, Scores) and not task.output:
        near = _SAME_SCORE * (task.scale.high - task.scale.low)
        return int((np.abs(found[0] - true[0]) <= near).sum())
    return sum(a == b for a, b in zip(_answers(task, found), _answers(task, true), strict=True))


def cuts_of(task: Scores) -> np.ndarray:
    """Where the graph's score goes from one level to the next."""
    return task.scale.squash(task.output["cuts"][0])


def _answers(task: Task, outputs: list[np.ndarray]) -> list[Any]:
    if isinstance(task, Scores):
        return list(np.searchsorted(cuts_of(task), outputs[0]))
    return task.decide(outputs[0])
