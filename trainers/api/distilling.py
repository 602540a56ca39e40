"""`distill`: a small run that learns from a large one's probabilities for unlabelled texts."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, InputError, Space, UsageError
from embedcache.files import Output
from embedcache.lookup import keeps_texts
from trainers import pacing
from trainers.api import teaching
from trainers.api.experiment import MIN_ROWS, Experiment
from trainers.api.footprint import footprint
from trainers.api.options import Distill, verb
from trainers.api.training import checkpoint_folder, save
from trainers.api.vectors import Choice
from trainers.data.pairs import Pairs, all_spans
from trainers.data.reading import check_labelling, is_given
from trainers.data.splits import Split
from trainers.metrics import METRICS
from trainers.models.base import Resources
from trainers.models.settings import make_settings
from trainers.pipeline import NO_ROWS, Pipeline
from trainers.runs.loading import OpenRun
from trainers.runs.record import owned_files
from trainers.scoring import Scorer
from trainers.selection import student as students
from trainers.selection.baselines import NAMES, baseline_for
from trainers.selection.search import Trial
from trainers.selection.validation import Validated, score

log = logging.getLogger(__name__)

_REPORTED_SHARE, _CHOOSING_SHARE = 0.15, 0.1


@verb(Distill)
def distill(options: Distill) -> dict[str, Any]:
    """Train a small run on the probabilities of `run` for the rows of `data`, and report on both.

    Rows that have a label keep it. `model` is the student's encoder, and `Cache`'s keywords set it
    up. What is not cached is encoded. If no head over its vectors reaches `min_agreement` with the
    teacher, the encoder is fine-tuned too, with any `siamese` `settings`, and the better is kept.

    The agreement and the scores come from `test`, or else from held-out rows of `data`, and never
    from a row that either run has seen. The student can be exported with `bundle(onnx=True)`.
    """
    experiment = Distillation(options)
    with pacing.progress(options.progress):
        experiment.prepare()
        decisive = experiment.teacher.run.signature, experiment.rows["train"].digest
        with checkpoint_folder(experiment.output, repr(decisive)) as folder:
            student = experiment.fit(folder)
            validated, comparison = experiment.compare(student.pipeline)
            about = {"trainer": student.trainer, "preset": None, "columns": experiment.columns}
            report = save(experiment, validated, experiment.output, about)
    shipped = Scorer.load(report["run"], experiment.shards, device=options.device, keep=False)
    rows = experiment.given.pairs
    comparison["teacher"] |= footprint(experiment.teacher, rows)
    report |= footprint(shipped.opened, teaching.without_fields(rows))
    labelled = int(teaching.has_labels(rows).sum())
    return report | comparison | {"labelled": labelled, "candidates": student.candidates}


class Distillation(Experiment):
    """The teacher's predictions are `given` for the training rows, and `held` for the scored."""

    options: Distill

    def __init__(self, options: Distill) -> None:
        super().__init__(options, options.command or options.call("distill"))
        check_labelling(options.target, None)
        if not 0 <= options.min_agreement <= 1:
            raise UsageError(f"--min-agreement is {options.min_agreement}; give from 0 to 1.")
        if options.settings:  # A wrong one is refused before any work.
            make_settings("siamese", None, options.settings)
        scorer = options.run
        if not isinstance(scorer, Scorer):
            how: Any = {"device": options.device, "progress": options.progress, "mmap": False}
            scorer = Scorer.load(scorer, options.shards, **how)
        self.teacher: OpenRun = scorer.opened
        self.shards = Cache(options.shards or self.teacher.shards).shards
        self._given = {"train": options.data, "dev": options.data, "test": options.test}
        local = [options.model] if isinstance(options.model, str | os.PathLike) else []
        inputs = [*self.sources, self.shards, *filter(None, [self.teacher.folder]), *local]
        self.output = Output(options.out, options.overwrite, inputs, owned_files)
        if self.teacher.folder and Path(options.out).resolve().is_relative_to(self.teacher.folder):
            raise UsageError(f"{options.out} lies inside the teacher; choose a folder beside it.")

    def prepare(self) -> None:
        """Read the rows, encode them, have the teacher label them, and hold some out."""
        options, teacher = self.options, self.teacher
        self._read()
        pairs, test = self.rows["train"], self.rows.get("test")
        agreement = students.AGREEMENT[teacher.run.task]
        self.task = replace(teacher.pipeline.task, fields=(), metric=agreement)
        self.metric = METRICS[agreement]
        choice = Choice(self.shards, device=options.device, progress=options.progress)
        spaces = self._encode(choice)

        self.given = teaching.predict(teacher, pairs)
        rows = teaching.soft_labelled(self.given)
        self.held = teaching.predict(teacher, test) if test else None
        self._split = None if test else self._hold_out(rows, _REPORTED_SHARE)
        if self._split:
            self.held, self.given = map(self.given.take, (self._split.held, ~self._split.held))
            rows = rows.take(~self._split.held)
        self.rows = {"train": rows}
        if self.held:
            self.rows["test" if test else "dev"] = teaching.answers(self.held)
        else:
            log.warning(
                "Too few of the rows are new to the teacher to measure the student's agreement, or "
                "to learn much from. Add unlabelled texts: some thousands are best."
            )
        self.gather(choice, spaces)

    def _read(self) -> None:
        options, teacher, task = self.options, self.teacher, self.teacher.pipeline.task
        given = self.reader, options.target
        self.rows = {"train": teaching.read_for(teacher, options.data, *given, labels=None)}
        teaching.check_labels(task, self.rows["train"])
        if is_given(options.test):
            self.rows["test"] = teaching.read_for(teacher, options.test, *given, labels=True)
        self._check_leaks()
        if len(pairs := self.rows["train"]) < MIN_ROWS:
            raise InputError(f"there are {len(pairs)} rows; at least {MIN_ROWS} are needed.")
        lost = ["fields"] * bool(task.fields) + ["group"] * (len(task.groups) > 1)
        lost += ["target words"] * (all_spans(pairs) and options.flags.get("pool") != "span")
        if lost:
            log.warning("The student reads only a row's texts, and not its %s.", " or ".join(lost))

    def _encode(self, choice: Choice) -> list[Space]:
        """A teacher's cache without texts gets none from its student."""
        texts, entries = self.task.texts(self.everything), self.task.entries(self.everything)
        keep = all(keeps_texts(self.shards, x, texts) for x in self.teacher.pipeline.vector_spaces)
        return choice.build(entries, self.options.model, keep_texts=keep, **self.options.flags)

    def _hold_out(self, rows: Pairs, share: float) -> Split | None:
        return students.hold_out(rows, ~self.given.seen, share, self.options.seed)

    @property
    def labelled(self) -> Pairs:
        return self.given.pairs.take(teaching.has_labels(self.given.pairs))

    @property
    def columns(self) -> dict[str, Any]:
        """The column flags that the student remembers."""
        return self.teacher.run.columns | self.record()["columns"]

    def fit(self, checkpoints: Path) -> students.Student:
        train, teacher, encoder = self.data["train"], self.teacher.pipeline, self.spaces[0].origin
        self._resources = Resources(self.options.seed, self.options.device, None, checkpoints)
        own = vars(teacher.settings) | teacher.chosen
        ordered = own.get("directed") or {"delta", "concat"} & {*own.get("features", ())}
        directed = bool(train.paired and ordered)
        heads = [
            Trial({"trainer": name}, [self._pipeline(name, settings)])
            for name, settings in students.heads(self.task, train.paired, directed).items()
        ]
        split = self._hold_out(train.pairs, _CHOOSING_SHARE)
        fine_tuned = None
        if encoder.layers and not teacher.scope:  # "None of these" needs cached vectors.
            model = encoder.name if encoder.commit else encoder.source
            settings = students.FINE_TUNING | {"model": model, "directed": directed}
            fine_tuned = self._pipeline("siamese", settings | dict(self.options.settings or {}))
        student = students.fit_student(heads, fine_tuned, train, split, self.options.min_agreement)
        self._finish(student.pipeline)
        return student

    def _pipeline(self, trainer: str, changes: dict[str, Any]) -> Pipeline:
        """Its probabilities are calibrated to the teacher's, so the same threshold suits both."""
        if self.task.classes:
            changes = changes | {"calibrate_to": "votes", "positive": self.task.positive}
            changes |= {"threshold": self.task.threshold} if self.task.positive else {}
        settings = make_settings(trainer, None, changes, self.rows["train"])
        return self.pipeline(trainer, settings, self.spaces, self._resources)

    def _finish(self, student: Pipeline) -> None:
        """It takes over the teacher's metric, levels and cut, and has seen whatever that has."""
        teacher, train = self.teacher.pipeline, self.data["train"]
        if "cuts" in teacher.task.output:
            raw = student.model.decision_function(student.prepared(train))
            student.task = student.task.fit_output(raw, train.pairs, train.weights)
        if student.scope:
            students.match_scope(student, train, self.given)
        student.task = replace(student.task, metric=teacher.task.metric)
        seen = [NO_ROWS if teacher.seen is None else teacher.seen, train.pairs.hashes[:, 0]]
        if self.held:  # The teacher's hashes cover a row's fields, which the student lacks.
            seen.append(teaching.answers(self.held).hashes[self.held.seen, 0])
        student.seen = np.unique(np.concatenate([self.encoders_seen, *seen]))

    def compare(self, student: Pipeline) -> tuple[Validated, dict[str, Any]]:
        """The student's scores, and beside them the teacher's, on rows that neither has seen."""
        train, task = self.data["train"], student.task
        baseline = baseline_for(task, train.paired, student.vector_spaces).fit(train)
        validated = Validated(student, baseline, {})
        report: dict[str, Any] = {"teacher": {"signature": self.teacher.run.signature}}
        if self.held is None:
            return validated, report
        part = "dev" if self._split else "test"
        predictions = student.predict(self.data[part])
        if (unseen := ~predictions.seen).any():
            alike = replace(predictions.take(unseen), task=replace(task, metric=self.metric.name))
            value = alike.score(self.metric)
            report["agreement"] = {"metric": self.metric.name, "n": len(alike), "value": value}

        # `score` counts the test rows that were seen, and refuses a test set of nothing else.
        labelled = teaching.has_labels(self.held.pairs) & (unseen | (part == "test"))
        if part == "test" or labelled.sum() >= MIN_ROWS:
            rows = task.arranged(teaching.without_fields(self.held.pairs.take(labelled)))
            ours, plain, theirs = (
                replace(each.take(labelled), task=task, pairs=rows)
                for each in (predictions, baseline.predict(self.data[part]), self.held)
            )
            validated.parts[part] = score(ours, [(NAMES[baseline.kind], plain)], f"the {part} set")
            validated.parts[part].scores.update({"split_by": self._split.by} if self._split else {})
            report["teacher"][part] = theirs.take(unseen[labelled]).scores()
            self.rows[part] = rows
        return validated, report
