"""The baseline worth beating: TF-IDF for texts and the cosine for pairs, or a constant answer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trainers.data.pairs import rows_by_group
from trainers.data.splits import Split
from trainers.dataset import Dataset
from trainers.features.vectors import PairedVectors
from trainers.metrics import Metric
from trainers.models.base import Resources
from trainers.models.cosine import Overlap
from trainers.models.tfidf import TfIdf
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.tasks import Task
from trainers.tasks.base import ClassSettings

TF_IDF = "TF-IDF model"
ADVICE = {
    TF_IDF: "The words tell more than this model finds in the vectors. `kernel` and `auto` read "
    "both; `compare` tries other encoders",
    "cosine": "Try `cosine` or `auto`, or add labelled rows",
    "word overlap": "Try `auto`, which reads the words too, or other encoders with `compare`",
    None: "The model finds little in these rows. Add rows, check their labels with `data review`, "
    "or try other encoders with `compare`",
}


class _Uncalibrated(Pipeline):
    """An SVM decides well without calibration, which would double its cost."""

    def learn(self, train: Dataset) -> None:
        self.model.fit(train)


def tf_idf_for(task: Task, metric: Metric | None = None) -> Pipeline:
    """It has the model's class weights and threshold, and is trained on the same rows."""
    own = {name: getattr(task.settings, name, x) for name, x in vars(ClassSettings()).items()}
    needs_probabilities = not metric or metric.name == task.loss_metric
    calibrated = needs_probabilities or own["threshold"] or own["min_precision"]
    return (Pipeline if calibrated else _Uncalibrated)(TfIdf, ClassSettings(**own), task, Resources())


def plain_baselines(
    task: Task, data: Dataset, split: Split | None = None
) -> Iterator[tuple[str, Predictions]]:
    """Those that are fitted to the scored rows themselves, and so never flatter a gain.

    Joining the predictions of several folds costs a little, so with a `split` they are joined too.
    """
    pairs = data.pairs
    if pairs.paired:
        name, values = "word overlap", None
        if data.tables:
            each = [PairedVectors(table, data.sides).cosines() for table in data.tables.values()]
            name, values = "cosine", np.mean(each, axis=0, dtype=float)[:, 0]
        values = Overlap.similarities(data) if values is None else values

        def fit_predict(own: np.ndarray, held: np.ndarray) -> np.ndarray:
            rows = pairs.take(own)
            return np.asarray(task.from_similarity(values[own], rows, rows.weights)(values[held]))

        if split is None:  # Each group on its own, as they are scored.
            groups = list(rows_by_group(pairs).values())
            outputs = np.concatenate([fit_predict(rows, rows) for rows in groups])
            outputs = outputs[np.argsort(np.concatenate(groups))]
        else:
            outputs = split.out_of_fold(fit_predict)
        yield (
            name,
            Predictions.given(replace(task, threshold=task.threshold and 0.5), pairs, outputs),
        )
    if task.calibrated or not pairs.paired:
        name, outputs, decided = task.constant(pairs)
        yield name, Predictions.given(task, pairs, outputs, decided)
