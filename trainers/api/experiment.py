"""An experiment: its rows, its vectors and its metric, all checked."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space
from embedcache.encoders import model_files
from embedcache.lookup import keeps_texts, taught_rows
from trainers.api import vectors
from trainers.api.options import Fitting
from trainers.data.checks import check_alike, check_positive
from trainers.data.columns import column_flags
from trainers.data.fields import infer_fields
from trainers.data.pairs import Pairs, among
from trainers.data.reading import (
    Data,
    by_scale,
    is_given,
    join_one_scale,
    read_pairs,
    read_sets,
    sources_of,
    take_reader,
)
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.models import suits
from trainers.models.base import Resources
from trainers.models.settings import check_suits, model_class
from trainers.pipeline import NO_ROWS, Pipeline
from trainers.selection.stack import pipeline_class
from trainers.tasks import Task, task_of

log = logging.getLogger(__name__)

MIN_ROWS = 8


@dataclass(eq=False)
class Experiment:
    """The train, dev and test rows that were given, and all else that a run is made from."""

    options: Fitting
    command: str
    rows: dict[str, Pairs] = field(default_factory=dict)
    auxiliary: tuple[Pairs, ...] = ()  # Training sets on other scales than the first.
    _on_other_scales: Sequence[str] = ()  # Their names, even if they are then left out.
    leaks: int = 0
    data: dict[str, Dataset] = field(default_factory=dict)
    spaces: list[Space] = field(default_factory=list)
    encoders_seen: np.ndarray = field(default_factory=lambda: NO_ROWS)
    truncated: int = 0
    frozen: dict[Any, Any] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)  # Those given, with their descriptions.
    names: Mapping[str, np.ndarray] = field(default_factory=dict)  # Their vectors in each space.

    def __post_init__(self) -> None:
        self.started, self.shards = time.monotonic(), Cache(self.options.shards).shards
        self.reader = take_reader(self.options.reader, self.options.flags)

    def read(self, given: Mapping[str, Data], trainers: Sequence[str], scales: bool) -> None:
        """Training sets on other scales than the first are auxiliary with `scales`, or refused."""
        options, self._given = self.options, given
        metric = METRICS.get(options.metric or "")

        def takes(kinds: Any) -> bool:
            fits = all(suits(name, kinds) for name in trainers)
            fits &= "class" in kinds or not self.wants_classes
            return fits and (metric is None or bool(metric.kinds & kinds))

        task = options.task or ("class" if metric and metric.kinds == {"two classes"} else None)
        sets = read_sets(given["train"], self.reader, options.target, True, task, takes)
        main, *rest = by_scale(sets, several=scales)
        first, *others = map(join_one_scale, [main, *rest])
        self._on_other_scales = [name for each in rest for name, _ in each]
        self.rows = {"train": first}
        for name in [name for name in ("dev", "test") if is_given(given.get(name))]:
            self.rows[name] = read_pairs(given[name], self.reader, options.target, task=first.task)
            check_alike(self.rows[name], f"the {name} set", first, "the training set")
        self.auxiliary = tuple(filter(None, map(self._without_duplicates, others)))
        self._check_leaks()
        if len(train := self.rows["train"]) < MIN_ROWS and not self.classes:
            unless = "" if train.paired or train.task == "score" else ", unless you give --classes"
            raise InputError(
                f"there are {len(train)} training rows; at least {MIN_ROWS} are needed{unless}."
            )
        self.task = self.task_for(train).ranked_by(options.metric, train)
        self.task = replace(self.task, fields=infer_fields(train.rows, self.reader.options.decimal))
        for name in trainers:
            check_suits(name, self.task, train.paired)
        self._arrange()

    @property
    def wants_classes(self) -> bool:
        """Whether the options say that whole numbers are classes."""
        return False

    @property
    def plans_fine_tuning(self) -> bool:
        """Whether `auto` has the budget and the rows to choose models to fine-tune."""
        return False

    def task_for(self, train: Pairs) -> Task:
        return task_of(train)

    def _arrange(self) -> None:
        self.metric = METRICS[self.task.metric]
        for name, part in self.rows.items():
            self.task.ranked_by(None, part)  # It refuses labels that lack the metric.
            self.rows[name] = self.task.arranged(part)

    @property
    def everything(self) -> Pairs:
        rows = [row for part in self.rows.values() for row in part.rows]
        return Pairs(rows, self.rows["train"].target)

    @property
    def labelled(self) -> Pairs:
        """The training rows whose labels are the user's own."""
        return self.rows["train"]

    @property
    def sources(self) -> list[Any]:
        return [source for data in self._given.values() for source in sources_of(data)]

    def gather(
        self, choice: vectors.Choice, spaces: list[Space], tuned: Sequence[str] = ()
    ) -> None:
        """Read the vectors, and note the rows that fine-tuned them or the models to be `tuned`."""
        arguments = vectors.build_arguments(self.sources, self.reader)
        whole, self.truncated = vectors.gather(
            choice, self.everything, self.task, spaces, arguments
        )
        ends, self.spaces = np.cumsum([len(part) for part in self.rows.values()]), spaces
        for (name, part), end in zip(self.rows.items(), ends, strict=True):
            self.data[name] = replace(whole.take(slice(end - len(part), end)), pairs=part)
        taught = [taught_rows(self.shards, space) for space in spaces]
        self.encoders_seen = np.concatenate(
            [NO_ROWS, *taught, *map(model_files.taught_rows, tuned)]
        )
        if count := among(self.rows["train"], self.encoders_seen).sum():
            log.warning(
                "The encoder was fine-tuned on %d of the %d training rows, so they give no dev "
                "score, and the model will trust it too much. Use rows that it has not seen, or "
                "let `train auto --set fine_tune=MODEL` fine-tune in folds.",
                *(count, len(self.rows["train"])),
            )

    def pipeline(
        self, trainer: str, settings: Any, spaces: Sequence[Space], resources: Resources
    ) -> Pipeline:
        kind = model_class(trainer)
        rows = self.rows["train"] or self.everything
        if rows and self.metric.of_positive and getattr(settings, "positive", None) is None:
            check_positive(rows, self.task.positive)
        resources = replace(
            resources, auxiliary=self.auxiliary, names=self.names, frozen=self.frozen
        )
        return pipeline_class(kind)(
            kind, settings, self.task, resources, spaces, self.encoders_seen
        )

    def keeps_texts(self, pairs: Pairs) -> bool:
        """What is made from a cache without texts has none either."""
        texts = self.task.texts(pairs)
        return all(keeps_texts(self.shards, space, texts) for space in self.spaces)

    def record(self) -> dict[str, Any]:
        """What a run says of its rows."""
        files = {name: list(map(str, sources_of(self._given[name]))) for name in self.rows}
        others = [file for file in files["train"] if file in self._on_other_scales]
        files["train"] = [file for file in files["train"] if file not in others]
        data = {
            name: {"sources": files[name], "pairs": len(part), "sha256": part.digest}
            for name, part in self.rows.items()
        }
        if self.auxiliary:
            digest = sha256("".join(each.digest for each in self.auxiliary).encode()).hexdigest()
            data["auxiliary"] = {
                "sources": others,
                "pairs": sum(map(len, self.auxiliary)),
                "sha256": digest,
            }
        if self.names:
            digest = sha256(repr((self.task.classes, self.classes)).encode()).hexdigest()
            data["classes"] = {"sources": [], "pairs": len(self.task.classes), "sha256": digest}
        rows = self.rows["train"] or self.everything
        return {
            "data": data,
            "columns": column_flags(self.reader, rows) if rows else {},
            "target": rows.target,
            "paired": bool(rows) and rows.paired,
            "command": self.command,
            "truncated": self.truncated,
        }

    def _check_leaks(self) -> None:
        for name in [name for name in ("test", "dev") if name in self.rows]:
            train, held = self.rows["train"].hashes[:, 0], self.rows[name].hashes[:, 0]
            if not (count := int(np.isin(held, train).sum())):
                continue
            self.leaks += count
            outcome = "--keep-leaks keeps them there, which inflates the score"
            if self.options.drop_leaks:
                self.rows["train"] = self.rows["train"].take(~np.isin(train, held))
                outcome = "they are dropped from it"
                if not self.rows["train"]:
                    raise InputError(
                        f"every training row is in the {name} set too, so its score would mean "
                        "nothing; give other rows, or pass --keep-leaks."
                    )
            log.warning(
                "%d of the %d %s rows are in the training data; %s.",
                count,
                len(held),
                name,
                outcome,
            )

    def _without_duplicates(self, auxiliary: Pairs) -> Pairs:
        """Any of the main rows may be held out, so none may be in an auxiliary set."""
        main = np.concatenate([part.hashes[:, 0] for part in self.rows.values()])
        if (known := np.isin(auxiliary.hashes[:, 0], main)).any():
            log.warning(
                "%d rows on another scale are also in the main data, and are dropped.", known.sum()
            )
        return auxiliary.take(~known)
