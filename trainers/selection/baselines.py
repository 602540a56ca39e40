"""The baseline worth beating: TF-IDF for texts and the cosine for pairs, or a constant answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from embedcache import Space
from trainers.data.splits import assign_folds
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.models.base import Model, Resources
from trainers.models.cosine import Cosine, CosineSettings, Overlap
from trainers.models.tfidf import TfIdf
from trainers.pipeline import Pipeline
from trainers.predictions import Predictions
from trainers.selection.cross_fit import FOLDS, cross_fit
from trainers.tasks import Task
from trainers.tasks.base import ClassSettings

Named = tuple[str, Predictions]
NAMES: dict[type[Model], str] = {TfIdf: "TF-IDF model", Cosine: "cosine", Overlap: "word overlap"}
ADVICE = {
    NAMES[
        TfIdf
    ]: "The words tell more than this model finds in the vectors. `kernel` and `auto` read "
    "both; `compare` tries other encoders",
    NAMES[Cosine]: "Try `cosine` or `auto`, or add labelled rows",
    NAMES[Overlap]: "Try `auto`, which reads the words too, or other encoders with `compare`",
    None: "The model finds little in these rows. Add rows, check their labels with `data review`, "
    "or try other encoders with `compare`",
}


class _Uncalibrated(Pipeline):
    """An SVM decides well without calibration, which would double its cost."""

    def learn(self, train: Dataset, ships: bool) -> None:
        self.model.fit(train)


def baseline_for(task: Task, paired: bool, spaces: Sequence[Space]) -> Pipeline:
    """It has the model's class weights and threshold, and reads the model's own `spaces`."""
    shared = {name: getattr(task.settings, name, x) for name, x in vars(ClassSettings()).items()}
    shared["positive"], task = task.positive, replace(task.plain(), fields=())
    if paired and spaces:
        return Pipeline(Cosine, CosineSettings(**shared), task, Resources(), spaces)
    if paired:
        return Pipeline(Overlap, ClassSettings(**shared), task, Resources())
    plain = task.metric == "accuracy" and not (shared["threshold"] or shared["min_precision"])
    return (_Uncalibrated if plain else Pipeline)(TfIdf, ClassSettings(**shared), task, Resources())


def from_scored_rows(data: Dataset, spaces: Sequence[Space]) -> Iterator[Named]:
    """The baseline of pairs where no training rows are at hand, as for a file of predictions."""
    task, baseline = data.task, baseline_for(data.task, True, spaces)
    if not data.pairs.paired or len(data) < 2 * FOLDS:
        return
    if task.calibrated or not METRICS[task.metric].by_order:
        predictions = cross_fit(baseline, data, assign_folds(data.pairs, FOLDS, 0, scored=True))
    else:  # The similarity orders the rows as it is, with nothing to fit.
        similarities = baseline.fit(data).model.similarities(baseline.prepared(data))  # type: ignore[attr-defined]
        predictions = Predictions.given(task, data.pairs, similarities)
    yield NAMES[baseline.kind], predictions
