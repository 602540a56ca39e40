"""How long fine-tuning will take, from timing a few steps on this machine."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from embedcache import UsageError
from trainers.dataset import Dataset
from trainers.models.neural.examples import Examples
from trainers.models.neural.siamese import Siamese

_STEPS = 3
_MARGIN = 1.15  # For the optimiser, and for a machine that slows down.
_SCORED_ROWS = 900  # Each fit scores about so many of its own rows, to set its scale.


class Cost(NamedTuple):
    """In seconds."""

    once: float  # The frozen layers, the auxiliary sets, and scoring the held-out rows.
    each_fit: float
    all_rows: float  # Training on all the main rows.

    def of(self, folds: int) -> float:
        return _MARGIN * (self.once + folds * self.each_fit + (folds - 1) * self.all_rows)


def measure(model: Siamese, train: Dataset) -> Cost:
    """For a model that learns any auxiliary sets first."""
    started, settings = time.monotonic(), model.settings
    model.resources = replace(model.resources, frozen={})  # No state is there already.
    rows, tower = model.start(train)
    loading = time.monotonic() - started
    if not model.encoder.packed:
        raise UsageError("its architecture is not on the packed path")
    order = np.random.default_rng(0).permutation(len(rows.sets))
    batches = np.array_split(order[: _STEPS * settings.batch_size], _STEPS)

    def seconds(step: Callable[[Examples], Any]) -> float:
        """For each token, in the quickest step. The first ones pay for memory and kernels."""
        found = []
        for batch in map(rows.take, batches):
            started = time.monotonic()
            step(batch)
            found.append((time.monotonic() - started) / batch.tokens())
        return min(found)

    def train_on(some: Examples) -> float:
        loss = model.loss(tower, some)
        loss.backward()
        return loss.item()  # A GPU is waited for.

    frozen = seconds(lambda some: tower.precompute(x for row in some.windows for x in row))
    training = seconds(train_on)
    scoring = seconds(torch.no_grad()(lambda some: model.loss(tower, some).item()))
    main, others = (rows.take(np.flatnonzero(x)) for x in (rows.sets == 0, rows.sets > 0))

    def learning(some: Examples) -> float:
        return float(training * settings.epochs * some.tokens(distinct=bool(settings.linked)))

    once = frozen * rows.tokens() + scoring * main.tokens() + learning(others)
    sample = main.tokens(distinct=False) * min(1, _SCORED_ROWS / len(main.sets))
    return Cost(once, loading + scoring * sample, learning(main))
