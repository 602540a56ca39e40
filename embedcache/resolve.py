"""From a model's name and flags to spaces, through the shards' headers wherever they suffice."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from embedcache.encoders.base import Encoder
from embedcache.encoders.custom import CustomEncoder, FunctionEncoder
from embedcache.encoders.devices import default_precision
from embedcache.encoders.hub import repositories
from embedcache.encoders.loading import fingerprint_path, load_encoder
from embedcache.errors import MissingVectors, ModelError, UsageError
from embedcache.files import PathLike
from embedcache.spec import Options, Origin, Spec, make_spec
from embedcache.store.catalog import Space, catalog
from embedcache.store.space import SpaceStore

log = logging.getLogger(__name__)

ModelName = PathLike | CustomEncoder
_JOINABLE = ("fp32", "fp16", "bf16")  # most precise first


class Model:
    """A model that is loaded only when a vector is missing or its name is new to the cache."""

    def __init__(
        self,
        name: ModelName,
        revision: str | None = None,
        device: str = "auto",
        origin: Origin | None = None,
    ) -> None:
        custom = name if isinstance(name, CustomEncoder) else None
        self.name = custom.origin.name if custom else str(name)
        self.revision = revision
        self.device = device
        self.origin = custom.origin if custom else origin
        self._encoder: Encoder | None = FunctionEncoder(custom) if custom else None
        self._lock = threading.Lock()
        self.turn = threading.Lock()  # Held while encoding, so that threads never repeat work.

    @staticmethod
    def of(space: Space, device: str = "auto", name: ModelName | None = None) -> Model:
        """The model that filled a space; `name` says where it is now, if it has moved."""
        if isinstance(name, CustomEncoder) and name.origin.fingerprint != space.spec.model:
            raise ModelError(f"{space} was not made by this version of {name.origin.name}.")
        origin = space.origin
        if name is None or (origin.commit and name in (origin.name, origin.source)):
            return Model(origin.source, origin.commit, device, origin)
        return Model(name, None, device, origin)

    @property
    def loaded(self) -> bool:
        return self._encoder is not None

    def load(self) -> Encoder:
        with self._lock:
            if self._encoder is None:
                if self.origin is not None and self.origin.kind == "custom":
                    raise ModelError(
                        f"the vectors of {self.origin.name} come from your own function; "
                        "add to them from Python, with Cache(model=CustomEncoder(...))."
                    )
                self._encoder = load_encoder(self.name, self.revision, self.device, self.origin)
                self.origin = self._encoder.origin
            return self._encoder

    def recognise(self, spaces: Sequence[Space]) -> list[Origin]:
        """The recorded models that this name may stand for, one for each content."""
        if self.origin is not None:
            return [self.origin]
        path = Path(self.name).expanduser()
        origins = [space.origin for space in spaces]
        if path.exists():
            content = fingerprint_path(path)
            origins = [origin for origin in origins if origin.fingerprint == content]
        else:
            sources = (*repositories(self.name), str(path.resolve()))
            origins = [
                origin
                for origin in origins
                if (origin.name == self.name or origin.source in sources)
                and self.revision in (None, origin.commit)
            ]
        origins.sort(key=lambda origin: origin.token_ids or "")  # The fullest record wins.
        return list({origin.fingerprint: origin for origin in origins}.values())

    def pin(self, origin: Origin) -> None:
        """From now on, load only the recorded commit and content."""
        if self.origin is None:
            self.origin = origin
            if not Path(self.name).expanduser().exists():
                self.name, self.revision = origin.source, origin.commit


def resolve(
    root: Path,
    model: Model,
    wishes: Sequence[Options],
    *,
    load: bool = True,
    record: bool = True,
    fresh_precision: Callable[[], str] | None = None,
) -> list[Space]:
    """Return the space for each wish. Without `load`, a name new to the cache is a miss."""
    known = catalog(root)
    origins = model.recognise(known)
    if len(origins) > 1:
        fitting = [space for space in known if space.origin in origins]
        raise UsageError(
            f"{model.name} stands for several versions in {root}; pick one with --revision or "
            f"--space:\n{listed(fitting)}"
        )
    if origins:
        model.pin(origins[0])
    elif not load:
        raise MissingVectors(f"{root} holds no vectors of {model.name}; run `embedcache build`.")
    origin = model.origin or model.load().origin
    named = any(wish.prompt_name for wish in wishes)
    if load and named and origin.kind == "transformer" and not (origin.layers or origin.token_ids):
        origin = model.load().origin  # A record without token ids does not list routes either.
    specs = {space.spec for space in known}
    fresh = fresh_precision or (lambda: default_precision(model.device) if load else "fp32")
    spaces = [Space(_settle(origin, wish, specs, fresh), origin) for wish in wishes]
    if record and not origins:
        for space in spaces:
            if space.spec in specs and space not in known:
                SpaceStore(root, space.spec, origin).record_origin()
    return spaces


def _settle(origin: Origin, wish: Options, existing: set[Spec], fresh: Callable[[], str]) -> Spec:
    """An automatic precision joins a space that exists, and otherwise suits the device."""
    spec = make_spec(origin, wish)
    if not wish.auto_precision or origin.layers is None:
        return spec
    for precision in _JOINABLE:
        if (joined := replace(spec, precision=precision)) in existing:
            if precision != "fp32":
                log.info("Joining the %s space %s.", precision, joined.id)
            return joined
    return replace(spec, precision=fresh())


def select(
    root: Path,
    space: str | None = None,
    model: ModelName | None = None,
    wish: Options | None = None,
) -> list[Space]:
    """The stored spaces that fit. Unlike in `resolve`, a flag that is not given fits any value."""
    found = catalog(root)
    if model is not None:
        found = _of_model(found, model)
    if space is not None:
        by_id = [each for each in found if space and each.id.startswith(space)]
        found = by_id or _of_model(found, space)
    found = [each for each in found if _fits(each, wish or Options())]
    return list({each.id: each for each in found}.values())


def _of_model(spaces: list[Space], name: ModelName) -> list[Space]:
    contents = {origin.fingerprint for origin in Model(name).recognise(spaces)}
    return [space for space in spaces if space.spec.model in contents]


def _fits(space: Space, wish: Options) -> bool:
    given = wish.given()
    if given.get("pool") == "model" and space.spec.pool != "model":
        given.setdefault("normalize", None)
    try:
        wanted = make_spec(space.origin, wish)
    except UsageError:
        return False
    fields = {*given} - {"prompt_name"}
    if {"prompt", "prompt_name"} & {*given}:
        fields |= {"prompt", "route"}
    return all(getattr(wanted, name) == getattr(space.spec, name) for name in fields)


def select_some(
    root: Path,
    space: str | None = None,
    model: ModelName | None = None,
    wish: Options | None = None,
) -> list[Space]:
    return _some(root, select(root, space, model, wish))


def select_one(
    root: Path,
    space: str | None = None,
    model: ModelName | None = None,
    wish: Options | None = None,
) -> Space:
    return _only(root, select(root, space, model, wish))


def select_usual(root: Path, model: Model, wish: Options) -> Space:
    """As `select_one`, but of several that fit, the one that `build` would fill is taken."""
    origins = {origin.fingerprint: origin for origin in model.recognise(catalog(root))}
    fitting = [
        Space(space.spec, origins[space.spec.model])
        for space in select(root, wish=wish)
        if space.spec.model in origins
    ]
    if len(fitting) > 1:
        [usual] = resolve(root, model, [wish], load=False, record=False)
        if usual in fitting:
            return usual
    return _only(root, fitting)


def _some(root: Path, fitting: list[Space]) -> list[Space]:
    if fitting:
        return fitting
    if others := catalog(root):
        raise MissingVectors(
            f"no space in {root} fits; run `embedcache build`, or pick one with --space:\n"
            + listed(others)
        )
    raise MissingVectors(f"{root} holds no vectors; run `embedcache build`, or check --shards.")


def _only(root: Path, fitting: list[Space]) -> Space:
    if len(_some(root, fitting)) > 1:
        raise UsageError(f"several spaces in {root} fit; pick with --space:\n{listed(fitting)}")
    return fitting[0]


def listed(spaces: Sequence[Space]) -> str:
    return "\n".join(f"  {space}" for space in {space.id: space for space in spaces}.values())
