"""Scoring new pairs with a trained run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from embedcache import Cache, CacheGroup, CustomEncoder, InputError, UsageError
from embedcache.encoders import model_files
from embedcache.files import PathLike
from embedcache.keys import Text
from embedcache.tables import Reader
from trainers.data.pairs import Pairs, read_pairs
from trainers.data.scale import to_levels
from trainers.data.writing import write_scored
from trainers.evaluation.submissions import write_predictions
from trainers.features.inputs import Inputs
from trainers.models.base import Context, Trainer
from trainers.models.settings import make_settings, trainer_class
from trainers.runs import Run, bundled_models

_BLOCK_PAIRS = 8192

PairsLike = Pairs | Iterable[Sequence[Text]]


class Scorer:
    """A trained run, ready to score. Make one with `Scorer.load`."""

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
    ) -> Scorer:
        """Open a run. Its encoders are loaded at the first text that is not cached.

        `shards` defaults to $EMBEDCACHE_DIR, else the cache that it was trained from, else
        ./shards. New vectors are kept there if the folder was named or exists, and is writable.
        `model` says where the run's encoder is now, or gives the function that stands for it.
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
        trainer = kind(settings, Context(record.scale, record.seed, device, words))
        trainer.load(folder)
        cache = CacheGroup(root, spaces, device=device, models=sources, mmap=mmap)
        return cls(record, trainer, cache, encode, keep, progress)

    @property
    def levels(self) -> np.ndarray | None:
        """The levels of the labels' scale, where the labels were whole numbers."""
        return self._run.scale.levels

    def warm_up(self) -> None:
        """Load the encoders now."""
        if self._reading["encode"]:
            self._cache.load()

    def score(
        self, pairs: PairsLike, group: str | None = None, cached_only: bool = False
    ) -> np.ndarray:
        """Return float (pairs,) on the scale of the training labels.

        `group` names the pairs' language or other group, for a run that was trained on several.
        With `cached_only`, a text that is not cached raises `MissingVectors`.
        """
        blocks = [self._trainer.predict(each) for each in self._blocks(pairs, group, cached_only)]
        return np.concatenate([np.empty(0), *blocks])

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
        if not isinstance(pairs, Pairs):
            pairs = Pairs.of(list(pairs))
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
    if form is not None:
        pairs = read_pairs(data, reader, labels=False)
        scores = scorer.score(pairs)
        if form == "comedi" and scorer.levels is not None:
            scores = to_levels(scores, scorer.levels)
        write_predictions(out, pairs, scores, form)
        return len(pairs)

    def blocks() -> Iterator[tuple[Pairs, dict[str, np.ndarray]]]:
        rows = iter(reader.pairs(data, labels=False))
        if not (block := Pairs(list(islice(rows, _BLOCK_PAIRS)))):
            raise InputError(f"{data} holds no usable pairs; check that it is the right file.")
        while block:
            shares = scorer.distribution(block) if distribution else {}
            named = {f"p_{level:g}": values for level, values in shares.items()}
            yield block, {"prediction": scorer.score(block), **named}
            block = Pairs(list(islice(rows, _BLOCK_PAIRS)))

    return write_scored(out, blocks())
