"""Which spaces a trainer reads, and making sure that they hold its texts."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import embedcache
from embedcache import Cache, CacheGroup, MissingVectors, Space, UsageError
from embedcache.files import PathLike
from embedcache.keys import Entry, Text
from embedcache.tables import Reader
from trainers.api.default_encoders import default_encoders
from trainers.data.pairs import Pairs, all_spans
from trainers.dataset import Dataset
from trainers.tasks import Task

log = logging.getLogger(__name__)

_MANY_ROWS = 1000
_ABOUT_LABELS = (
    "label",
    "group",
    "block",
    "raters",
    "rater",
    "fields",
    "votes",
    "abstain",
    "decimal",
)


@dataclass(frozen=True)
class Choice:
    """What the user said about spaces."""

    shards: PathLike | None = None
    space: Sequence[str | Space] = ()
    model: PathLike | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    encode_missing: bool = False
    device: str = "auto"
    progress: bool = False
    budget: float = 0  # `auto`'s, and whether it should fine-tune, which decide its encoders.
    fine_tunes: bool = False

    @staticmethod
    def of(options: Any) -> Choice:
        space = [options.space] if isinstance(options.space, str | Space) else options.space
        how = options.encode_missing, options.device, options.progress
        return Choice(options.shards, space, options.model, options.flags, *how)

    def build(self, entries: Iterable[Entry], model: PathLike | None, **flags: Any) -> list[Space]:
        report = embedcache.build(
            entries, self.shards, model, device=self.device, progress=self.progress, **flags
        )
        return embedcache.spaces(self.shards, space=report.spaces)


def choose(
    choice: Choice, pairs: Pairs, task: Task, many: bool, train: Pairs | None = None
) -> list[Space]:
    """`many` is for a trainer that takes every space that fits and holds these pairs.

    In an empty cache it gets the default encoders, which suit the rows of `train`, if given.
    """
    chosen = [space for space in choice.space if isinstance(space, Space)]
    names = [space for space in choice.space if isinstance(space, str)]
    if chosen and not names:
        return chosen
    try:
        found = embedcache.spaces(
            choice.shards,
            choice.model,
            space=names,
            required=True,
            each_one=not many,
            holding=(each.text for each in task.entries(pairs)),
            **choice.flags,
        )
    except MissingVectors as error:
        if names:
            raise
        if not choice.encode_missing:
            raise MissingVectors(f"{error} Or pass --encode-missing.") from None
        if many and choice.model is None and {*choice.flags} <= {"precision"}:
            return _start_defaults(choice, pairs, task, train or pairs)
        return choice.build(task.entries(pairs), choice.model, **choice.flags)
    if many and len(found) > 1 and not names:
        found = _usable(choice, task.texts(pairs), all_spans(pairs), found)
    return chosen + _in_order(found)


def _start_defaults(choice: Choice, pairs: Pairs, task: Task, train: Pairs) -> list[Space]:
    """A long encoding only begins each space here, so that none is lost if it is interrupted."""
    rows, found = pairs.take([0]) if len(pairs) > _MANY_ROWS else pairs, []
    for model, how in default_encoders(train, task, choice.budget, choice.fine_tunes):
        found += choice.build(task.entries(rows), model, **how, **choice.flags)
    return _in_order(found)


def _in_order(spaces: list[Space]) -> list[Space]:
    return sorted(spaces, key=lambda s: (s.spec.model, s.spec.pool, s.spec.layer or 0, s.id))


def _usable(choice: Choice, texts: list[Text], spans: bool, spaces: list[Space]) -> list[Space]:
    fitting = [space for space in spaces if spans or not space.spec.spans]
    whole = [space for space in fitting if Cache(choice.shards, space=space).contains(texts).all()]
    usable = fitting if choice.encode_missing else whole or fitting or spaces
    for space in spaces:
        if space not in usable:
            log.warning("Not used, since it lacks some of the texts: %s", space)
    return usable


def build_arguments(sources: Sequence[PathLike], reader: Reader | None) -> list[str]:
    """What makes `embedcache build` read the same texts."""
    words = list(map(str, sources or ["DATA"]))
    for name, value in vars((reader or Reader()).options).items():
        if value and name not in _ABOUT_LABELS:
            flag = "--" + name.replace("_", "-")
            for each in value if isinstance(value, tuple) else [value]:
                words += [flag] if each is True else [flag, str(each)]
    return words


def gather(
    choice: Choice, pairs: Pairs, task: Task, spaces: list[Space], data: Sequence[str]
) -> tuple[Dataset, int]:
    """The rows with their vectors, and how many texts were truncated.

    A miss is an error that gives the command to encode `data`.
    """
    if choice.encode_missing:
        for model in dict.fromkeys(space.spec.model for space in spaces):
            own = [space for space in spaces if space.spec.model == model]
            choice.build(task.entries(pairs), choice.model, space=own)
    cache = CacheGroup(choice.shards, spaces, mmap=False)  # Mapped, they would be resident twice.
    counts = []

    def read(texts: list[Text]) -> dict[str, np.ndarray]:
        tables, truncated = cache.read(texts, encode=False)
        counts.append(int(truncated.sum()))
        warn_of_truncation(counts[0])
        return {space.id: table for space, table in zip(spaces, tables, strict=True)}

    try:
        return Dataset.of(pairs, task, read), counts[0]
    except MissingVectors as error:
        texts = task.texts(pairs)
        lacking = next(s for s in spaces if not Cache(choice.shards, space=s).contains(texts).all())
        words = ["embedcache", "build", *data]
        words += [w for x in task.fields if x.kind == "text" for w in ("--field", x.name)]
        words += ["--shards", str(choice.shards)] * bool(choice.shards)
        words += [
            w for s in spaces if s.spec.model == lacking.spec.model for w in ("--space", s.id)
        ]
        raise MissingVectors(
            f"{len(error.indexes)} of {len(texts)} texts have no vector of {lacking.origin.name}; "
            f"pass --encode-missing, or run: {shlex.join(words)}",
            error.indexes,
        ) from None


def warn_of_truncation(count: int) -> None:
    if count:
        log.warning(
            "%s texts are longer than the encoder's window, and were cut; see --max-tokens and "
            "--long when you build.",
            f"{count:,}",
        )


def word_space(choice: Choice) -> Space:
    """The word vectors of an LSTM: those of `--model`, or else of the one such space."""
    if choice.model is not None:
        space = Cache(choice.shards, choice.model).space
        found = [space] if space.origin.kind == "words" else []
    else:
        given = [space for space in choice.space if isinstance(space, Space)]
        names = [space for space in choice.space if isinstance(space, str)]
        stored = given or embedcache.spaces(choice.shards, space=names)
        found = list({s.spec.model: s for s in stored if s.origin.kind == "words"}.values())
    if len(found) != 1:
        raise UsageError(
            f"this trainer reads one set of word vectors, and {len(found)} fit; give --model a "
            "file of them, or a folder from `embedcache word-vectors`."
        )
    return found[0]
