"""Scoring new pairs and texts with a trained run. Stored pickles name this module."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import CustomEncoder, InputError, UsageError
from embedcache.files import PathLike
from embedcache.tables import Reader, in_memory
from trainers import pacing
from trainers.data.pairs import Pairs
from trainers.data.reading import read_pairs, take_reader
from trainers.dataset import Vectors
from trainers.explaining.neighbours import Neighbours
from trainers.explaining.words import decisive_words
from trainers.models.ordinal import Ordinal
from trainers.runs.loading import OpenRun
from trainers.tasks import Scores

PairsLike = Any  # `Pairs`, pairs or single texts, or a table such as a DataFrame.
_PICKLED = ("shards", "model", "device", "mmap", "encode", "keep", "progress")


class Scorer:
    """A trained run, ready to score. Make one with `Scorer.load`.

    Threads may share it. A pickle of it holds the model, and the cache's path.
    """

    def __init__(self, opened: OpenRun) -> None:
        self.opened, self.task = opened, opened.pipeline.task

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
        A bundle has no cache unless it is given one. `keep=False` stores nothing.
        `model` says where the run's encoder is now, or gives the function that stands for it.
        `threshold` overrules a classifier's own.
        """
        reading = {"encode": encode, "mmap": mmap, "progress": progress}
        return cls(OpenRun.load(Path(run), shards, keep, threshold, model, device, **reading))

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as name:
            self.opened.export(folder := Path(name))
            paths = [path for path in folder.rglob("*") if path.is_file()]
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        keywords = {name: getattr(self.opened, name) for name in _PICKLED}
        keywords["threshold"] = None if self.thresholds else self.threshold
        return Scorer._from_files, (files, keywords)

    @staticmethod
    def _from_files(files: dict[str, bytes], keywords: dict[str, Any]) -> Scorer:
        """The files lie in a temporary folder for as long as the scorer lives."""
        folder = Path(tempfile.mkdtemp(prefix="embedcache-run-"))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if keywords["shards"] and not keywords["shards"].is_dir():  # As on another machine.
            keywords = keywords | {"shards": None, "keep": keywords["keep"] and None}
        scorer = Scorer.load(folder, **keywords)
        weakref.finalize(scorer.opened, shutil.rmtree, folder, ignore_errors=True)
        return scorer

    @property
    def levels(self) -> np.ndarray | None:
        """The levels of the labels' scale, where the labels were whole numbers."""
        return self.task.scale.levels if isinstance(self.task, Scores) else None

    @property
    def classes(self) -> list[str]:
        """The classes' names, in the order of `probabilities`; none for a run that gives scores."""
        return list(self.task.classes)

    @property
    def threshold(self) -> float | None:
        """The probability from which the positive class, or any label, is predicted."""
        return self.task.threshold

    @property
    def thresholds(self) -> dict[str, float]:
        """For multi-label, each class's own in place of `threshold`; none if that was given."""
        return dict(zip(self.classes, self.task.thresholds, strict=False))

    def warm_up(self) -> None:
        """Load the encoders now."""
        if self.opened.encode:
            self.opened.cache.load()

    def score(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> np.ndarray:
        """Return float (rows,) on the labels' scale; of two classes, the positive's probability.

        `group` names the rows' language or other group, for a run that was trained on several.
        With `cached_only`, a text that is not cached raises `MissingVectors`. `columns`, such as
        `text="body"`, name the columns of a table. A run with fields takes only tables.
        """
        if self.classes and not self.task.positive:
            raise UsageError("this run gives classes; call predict() or probabilities().")
        return np.asarray(self.task.scores(self._outputs(pairs, group, cached_only, columns)))

    def predict(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> Any:
        """Return a list with each row's class, or list of classes. For scores it is `score`."""
        outputs = self._outputs(pairs, group, cached_only, columns)
        return self.task.decide(outputs) if self.classes else outputs

    def probabilities(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False, **columns: Any
    ) -> np.ndarray:
        """Return float (rows, classes), calibrated, in the order of `classes`."""
        if not self.classes:
            raise UsageError("this run gives scores; call score(), or train with --task class.")
        return self._outputs(pairs, group, cached_only, columns)

    def explain(
        self, pairs: PairsLike, group: str | None = None, **columns: Any
    ) -> list[dict[str, Any]]:
        """Return each row's `prediction`, the `words` that moved it, and its `neighbours`.

        The words are those whose removal lowers the prediction's probability most, or moves a score
        most. The neighbours are the nearest training rows, each with its `text` (or a pair's
        `texts`), `label`, `similarity` and `row`. They need the run's folder and its cache.
        """
        rows = self._rows(self._read(pairs, columns), group)
        decided = self.task.decide(self.outputs(rows))
        return [
            {"prediction": x} | why
            for x, why in zip(decided, self.reasons(rows, decided), strict=True)
        ]

    def reasons(self, rows: Pairs, decided: Sequence[Any]) -> list[dict[str, Any]]:
        """The words and the neighbours, for predictions that have been made."""
        if not self.opened.encode and self.opened.pipeline.vector_spaces:
            raise UsageError(
                "an explanation encodes each text without each of its words, which this scorer "
                "may not; load it with encode=True."
            )
        steps = pacing.steps(list(zip(rows.rows, decided, strict=True)), "Explaining")
        words = [decisive_words(self.opened, row, prediction) for row, prediction in steps]
        near = self._neighbours.of(rows) if rows else []
        return [{"words": x, "neighbours": y} for x, y in zip(words, near, strict=True)]

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.opened)

    def outputs(
        self, pairs: PairsLike, group: str | None = None, vectors: Vectors | None = None
    ) -> np.ndarray:
        """Return the scores, or the classes' probabilities, from vectors that the caller has.

        `vectors` takes a list of texts, and gives a table for each of the run's spaces by its id.
        """
        blocks = map(
            self.opened.pipeline.outputs, self.opened.blocks(self._rows(pairs, group), vectors)
        )
        return np.concatenate([np.empty((0, len(self.classes)) if self.classes else 0), *blocks])

    def distribution(self, pairs: PairsLike, group: str | None = None) -> dict[float, np.ndarray]:
        """For an `ordinal` run: each level of the scale, with every pair's probability of it."""
        pipeline, model = self.opened.pipeline, self.opened.pipeline.model
        if not isinstance(model, Ordinal):
            raise UsageError(f"{self.opened.run.trainer} gives no distribution; train `ordinal`.")
        steps, blocks = model.arrays["steps"], self.opened.blocks(self._rows(pairs, group))
        shares = [model.distribution(pipeline.prepared(block).features) for block in blocks]
        columns = np.concatenate([np.empty((0, len(steps))), *shares]).T
        return dict(zip(steps.tolist(), columns, strict=True))

    def _outputs(
        self, pairs: PairsLike, group: str | None, cached_only: bool, columns: dict[str, Any]
    ) -> np.ndarray:
        vectors = partial(self.opened.vectors, cached_only=cached_only)
        return self.outputs(self._read(pairs, columns), group, vectors)

    def _read(self, pairs: PairsLike, columns: dict[str, Any]) -> PairsLike:
        if not columns:
            return pairs
        reader = self.opened.reader(take_reader(None, columns, only=True), pairs)
        return read_pairs(pairs, reader, labels=False)

    def _rows(self, pairs: PairsLike, group: str | None) -> Pairs:
        if isinstance(pairs, str):
            raise InputError(f"expected a list, got the text {pairs[:40]!r}; put it in one.")
        if in_memory(pairs):
            pairs = read_pairs(pairs, self.opened.reader(Reader(), pairs), labels=False)
        rows: Pairs = pairs if isinstance(pairs, Pairs) else Pairs.of(list(pairs))
        if group is None:
            return rows
        return Pairs([replace(row, group=group) for row in rows.rows], rows.target)
