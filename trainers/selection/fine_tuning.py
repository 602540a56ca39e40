"""Fine-tuning in folds: a held-out score for each row, and one model made of the folds' models."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from trainers import pacing
from trainers.data.pairs import Pairs
from trainers.data.splits import Split
from trainers.dataset import Dataset
from trainers.solvers.ridge import apply_line

if TYPE_CHECKING:
    from trainers.models.neural.siamese import Siamese

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 300


def in_folds(
    make: Callable[[], Siamese], train: Dataset, split: Split
) -> tuple[Siamese, np.ndarray]:
    """Return the model and the held-out raw scores, which are on one scale.

    The model has the mean of the folds' weights. It does as well as the mean of their scores, with
    the time and the size of one. A common sample of rows brings all of them to the same scale.
    """
    sample = train.take(np.random.default_rng(0).permutation(len(train))[:_SAMPLE_ROWS])
    raws, samples, learned = [], [], []
    for number, (inside, held) in enumerate(split.folds(), 1):
        model, rows = make(), train.take(inside)
        log.info("Fine-tuning %s, fold %d of %d.", model.settings.model, number, len(split))
        later = (len(split) - number) * (1 - model.first_share(rows.pairs))  # Against this fit.
        with pacing.part("Fine-tuning", 1 / (1 + later)):
            model.fit(rows)
        raws.append(model.quick_scores(train.take(held)))
        if len(split) == 1:
            return model, raws[0]
        samples.append(model.quick_scores(sample))
        learned.append(model.learned())
    centre, spread = np.mean(samples), np.mean([each.std() for each in samples])

    def line_for(scores: np.ndarray) -> np.ndarray:
        slope = spread / (scores.std() or 1)
        return np.array([slope, centre - slope * scores.mean()])

    def distance(scores: np.ndarray) -> float:
        together = np.mean([apply_line(line_for(each), each) for each in samples], axis=0)
        return float(np.square(apply_line(line_for(scores), scores) - together).mean())

    model.adopt({name: reduce(add, (x[name] for x in learned)) / len(split) for name in learned[0]})
    scores = model.quick_scores(sample)
    if distance(scores) > 2 * max(map(distance, samples)):
        log.info("The folds' models lie too far apart to be averaged, so the last one is kept.")
        model.adopt(learned[-1])
        scores = samples[-1]
    slope, offset = line_for(scores)
    model.arrays["line"] = slope * model.arrays.get("line", np.array([1.0, 0])) + [0, offset]
    return model, split.in_order(
        [apply_line(line_for(s), x) for s, x in zip(samples, raws, strict=True)]
    )


def by_mean_vote(train: Dataset) -> Dataset:
    """Similarity follows the mean vote. Disagreement peaks midway, and a median is coarse."""
    if train.pairs.target not in ("median", "disagreement"):
        return train
    both = zip(train.pairs.rows, train.pairs.votes, strict=True)
    return replace(train, pairs=Pairs([replace(x, label=fmean(cast)) for x, cast in both], "mean"))
