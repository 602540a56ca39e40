"""Each verb's options, as one object from which both its keywords and its flags come.

This is imported to show `--help`, so it imports nothing that is slow.
"""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast, overload

from embedcache import UsageError, spec
from embedcache.files import PathLike

if TYPE_CHECKING:
    from embedcache import Space
    from embedcache.tables import Reader
    from trainers.data.reading import Data

P = ParamSpec("P")
Given = TypeVar("Given")
R = TypeVar("R", covariant=True)
_DATA = ("train", "dev", "test", "data")


@dataclass(kw_only=True)
class Labelled:
    """Those of every verb that reads labelled rows and their vectors."""

    shards: PathLike | None = None
    task: str | None = None
    target: str | None = None
    reader: Reader | None = None
    device: str = "auto"
    # The further keywords: those of `ReadOptions` end up in `reader`, and `Cache`'s stay here.
    flags: dict[str, Any] = field(default_factory=dict, init=False)

    def call(self, verb: str) -> str:
        """The call, for the record. Data in memory is named by its type alone."""
        own = sorted((x for x in fields(self) if x.init), key=lambda x: bool(x.kw_only))
        given = {x.name: value for x in own if (value := getattr(self, x.name)) is not x.default}
        words = (f"{name}={_shown(x, name in _DATA)}" for name, x in (given | self.flags).items())
        return f"trainers.{verb}({', '.join(words)})"


@dataclass(kw_only=True)
class Fitting(Labelled):
    cv: int | None = None
    metric: str | None = None
    settings: Mapping[str, Any] | None = None
    drop_leaks: bool = True
    overwrite: bool = False
    progress: bool = True
    command: str | None = None


@dataclass(kw_only=True)
class Picking:
    """Which spaces to read."""

    space: Sequence[str | Space] = ()
    model: Any = None
    encode_missing: bool = False
    seed: int = 0


@dataclass
class Train(Fitting, Picking):
    trainer: str
    train: Data | None = None
    dev: Data | None = None
    test: Data | None = None
    _: KW_ONLY
    classes: Any = None
    other: str | None = None
    coverage: float | None = None
    out: PathLike | None = None
    preset: str | None = None


@dataclass
class Tune(Train):
    _: KW_ONLY
    search: Mapping[str, Any] | None = None
    budget: float = 300.0
    cv: int = 5


@dataclass
class Compare(Fitting):
    encoders: Sequence[Any]
    trainers: Sequence[str]
    train: Data
    test: Data | None = None
    _: KW_ONLY
    out: PathLike
    seeds: int = 1
    resamples: int = 1000
    prompts: Mapping[Any, str | Sequence[str]] | None = None


@dataclass
class Distill(Fitting):
    run: Any
    data: Data
    test: Data | None = None
    _: KW_ONLY
    model: Any
    out: PathLike
    min_agreement: float = 0.9
    seed: int = 0
    # The teacher decides these, and no row that either run has seen is ever scored.
    task: None = field(default=None, init=False)
    metric: None = field(default=None, init=False)
    cv: None = field(default=None, init=False)
    drop_leaks: bool = field(default=True, init=False)


@dataclass
class Evaluate(Labelled):
    predictions: Any
    data: Data
    _: KW_ONLY
    metric: str | None = None
    threshold: float | None = None
    positive: str | None = None
    other: str | None = None
    model: Any = None
    drop_leaks: bool = True


@dataclass
class Review(Labelled, Picking):
    data: Data
    run: Any = None
    _: KW_ONLY
    classes: Any = None
    k: int = 50
    out: PathLike | None = None
    overwrite: bool = False
    progress: bool = True


class Verb(Protocol[P, R]):
    """An editor lists the options from the first form. The second admits the further keywords."""

    @overload
    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R: ...
    @overload
    def __call__(self, *arguments: Any, **keywords: Any) -> R: ...


def verb(kind: Callable[P, Given]) -> Callable[[Callable[[Given], R]], Verb[P, R]]:
    """Turn a function of one options object into a function of its fields."""
    named = inspect.signature(kind).parameters

    def decorate(function: Callable[[Given], R]) -> Verb[P, R]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> R:
            return function(make_options(kind, *arguments, **keywords))

        further = inspect.Parameter("flags", inspect.Parameter.VAR_KEYWORD, annotation="Any")
        returns = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.Signature(
            [*named.values(), further], return_annotation=returns
        )
        return cast(Verb[P, R], call)

    return decorate


def make_options(kind: Any, *arguments: Any, **keywords: Any) -> Any:
    from embedcache.tables import ReadOptions

    own = [each.name for each in fields(kind) if each.init]
    further = ["text", *(each.name for each in (*fields(ReadOptions), *fields(spec.Options)))]
    if unknown := [name for name in keywords if name not in (*own, *further)]:
        close = " or ".join(map(repr, difflib.get_close_matches(unknown[0], own + further, 2)))
        remedy = f"did you mean {close}?" if close else f"use one of {', '.join(own)}."
        raise UsageError(f"there is no keyword {unknown[0]!r}; {remedy}")
    options = kind(*arguments, **{name: x for name, x in keywords.items() if name in own})
    options.flags = {name: x for name, x in keywords.items() if name not in own}
    return options


def defaults_of(kind: Any) -> dict[str, Any]:
    """Each option's default, or `MISSING`."""
    return {each.name: each.default for each in fields(kind) if each.init}


def _shown(value: Any, is_data: bool = False) -> str:
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, Mapping) and not is_data:
        return "{" + ", ".join(f"{_shown(key)}: {_shown(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list | tuple) and (not is_data or all(map(_is_file, value))):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return f"<{type(value).__name__}>"


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.exists(value)
