"""A run that is open: its pipeline, and the cache from which it reads vectors."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, CacheGroup, InputError, Space, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike
from embedcache.keys import Text
from embedcache.tables import Reader
from trainers.data.columns import RunReader
from trainers.data.pairs import Pairs, among
from trainers.data.reading import Data
from trainers.dataset import Dataset, Vectors
from trainers.models.base import Resources, read_state, write_state
from trainers.models.settings import make_settings, model_class
from trainers.pipeline import Pipeline
from trainers.runs.record import ENCODERS, Run
from trainers.runs.upgrade import upgrade_state

BLOCK_ROWS = 8192


@dataclass(eq=False)
class OpenRun:
    run: Run
    pipeline: Pipeline
    shards: Path | None  # None for a bundle that was given no cache.
    folder: Path | None = None  # None for one that was fitted in memory.
    model: Any = None
    device: str = "auto"
    mmap: bool = True
    encode: bool = True
    keep: bool = True
    progress: bool = False
    spaces: list[Space] | None = None  # In place of the run's own.
    truncated: int = 0  # How many of the texts that it has read were cut to an encoder's window.

    def __post_init__(self) -> None:
        root = self.shards or Path(self.folder or "", "no-cache")
        self.sources = _sources(self.folder, self.run, self.model)
        self.cache = CacheGroup(
            root,
            self.spaces or self.pipeline.vector_spaces,
            device=self.device,
            models=self.sources,
            mmap=self.mmap,
        )

    @staticmethod
    def load(
        folder: Path,
        shards: PathLike | None,
        keep: bool | None,
        threshold: float | None,
        model: Any,
        device: str,
        **reading: Any,
    ) -> OpenRun:
        """As `Scorer.load`."""
        run, named = Run.read(folder), shards or os.environ.get("EMBEDCACHE_DIR")
        root: Path | None = None
        if named or keep or not (folder / ENCODERS).is_dir():
            own = os.path.isdir(run.shards) and not (folder / ENCODERS).is_dir()
            root = Cache(named or (run.shards if own else None)).shards.resolve()
        if keep is None:
            keep = bool(root and (os.access(root, os.W_OK) if root.exists() else named))
        kind, settings = model_class(run.trainer), make_settings(run.trainer, None, run.settings)
        words, sources = None, _sources(folder, run, model)
        if kind.needs(settings) == "words":
            space = run.spaces[0]
            words = model_files.load_words(space.origin, sources.get(space.spec.model))
        task = run.make_task().at(threshold)
        resources = Resources(run.seed, device, words)
        pipeline = Pipeline(kind, settings, task, resources, run.spaces)
        pipeline.restore(folder, task, *upgrade_state(*read_state(folder)))
        return OpenRun(run, pipeline, root, folder.resolve(), model, device, keep=keep, **reading)

    def export(self, folder: Path) -> None:
        """Write the model, and any encoders that travel with it, but no row and no text."""
        write_state(folder, *self.pipeline.state(folder))
        replace(self.run, shards="", held_out={}).write(folder)
        if self.folder and (self.folder / ENCODERS).is_dir():
            shutil.copytree(
                self.folder / ENCODERS, folder / ENCODERS, copy_function=shutil.copyfile
            )

    def reader(self, reader: Reader, data: Data, labels: bool = False) -> Reader:
        """It reads the run's fields, unless it names others in their place."""
        return RunReader(reader, self.run.columns, self.pipeline.task.fields, data, labels)

    def rows(self, inputs: Any, fields: Any) -> tuple[Pairs, list[list[Text]]]:
        """For the service: the rows, and each one's texts that need a vector."""
        pairs, task = Pairs.of(inputs, fields=fields), self.pipeline.task
        return pairs, [task.texts(Pairs([row])) for row in pairs.rows]

    def vectors(
        self, texts: list[Text], cached_only: bool = False, keep: bool = True
    ) -> dict[str, np.ndarray]:
        """Without `keep`, the texts are no rows of the user's, and leave no trace."""
        encode = self.encode and not cached_only
        tables, truncated = self.cache.read(
            texts, encode, self.keep and keep, self.progress and keep
        )
        self.truncated += int(truncated.sum()) * keep
        return {space.id: table for space, table in zip(self.cache.spaces, tables, strict=True)}

    def check_rows(self, pairs: Pairs) -> None:
        if pairs and pairs.paired != self.run.paired:
            place = pairs.rows[0].place
            raise InputError(
                f"{place}: expected two texts, since the run was trained on pairs; give a list of "
                "(text, text) tuples, or name the columns with --text-a and --text-b."
                if self.run.paired
                else f"{place}: expected one text, since the run was trained on single texts; "
                "give a list of texts, or name the column with --column."
            )
        if pairs and pairs.rows[0].fields and not self.run.fields:
            raise InputError(f"{pairs.rows[0].place}: the model reads no fields; drop --field.")

    def dataset(self, pairs: Pairs, vectors: Vectors | None = None) -> Dataset:
        self.check_rows(pairs)
        self.pipeline.warn_of_unknown_groups(pairs)
        return Dataset.of(pairs, self.pipeline.task, vectors or self.vectors)

    def blocks(self, pairs: Pairs, vectors: Vectors | None = None) -> Iterator[Dataset]:
        for start in range(0, len(pairs), BLOCK_ROWS):
            yield self.dataset(pairs.take(slice(start, start + BLOCK_ROWS)), vectors)

    def seen(self, pairs: Pairs) -> np.ndarray | None:
        """Which rows had a part in the model; None where an older run cannot tell."""
        if self.pipeline.seen is not None:
            return among(pairs, self.pipeline.seen)
        parts = [name for name, part in self.run.data.items() if part["sha256"] == pairs.digest]
        return np.full(len(pairs), parts[0] in ("train", "auxiliary")) if parts else None


def _sources(folder: Path | None, run: Run, model: Any) -> dict[str, Any]:
    """Where the encoders are, by their content's hash: in the bundle, or where the user says."""
    contents = list(dict.fromkeys(space.spec.model for space in run.spaces))
    bundled = {each: folder.resolve() / ENCODERS / each[:16] for each in contents} if folder else {}
    sources: dict[str, Any] = {each: path for each, path in bundled.items() if path.is_dir()}
    if model is not None:
        content = model_files.content_of(model) if len(contents) != 1 else contents[0]
        if content not in contents:
            raise UsageError(f"{model} is none of the encoders of {folder}; drop --model.")
        sources[content] = model
    return sources
