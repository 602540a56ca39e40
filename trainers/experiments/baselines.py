"""The plain baseline that stands beside a score."""

from __future__ import annotations

import numpy as np

from trainers.data.pairs import Pairs
from trainers.evaluation.weighted import System
from trainers.features.inputs import Inputs
from trainers.features.lexical import whitespace_dice
from trainers.features.vectors import PairedVectors
from trainers.models.base import apply_line, fit_line
from trainers.tasks import Classes, Task
from trainers.validation import out_of_fold


def cosines_of(inputs: Inputs) -> np.ndarray | None:
    """Each pair's mean cosine over the spaces, where the labels are scores and there are any."""
    if not (inputs.tables and inputs.pairs.paired and inputs.pairs.task == "score"):
        return None
    each = [PairedVectors(table, inputs.sides).cosines()[:, 0] for table in inputs.tables]
    return np.mean(each, axis=0, dtype=float)


def baseline(
    task: Task, pairs: Pairs, cosines: np.ndarray | None, folds: np.ndarray | None
) -> tuple[str, System]:
    """Its name and its outputs. It is fitted to the scored rows, so it never flatters a gain.

    Joining the predictions of several `folds` costs a little, so a line is then fitted in them too.
    """
    if isinstance(task, Classes):
        shares = task.truth(pairs).mean(axis=0)
        commonest = task.classes[shares.argmax()]
        decided = [commonest if task.name == "class" else [commonest]] * len(pairs)
        return "commonest class", System(task, np.tile(shares, (len(pairs), 1)), decided)
    if not pairs.paired:
        return "mean label", System(task, np.full(len(pairs), pairs.labels.mean()))
    name, values = "cosine", cosines
    if values is None:
        name, values = "word overlap", np.array([whitespace_dice(*row.texts) for row in pairs.rows])
    labels, weights = pairs.labels, pairs.weights

    def fit_predict(own: np.ndarray, held: np.ndarray) -> np.ndarray:
        return apply_line(fit_line(values[own], labels[own], weights[own]), values[held])

    if folds is not None:
        return name, System(task, out_of_fold(folds, fit_predict))
    outputs = np.empty(len(pairs))
    for own in (pairs.groups == group for group in np.unique(pairs.groups)):  # As they are scored.
        outputs[own] = fit_predict(own, own)
    return name, System(task, outputs)
