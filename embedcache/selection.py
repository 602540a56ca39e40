"""From a model's name and flags to spaces, through the shards' headers wherever they suffice.

`resolve` finds the candidates, and `Candidates.one` picks among them where one space is needed.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from embedcache.encoders.model import Model, ModelName
from embedcache.errors import MissingVectors, TextError, UsageError
from embedcache.files import PathLike
from embedcache.keys import Text, as_texts, keys_of
from embedcache.spec import INT8_RECIPE, INT8_RECIPES, Options, Origin, Spec, make_spec, option_grid
from embedcache.store.catalog import TRIAL_MARK, Space, cache_root, catalog
from embedcache.store.space import SpaceStore

log = logging.getLogger(__name__)

_AUTOMATIC = ("fp32", "fp16", "bf16")  # The precisions that `auto` may join, most precise first.

# What a caller wants a space for. All but `select` need a `Model`, whose defaults fill unset flags.
Purpose = Literal[
    "select",  # Stored spaces only. A flag that is not given fits any value.
    "get",  # The model is never loaded, so a name that is new to the cache is a miss.
    "plan",  # As `encode`, but nothing is written.
    "encode",  # The space may be new. A new name is recorded, so that it needs no load next time.
]


@dataclass(frozen=True)
class Candidates:
    """The spaces that fit a call. Those for encoding differ only in precision, highest first."""

    root: Path
    spaces: list[Space]
    model_options: Options | None = None  # The flags, if the call named a model.

    def one(self, texts: Sequence[Text] = ()) -> Space:
        """Narrow them to one, step by step, or list them in an error.

        First come those that hold the texts, then those that were not made only for a comparison.
        Last, for a call that named a model, come that model's defaults.
        """
        root, left, options = self.root, self.spaces, self.model_options
        if len(left) > 1 and texts:
            counts = [held(SpaceStore(root, s.spec, s.origin, mmap=False), texts) for s in left]
            # A few shared texts are no reason to take one model or setting for another.
            if max(counts) == len(texts) or len({replace(s.spec, precision="") for s in left}) == 1:
                left = [s for s, count in zip(left, counts, strict=True) if count == max(counts)]
        left = [space for space in left if not (root / space.id / TRIAL_MARK).exists()] or left
        if len(left) > 1 and options is not None and len({space.spec.model for space in left}) == 1:
            wanted = _joinable(make_spec(left[0].origin, options), options)
            left = [s for spec in wanted for s in left if s.spec == spec][:1] or left
        if len(left) > 1:
            raise UsageError(f"several spaces in {root} fit; pick with --space:\n{listed(left)}")
        if len(self.spaces) > 1:
            log.info("Of the %d spaces that fit, using %s", len(self.spaces), left[0])
        return left[0]


def resolve(
    root: Path,
    options: Options | None = None,
    model: ModelName | Model | None = None,
    space: str | None = None,
    *,
    purpose: Purpose = "select",
    required: bool = True,
    new_precision: Callable[[], str] | None = None,
) -> Candidates:
    """The spaces that fit all that is given. `space` is the start of an id, or a model's name.

    If none is stored and one is `required`, `select` raises `MissingVectors`. `new_precision`
    chooses the precision of a new space, in place of the model on its own device.
    """
    if space == "":  # As from a shell variable that is not set.
        raise UsageError("--space is empty; give a space's id or a model's name, or leave it out.")
    known, options = catalog(root), options or Options()
    if purpose == "select":
        found = _stored(known, options, model, space)
    else:
        assert isinstance(model, Model) and space is None
        found = _for_encoding(root, known, options, model, purpose, new_precision)
    if found or not required:
        return Candidates(root, found, None if model is None else options)
    if known:
        raise MissingVectors(
            f"no space in {root} fits; run `embedcache build`, or pick one with --space:\n"
            + listed(known)
        )
    raise MissingVectors(f"{root} holds no vectors; run `embedcache build`, or check --shards.")


def spaces(
    shards: PathLike | None = None,
    model: ModelName | None = None,
    *,
    space: str | Sequence[str] = (),
    required: bool = False,
    each_one: bool = False,
    holding: Iterable[Text] = (),
    **flags: Any,
) -> list[Space]:
    """The stored spaces that fit; all of them if nothing is given.

    `space` is the start of an id or a model's name. It, `pool` and `layer` may be lists.
    With `required`, an entry that fits no space raises `MissingVectors`. With `each_one`, so does
    that, and an entry that fits several gives the preferred one, such as the only one `holding`
    these texts, or else raises `UsageError`.
    """
    root, texts, found = cache_root(shards), list(as_texts(holding)), []
    names: list[str | None] = [space] if isinstance(space, str) else list(space)
    for name in names or [None]:
        for options in option_grid(**flags):
            fits = resolve(root, options, model, name, required=required or each_one)
            found += [fits.one(texts)] if each_one else fits.spaces
    return list({each.id: each for each in found}.values())


def held(store: SpaceStore, texts: Sequence[Text]) -> int:
    """How many of the texts a space holds."""
    with suppress(TextError):  # Such as plain texts, for a space of spans.
        return int(store.read(keys_of(texts, store.spec.spans), vectors=False).hit.sum())
    return 0


def listed(spaces: Sequence[Space]) -> str:
    return "\n".join(f"  {space}" for space in {space.id: space for space in spaces}.values())


def _stored(
    found: list[Space], options: Options, model: ModelName | Model | None, space: str | None
) -> list[Space]:
    if model is not None:
        found = _of_model(found, model)
    if space is not None:
        found = [s for s in found if s.id.startswith(space)] or _of_model(found, space)
    return list({s.id: s for s in found if _fits(s, options)}.values())


def _for_encoding(
    root: Path,
    known: list[Space],
    options: Options,
    model: Model,
    purpose: Purpose,
    new_precision: Callable[[], str] | None,
) -> list[Space]:
    """The stored spaces that differ only in precision, or else a new one."""
    load = purpose != "get"
    origin, is_new = _origin(root, known, model, load, options)
    new, stored = make_spec(origin, options), {space.spec for space in known}
    found = [Space(spec, origin) for spec in _joinable(new, options) if spec in stored]
    if purpose == "encode" and is_new:
        for space in found:
            if space not in known:
                SpaceStore(root, space.spec, origin).record_origin()
    if not found and options.auto_precision and origin.layers is not None and load:
        new = replace(new, precision=(new_precision or model.default_precision)())
    return found or [Space(new, origin)]


def _joinable(spec: Spec, options: Options) -> list[Spec]:
    """The spec in each precision that the options stand for, most precise first."""
    if options.auto_precision:
        return [replace(spec, precision=precision) for precision in _AUTOMATIC]
    if spec.precision == INT8_RECIPE:
        return [replace(spec, precision=recipe) for recipe in INT8_RECIPES]
    return [spec]


def _origin(
    root: Path, known: list[Space], model: Model, load: bool, options: Options
) -> tuple[Origin, bool]:
    """What the cache knows of the model, or else what loading it tells; and which of the two."""
    origins = model.recognise([space.origin for space in known])
    if len(origins) > 1:
        raise UsageError(
            f"{model.name} stands for several versions in {root}; pick one with --revision or "
            f"--space:\n{listed([space for space in known if space.origin in origins])}"
        )
    if not origins and not load:
        raise MissingVectors(f"{root} holds no vectors of {model.name}; run `embedcache build`.")
    for origin in origins:
        model.pin(origin)
        # A record without token ids does not list routes either, and a Router has no layers.
        unsure = origin.kind == "transformer" and not (origin.layers or origin.token_ids)
        unsure = unsure and bool(options.prompt_name)
        # Earlier records put a rotary model's highest limit too low.
        unsure |= bool(origin.positions and (options.max_tokens or 0) > origin.positions)
        if not (unsure and load):
            return origin, False
    return model.inspect().origin, True


def _of_model(spaces: list[Space], name: ModelName | Model) -> list[Space]:
    model = name if isinstance(name, Model) else Model(name)
    origins = {o.fingerprint: o for o in model.recognise([space.origin for space in spaces])}
    return [Space(s.spec, origins[s.spec.model]) for s in spaces if s.spec.model in origins]


def _fits(space: Space, options: Options) -> bool:
    fields = {*options.given()}
    if options.pool == "model" and space.spec.pool != "model":
        fields.add("normalize")
    if fields & {"prompt", "prompt_name"}:
        fields = fields - {"prompt_name"} | {"prompt", "route"}
    try:
        wanted = make_spec(space.origin, options)
    except UsageError:
        return False
    return any(
        all(getattr(spec, name) == getattr(space.spec, name) for name in fields)
        for spec in _joinable(wanted, options)
    )
