"""From `train`'s options to an experiment with one trainer."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from embedcache import InputError, MissingVectors, Space, UsageError
from embedcache.encoders import model_files
from embedcache.files import Output
from embedcache.tables import Reader
from trainers.api import budgeting, naming, vectors
from trainers.api.experiment import Experiment
from trainers.api.options import Train, Tune
from trainers.data.checks import check_can_leave_out
from trainers.data.class_names import read_classes
from trainers.data.pairs import Pairs
from trainers.data.reading import (
    is_given,
    read_pairs,
)
from trainers.models.base import Resources
from trainers.models.settings import make_settings, model_class
from trainers.models.zero_shot import ZERO_SHOT
from trainers.pipeline import Pipeline
from trainers.runs.record import owned_files
from trainers.tasks import Task, task_of
from trainers.tasks.other import WithOther

log = logging.getLogger(__name__)

Variants = Sequence[Mapping[str, Any]]


class Training(Experiment):
    """An experiment with one trainer."""

    options: Train
    output: Output
    checkpoints: Path | None = None
    words: Any = None

    def __init__(self, options: Train, verb: str) -> None:
        super().__init__(options, options.command or options.call(verb))
        self.kind, self.trainer = model_class(options.trainer), options.trainer
        if options.classes is not None:
            self.classes = read_classes(options.classes)
        if options.coverage is not None and options.other is None:
            raise UsageError("--coverage goes with --other; name the answer for none of these.")
        if not is_given(options.train):
            _check_zero_shot(options, verb, self.reader)
            self.kind, self.trainer = model_class(ZERO_SHOT), ZERO_SHOT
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
        path = options.out or Path("runs", training.trainer)
        local += [options.classes] if isinstance(options.classes, str | Path) else []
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
        if self.trainer == ZERO_SHOT:
            self._read_without_training_rows()
        else:
            tunes = all(kind.fine_tunes(each) or self._is_planned(each) for each in asked)
            self.read(self._given, [options.trainer], tunes)
            if not (any(map(kind.fine_tunes, asked)) or self.plans_fine_tuning):
                check_can_leave_out(self.auxiliary, self.rows["train"])  # Before any encoding.
        pipelines = list(map(self.pipeline_with, variants))
        needs, choice = {pipeline.needs for pipeline in pipelines}, vectors.Choice.of(options)
        spaces = []
        if needs != {"vectors"} and self.wants_classes:
            raise UsageError(
                f"as it is set, {self.trainer} reads no cached vectors, which --classes and "
                "--other need; drop them, or use auto or linear."
            )
        if "vectors" in needs:
            budget, sets = getattr(asked[0], "budget", 0), (self.rows["train"], *self.auxiliary)
            tunes = self.plans_fine_tuning and budgeting.is_ample(budget, *sets)
            spaces = self._choose(replace(choice, budget=budget, fine_tunes=tunes))
        else:
            self._refuse_unused(needs)
        self.gather(choice, spaces, [name for each in asked for name in kind.fine_tunes(each)])
        if self.classes or (kind.uses_names and naming.would_help(self.task, self.rows["train"])):
            self.names = naming.vectors_of(self.task, self.classes, choice, spaces)
        if "words" in needs:
            self.spaces = [vectors.word_space(choice)]
            self.words = model_files.load_words(self.spaces[0].origin, options.model)

    def _is_planned(self, settings: Any) -> bool:
        """`tune` has a budget of its own, and fine-tunes only the models that are listed."""
        return not isinstance(self.options, Tune) and budgeting.is_open(settings)

    @property
    def plans_fine_tuning(self) -> bool:
        settings = self.settings()
        enough = budgeting.has_enough_rows(self.rows["train"], *self.auxiliary)
        return enough and self._is_planned(settings) and budgeting.may_fine_tune(settings)

    @property
    def wants_classes(self) -> bool:
        return bool(self.classes) or self.options.other is not None

    def task_for(self, train: Pairs) -> Task:
        other = self.options.other
        if self.wants_classes and train and (train.paired or train.task == "score"):
            what = "are pairs" if train.paired else "have scores; see --task"
            raise UsageError(
                f"--classes and --other are for classes of single texts, and these rows {what}."
            )
        task = naming.task_with(self.classes, train, other) if self.classes else task_of(train)
        if other is None:
            return task
        task = WithOther.beside(task, other, self.options.coverage)
        inside = train.labels[task.has_class(train)].tolist()
        if len(inside) == len({*inside}) and "dev" not in self.rows:
            raise UsageError(
                "--other learns how near a class's rows lie to each other, and no class has two; "
                "add rows, or give 20 or more as --dev."
            )
        return task

    def _read_without_training_rows(self) -> None:
        self.rows = {"train": Pairs([])}
        for name in [name for name in ("dev", "test") if is_given(self._given[name])]:
            part = read_pairs(self._given[name], self.reader, self.options.target, task="class")
            if part.paired:
                raise InputError(
                    f"the {name} set holds pairs, and classes' names suit single texts; name the "
                    "text with --column."
                )
            self.rows[name] = part
        self.task = self.task_for(Pairs([])).ranked_by(self.options.metric, self.everything)
        self._arrange()

    def _choose(self, choice: vectors.Choice) -> list[Space]:
        """The classes' names may start a space, since they are always encoded."""
        train, many = self.rows["train"], self.kind.many_spaces
        if train:
            return vectors.choose(choice, self.everything, self.task, many, train)
        names = naming.as_rows(self.task, self.classes)
        try:
            return vectors.choose(
                replace(choice, encode_missing=False), self.everything, self.task, many
            )
        except MissingVectors:
            rows = (self.everything if choice.encode_missing else Pairs([])) + names
            sample = self.everything or naming.in_own_language(self.task, self.classes)
            return vectors.choose(
                replace(choice, encode_missing=True), rows, self.task, many, sample
            )

    def settings(self, changes: Mapping[str, Any] = {}) -> Any:
        options, pairs = self.options, self.rows.get("train")
        return make_settings(self.trainer, options.preset, {**self.changes, **changes}, pairs)

    def pipeline_with(self, changes: Mapping[str, Any] = {}) -> Pipeline:
        options = self.options
        resources = Resources(int(options.seed), options.device, self.words, self.checkpoints)
        return self.pipeline(self.trainer, self.settings(changes), self.spaces, resources)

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


def _check_zero_shot(options: Train, verb: str, reader: Reader) -> None:
    if options.classes is None or verb != "train":
        alone = ", or --classes for a model of the classes' names alone" * (verb == "train")
        raise UsageError(f"no training rows were given; give --train{alone}.")
    if options.task not in (None, "class"):
        raise UsageError("names alone give one class a row; drop --task, or give --train.")
    if options.other is not None and not is_given(options.dev):
        raise UsageError(
            "--other needs labelled rows of the classes, to learn how near those lie; give a few "
            "of each as --train, or 20 or more as --dev."
        )
    unusable = {"--cv": options.cv, "--field": reader.options.fields, "--preset": options.preset}
    settings = {name.replace("_", "-"): x for name, x in (options.settings or {}).items()}
    unusable |= {f"--{name}": settings.get(name) for name in ("min-precision", "class-weight")}
    if flags := [flag for flag, value in unusable.items() if value]:
        raise UsageError(f"{flags[0]} needs labelled rows; drop it, or give --train.")
