"""From a verb's options to an experiment: its rows, its vectors and its metric, all checked."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space, UsageError
from embedcache.encoders import model_files
from embedcache.files import Output
from embedcache.lookup import keeps_texts, taught_rows
from trainers.api import vectors
from trainers.api.options import Fitting, Train
from trainers.data.checks import check_alike, check_positive
from trainers.data.columns import column_flags
from trainers.data.fields import infer_fields
from trainers.data.pairs import Pairs, among
from trainers.data.reading import (
    Data,
    by_scale,
    is_given,
    join,
    read_pairs,
    read_sets,
    sources_of,
    take_reader,
)
from trainers.dataset import Dataset
from trainers.metrics import METRICS
from trainers.models import suits
from trainers.models.base import Resources
from trainers.models.settings import check_suits, make_settings, model_class
from trainers.pipeline import NO_ROWS, Pipeline
from trainers.runs.record import owned_files
from trainers.selection.stack import pipeline_class
from trainers.tasks import task_of

log = logging.getLogger(__name__)

MIN_ROWS = 8
Variants = Sequence[Mapping[str, Any]]


@dataclass(eq=False)
class Experiment:
    """The train, dev and test rows that were given, and all else that a run is made from."""

    options: Fitting
    command: str
    rows: dict[str, Pairs] = field(default_factory=dict)
    auxiliary: tuple[Pairs, ...] = ()  # Training sets on other scales than the first.
    leaks: int = 0
    data: dict[str, Dataset] = field(default_factory=dict)
    spaces: list[Space] = field(default_factory=list)
    encoders_seen: np.ndarray = field(default_factory=lambda: NO_ROWS)
    truncated: int = 0
    frozen: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.started, self.shards = time.monotonic(), Cache(self.options.shards).shards
        self.reader = take_reader(self.options.reader, self.options.flags)

    def read(self, given: Mapping[str, Data], trainers: Sequence[str], scales: bool) -> None:
        """With `scales`, training sets on other scales than the first are kept apart."""
        options, self._given = self.options, given
        metric = METRICS.get(options.metric or "")

        def takes(kinds: Any) -> bool:
            fits = all(suits(name, kinds) for name in trainers)
            return fits and (metric is None or bool(metric.kinds & kinds))

        task = options.task or ("class" if metric and metric.kinds == {"two classes"} else None)
        sets = read_sets(given["train"], self.reader, options.target, True, task, takes)
        first, *others = by_scale(sets) if scales else [join(sets, True)]
        self.rows = {"train": first}
        for name in [name for name in ("dev", "test") if is_given(given.get(name))]:
            self.rows[name] = read_pairs(given[name], self.reader, options.target, task=first.task)
            check_alike(self.rows[name], f"the {name} set", first, "the training set")
        self.auxiliary = tuple(filter(None, map(self._without_duplicates, others)))
        self._check_leaks()
        if len(train := self.rows["train"]) < MIN_ROWS:
            raise InputError(
                f"there are {len(train)} training rows; at least {MIN_ROWS} are needed."
            )
        self.task = task_of(train).ranked_by(options.metric, train)
        self.task = replace(self.task, fields=infer_fields(train.rows, self.reader.options.decimal))
        for name in trainers:
            check_suits(name, self.task, train.paired)
        self.metric = METRICS[self.task.metric]
        for name, part in self.rows.items():
            self.task.ranked_by(None, part)  # It refuses labels that lack the metric.
            self.rows[name] = self.task.arranged(part)

    @property
    def everything(self) -> Pairs:
        rows = [row for part in self.rows.values() for row in part.rows]
        return Pairs(rows, self.rows["train"].target)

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
        if self.metric.of_positive and getattr(settings, "positive", None) is None:
            check_positive(self.rows["train"], self.task.positive)
        resources = replace(resources, auxiliary=self.auxiliary, frozen=self.frozen)
        return pipeline_class(kind)(
            kind, settings, self.task, resources, spaces, self.encoders_seen
        )

    def keeps_texts(self, pairs: Pairs) -> bool:
        """What is made from a cache without texts has none either."""
        texts = self.task.texts(pairs)
        return all(keeps_texts(self.shards, space, texts) for space in self.spaces)

    def record(self) -> dict[str, Any]:
        """What a run says of its rows."""
        data = {
            name: {"sources": list(map(str, sources_of(self._given[name])))}
            | {"pairs": len(part), "sha256": part.digest}
            for name, part in self.rows.items()
        }
        if self.auxiliary:
            digest = sha256("".join(each.digest for each in self.auxiliary).encode()).hexdigest()
            data["auxiliary"] = {
                "sources": [],
                "pairs": sum(map(len, self.auxiliary)),
                "sha256": digest,
            }
        train = self.rows["train"]
        found = {"data": data, "columns": column_flags(self.reader, train), "target": train.target}
        return found | {
            "paired": train.paired,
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


class Training(Experiment):
    """An experiment with one trainer."""

    options: Train
    output: Output
    checkpoints: Path | None = None
    words: Any = None

    def __init__(self, options: Train, verb: str) -> None:
        super().__init__(options, options.command or options.call(verb))
        self.kind = model_class(options.trainer)
        self.changes = {name.replace("-", "_"): x for name, x in (options.settings or {}).items()}
        self._given = {"train": options.train, "dev": options.dev, "test": options.test}
        if self.kind.fine_tunes(self.kind.defaults):  # It has these as settings, and no space.
            names = [name for name in options.flags if hasattr(self.kind.defaults, name)]
            flags = {name: options.flags.pop(name) for name in names}
            model = {"model": str(options.model)} if options.model else {}
            self.changes = model | flags | self.changes

    @staticmethod
    def of(options: Train, verb: str, variants: Variants = ({},)) -> Training:
        """Prepared, and with an output, which is refused before any reading if it is in the way."""
        training = Training(options, verb)
        local = [options.model] if isinstance(options.model, str | Path) else []
        path = options.out or Path("runs", options.trainer)
        inputs = [*training.sources, training.shards, *local]
        training.output = Output(
            path, options.overwrite, inputs, owned_files, numbered=not options.out
        )
        training.prepare(variants)
        return training

    def prepare(self, variants: Variants = ({},)) -> None:
        """Read the rows and their vectors. `variants` are further settings that they must serve."""
        options, kind = self.options, self.kind
        asked = list(map(self.settings, variants))  # A wrong setting is refused before any reading.
        self.read(self._given, [options.trainer], all(map(kind.fine_tunes, asked)))
        pipelines = list(map(self.pipeline_with, variants))
        needs, choice = {pipeline.needs for pipeline in pipelines}, vectors.Choice.of(options)
        spaces = []
        if "vectors" in needs:
            spaces = vectors.choose(choice, self.everything, self.task, kind.many_spaces)
        else:
            self._refuse_unused(needs)
        self.gather(choice, spaces, [name for each in asked for name in kind.fine_tunes(each)])
        if "words" in needs:
            self.spaces = [vectors.word_space(choice)]
            self.words = model_files.load_words(self.spaces[0].origin, options.model)

    def settings(self, changes: Mapping[str, Any] = {}) -> Any:
        options, pairs = self.options, self.rows.get("train")
        return make_settings(options.trainer, options.preset, {**self.changes, **changes}, pairs)

    def pipeline_with(self, changes: Mapping[str, Any] = {}) -> Pipeline:
        options = self.options
        resources = Resources(int(options.seed), options.device, self.words, self.checkpoints)
        return self.pipeline(options.trainer, self.settings(changes), self.spaces, resources)

    def _refuse_unused(self, needs: set[Any]) -> None:
        options, tunes = self.options, self.kind.fine_tunes(self.kind.defaults)
        unused = [*options.flags, *["space"] * bool(options.space and tunes)]
        if unused:
            raise UsageError(
                f"as it is set, {options.trainer} reads no cached vectors, so it cannot obey "
                f"--{unused[0].replace('_', '-')}; drop it."
            )
        if (options.model or options.space) and needs == {"text"} and not tunes:
            log.warning(
                "As it is set, %s reads no vectors, so no encoder is used.", options.trainer
            )
