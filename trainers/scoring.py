"""Scoring new pairs and texts with a trained run."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, CacheGroup, CustomEncoder, InputError, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike
from embedcache.tables import PREDICTION, PROBABILITY, Reader, in_memory
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, read_pairs, take_reader
from trainers.data.scale import to_levels
from trainers.data.writing import write_scored
from trainers.evaluation.submissions import write_predictions
from trainers.experiments.columns import RunReader
from trainers.features.inputs import Inputs
from trainers.models.base import Context, Trainer
from trainers.models.settings import make_settings, trainer_class
from trainers.runs import Run, bundled_models, read_files
from trainers.tasks import Classes

log = logging.getLogger(__name__)

_BLOCK_PAIRS = 8192

PairsLike = Any  # `Pairs`, pairs or single texts, or a table such as a DataFrame.


class Scorer:
    """A trained run, ready to score. Make one with `Scorer.load`.

    Threads may share it. A pickle of it holds the run's files, and the cache's path.
    """

    def __init__(
        self,
        run: Run,
        trainer: Trainer,
        cache: CacheGroup,
        encode: bool,
        keep: bool,
        progress: bool,
    ) -> None:
        self._run, self._trainer, self._cache = run, trainer, cache
        self._reading = {"encode": encode, "keep": keep, "progress": progress}
        self._folder, self._loading = Path(), dict[str, Any]()  # What `load` was given.

    @classmethod
    def load(
        cls,
        run: PathLike,
        shards: PathLike | None = None,
        *,
        model: PathLike | CustomEncoder | None = None,
        device: str = "auto",
        encode: bool = True,
        keep: bool | None = None,
        mmap: bool = True,
        progress: bool = False,
        threshold: float | None = None,
    ) -> Scorer:
        """Open a run. Its encoders are loaded at the first text that is not cached.

        `shards` defaults to $EMBEDCACHE_DIR, else the cache that it was trained from, else
        ./shards. New vectors are kept there if the folder was named or exists, and is writable.
        `model` says where the run's encoder is now, or gives the function that stands for it.
        `keep=False` stores nothing. `threshold` overrules a classifier's own.
        """
        folder = Path(run)
        record = Run.read(folder)
        named = shards or os.environ.get("EMBEDCACHE_DIR")
        root = Cache(named or (record.shards if os.path.isdir(record.shards) else None)).shards
        if keep is None:
            keep = os.access(root, os.W_OK) if root.exists() else bool(named)
        sources: dict[str, Any] = dict(bundled_models(folder, record))
        if model is not None:
            contents = list(dict.fromkeys(space.spec.model for space in record.spaces))
            content = model_files.content_of(model) if len(contents) != 1 else contents[0]
            if content not in contents:
                raise UsageError(f"{model} is none of the encoders of {run}; drop --model.")
            sources[content] = model
        kind = trainer_class(record.trainer)
        settings = make_settings(record.trainer, None, record.settings)
        spaces, words = record.spaces, None
        if kind.needs(settings) == "words":
            words = model_files.load_words(spaces[0].origin, sources.get(spaces[0].spec.model))
            spaces = []
        task = record.make_task()
        if isinstance(task, Classes):
            task = task.at(threshold)
        elif threshold is not None:
            raise UsageError(f"{run} gives scores, and has no threshold; train with --task class.")
        trainer = kind(settings, Context(task, record.seed, device, words))
        trainer.load(folder)
        cache = CacheGroup(root, spaces, device=device, models=sources, mmap=mmap)
        scorer = cls(record, trainer, cache, encode, keep, progress)
        scorer._folder = folder.resolve()
        scorer._loading = {"shards": root.resolve(), "model": model, "device": device, "mmap": mmap}
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        if Run.read(self._folder) != self._run:
            raise InputError(f"{self._folder} has changed since it was loaded; load it again.")
        keywords = self._loading | self._reading | {"threshold": self.threshold}
        return Scorer._from_files, (read_files(self._folder), keywords)

    @staticmethod
    def _from_files(files: dict[str, bytes], keywords: dict[str, Any]) -> Scorer:
        """The files lie in a temporary folder for as long as the scorer lives."""
        folder = Path(tempfile.mkdtemp(prefix="embedcache-run-"))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if not keywords["shards"].is_dir():  # As on another machine.
            keywords = keywords | {"shards": None, "keep": keywords["keep"] and None}
        scorer = Scorer.load(folder, **keywords)
        weakref.finalize(scorer, shutil.rmtree, folder, ignore_errors=True)
        return scorer

    @property
    def levels(self) -> np.ndarray | None:
        """The levels of the labels' scale, where the labels were whole numbers."""
        return self._trainer.levels

    @property
    def classes(self) -> list[str]:
        """The classes' names, in the order of `probabilities`; none for a run that gives scores."""
        return list(self._trainer.task.classes)

    @property
    def threshold(self) -> float | None:
        """The probability from which the second of two classes, or any label, is predicted."""
        return self._trainer.task.threshold

    def warm_up(self) -> None:
        """Load the encoders now."""
        if self._reading["encode"]:
            self._cache.load()

    def score(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> np.ndarray:
        """Return float (rows,) on the labels' scale; for two classes, the second's probability.

        `group` names the rows' language or other group, for a run that was trained on several.
        With `cached_only`, a text that is not cached raises `MissingVectors`. `columns`, such as
        `text="body"`, name the columns of a table.
        """
        task = self._trainer.task
        if task.classes and (task.name, len(task.classes)) != ("class", 2):
            raise UsageError("this run gives classes; call predict() or probabilities().")
        outputs = self._outputs(pairs, group, cached_only, columns)
        return outputs[:, 1] if task.classes else outputs

    def predict(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> Any:
        """Return a list with each row's class, or list of classes. For scores it is `score`."""
        outputs = self._outputs(pairs, group, cached_only, columns)
        return self._trainer.task.decide(outputs) if self.classes else outputs

    def probabilities(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> np.ndarray:
        """Return float (rows, classes), calibrated, in the order of `classes`."""
        if not self.classes:
            raise UsageError("this run gives scores; call score(), or train with --task class.")
        return self._outputs(pairs, group, cached_only, columns)

    def _outputs(
        self,
        pairs: PairsLike,
        group: str | None = None,
        cached_only: bool = False,
        columns: dict[str, Any] | None = None,
    ) -> np.ndarray:
        if columns:
            reader = take_reader(None, dict(columns or {}), only=True)
            pairs = read_pairs(pairs, self._reader(reader, pairs), labels=False)
        blocks = [self._trainer.predict(each) for each in self._blocks(pairs, group, cached_only)]
        return np.concatenate([np.empty((0, len(self.classes)) if self.classes else 0), *blocks])

    def _reader(self, reader: Reader, data: Data, labels: bool = False) -> Reader:
        return RunReader(reader, self._run.columns, data, labels)

    def distribution(self, pairs: PairsLike, group: str | None = None) -> dict[float, np.ndarray]:
        """For an `ordinal` run: each level of the scale, with every pair's probability of it."""
        from trainers.models.ordinal import Ordinal

        trainer = self._trainer
        if not isinstance(trainer, Ordinal):
            raise UsageError(f"{self._run.trainer} gives no distribution; train `ordinal`.")
        steps = trainer.arrays["steps"]
        blocks = [
            trainer.distribution(trainer.sample(inputs)) for inputs in self._blocks(pairs, group)
        ]
        shares = np.concatenate([np.empty((0, len(steps))), *blocks])
        return dict(zip(steps.tolist(), shares.T, strict=True))

    def _blocks(
        self, pairs: PairsLike, group: str | None, cached_only: bool = False
    ) -> Iterable[Inputs]:
        reading = self._reading | ({"encode": False} if cached_only else {})
        if isinstance(pairs, str):
            raise InputError(f"expected a list, got the text {pairs[:40]!r}; put it in one.")
        if in_memory(pairs):
            pairs = read_pairs(pairs, self._reader(Reader(), pairs), labels=False)
        elif not isinstance(pairs, Pairs):
            pairs = Pairs.of(list(pairs))
        if pairs and pairs.paired != self._run.paired:
            place = pairs.rows[0].place
            raise InputError(
                f"{place}: expected two texts, since the run was trained on pairs; give a list of "
                "(text, text) tuples, or name the columns with --text-a and --text-b."
                if self._run.paired
                else f"{place}: expected one text, since the run was trained on single texts; "
                "give a list of texts, or name the column with --column."
            )
        if group is not None:
            pairs = Pairs([replace(row, group=group) for row in pairs.rows], pairs.target)
        for start in range(0, len(pairs), _BLOCK_PAIRS):
            block = pairs.take(slice(start, start + _BLOCK_PAIRS))
            self._trainer.warn_of_unknown_groups(block)
            yield Inputs.of(block, lambda texts: self._cache.vectors(texts, **reading))


def predict_file(
    scorer: Scorer, data: str, out: str, reader: Reader, form: str | None, distribution: bool
) -> int:
    """Score a data set into a file, and return its size. Only a submission is held in memory."""
    reader = scorer._reader(reader, data)
    if form is not None:
        if scorer.classes:
            raise UsageError(f"a {form} submission holds scores, and the run gives classes.")
        pairs = read_pairs(data, reader, labels=False)
        scores = scorer.score(pairs)
        if form == "comedi" and scorer.levels is not None:
            scores = to_levels(scores, scorer.levels)
        write_predictions(out, pairs, scores, form)
        return len(pairs)

    if distribution and (cuts := scorer._trainer.arrays.get("cuts")) is not None:
        log.info(
            "A prediction is the distribution's mean, cut at %s%s, so it need not be the most "
            "probable level.",
            ", ".join(f"{cut:.2f}" for cut in cuts[-1]),
            " (a group has its own cuts)" * (len(cuts) > 2),
        )

    def blocks() -> Iterator[tuple[Pairs, dict[str, list[Any]]]]:
        rows = iter(reader.pairs(data, labels=False))
        if not (block := Pairs(list(islice(rows, _BLOCK_PAIRS)))):
            raise InputError(f"{data} holds no usable pairs; check that it is the right file.")
        while block:
            outputs = scorer._outputs(block)
            if scorer.classes:
                shares = dict(zip(scorer.classes, outputs.T, strict=True))
            else:
                levels = scorer.distribution(block) if distribution else {}
                shares = {f"{level:g}": values for level, values in levels.items()}
            named = {PROBABILITY + name: values.tolist() for name, values in shares.items()}
            yield block, {PREDICTION: scorer._trainer.task.decide(outputs), **named}
            block = Pairs(list(islice(rows, _BLOCK_PAIRS)))

    return write_scored(out, blocks())
