"""Predictions for the rows under review, never from a model that was trained on them."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from embedcache import EmbedcacheError, InputError
from embedcache.tables import Reader
from trainers.data.pairs import Pairs
from trainers.data.reading import read_pairs
from trainers.experiments.preparing import MIN_PAIRS
from trainers.features import spaces as choosing
from trainers.features.inputs import Inputs
from trainers.features.sample import Sample
from trainers.models.base import Context
from trainers.models.linear import Linear
from trainers.models.settings import make_settings
from trainers.scoring import Scorer
from trainers.tasks import Classes, Task, task_of
from trainers.validation import assign_folds, pair_keys

log = logging.getLogger(__name__)

_FOLDS = 5
_TEXT_FEATURES = {True: "overlap,ngrams,length", False: "length"}


@dataclass(frozen=True)
class Predictions:
    task: Task
    outputs: np.ndarray
    by: str  # What made them, for the report.


class CrossValidated(Linear):
    """The linear trainer, which also leaves every training row's out-of-fold scores."""

    def fit_sample(self, train: Sample, dev: Sample | None) -> None:
        if self.open_settings():
            self.choose(train, self.calibration_folds(train.pairs).parts)
        train, split = self.as_chosen(train), assign_folds(train.pairs, _FOLDS, self.context.seed)
        split.warn("The folds are split")
        self.out_of_fold = self.cross_validate(train, split.parts), split
        if isinstance(self.task, Classes):
            self.calibrate(*self.out_of_fold, train.pairs)
        self.learn(train, None)


def cross_validated(inputs: Inputs, known: np.ndarray, seed: int) -> Predictions:
    """Out-of-fold outputs for the rows that have a label, and a fit to those for the others."""
    train = inputs.take(known)
    if len(train) < MIN_PAIRS:
        raise InputError(
            f"{len(train)} labelled rows are too few to predict each from the others; at least "
            f"{MIN_PAIRS} are needed, or --run with a run that was trained on other rows."
        )
    changes = {} if inputs.tables else {"features": _TEXT_FEATURES[train.pairs.paired]}
    settings = make_settings("linear", None, changes, train.pairs)
    trainer = CrossValidated(settings, Context(task_of(train.pairs), seed))
    trainer.fit(train, None)
    assert trainer.out_of_fold is not None
    scores, split = trainer.out_of_fold
    outputs = np.empty((len(inputs), *scores.shape[1:]))
    outputs[known] = trainer.finish(scores, train.pairs)
    if not known.all():
        outputs[~known] = trainer.predict(inputs.take(~known))
    return Predictions(trainer.task, outputs, f"linear, in {split.parts.max() + 1} folds")


def inputs_of(
    pairs: Pairs, scorer: Scorer | None, choice: choosing.Choice, data: list[str]
) -> Inputs:
    """The rows with the run's vectors, or else with those that the flags choose."""
    if scorer is not None:
        return Inputs.of(pairs, lambda texts: scorer._cache.vectors(texts, **scorer._reading))
    return choosing.gather(choice, pairs, choosing.choose(choice, pairs, many=False), data)


def trained_on(scorer: Scorer, pairs: Pairs, reader: Reader) -> np.ndarray | None:
    """Which rows are in the run's training data, or None where that cannot be read again."""
    parts = scorer._run.data
    for name, part in parts.items():
        if part["sha256"] == pairs.digest:
            return np.full(len(pairs), name in ("train", "auxiliary"))
    sources = parts["train"]["sources"]
    if not sources or not all(Path(source).exists() for source in sources):
        return None
    # A run does not remember how its files were saved, and an older one not even their columns.
    own = scorer._reader(Reader(), sources)
    given = Reader(replace(reader.options, votes=None, raters=(), label=None))
    for each in (own, given) if scorer._run.columns else (given, own):
        try:
            seen = read_pairs(sources, each, labels=False)
        except EmbedcacheError:
            continue
        if len(seen) < parts["train"]["pairs"]:  # The files have lost rows since.
            return None
        keys = set(pair_keys(seen))
        return np.array([key in keys for key in pair_keys(pairs)])
    return None
