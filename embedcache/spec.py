"""What decides a vector (`Spec`), what the user asked for (`Options`), and the model (`Origin`)."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import product
from typing import Any

from embedcache.errors import ModelError, UsageError

DEFAULT_MODEL = "paraphrase-xlm-r-multilingual-v1"
POOLS = ("model", "mean", "cls", "span")
LONG_RULES = ("truncate", "chunk", "error")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")
STORE_DTYPES = ("fp32", "fp16")
# Raise either number when a change alters the vectors, so that new spaces get new ids.
RULES = 1
INT8_RECIPE = "int8-2"
INT8_RECIPES = (INT8_RECIPE, "int8-1")  # The first is at least as exact, so it adds to them all.
# Left out of the JSON while unset, so that a spec that does not use them keeps its id.
_OPTIONAL_FIELDS = ("route", "routes", "token_ids", "limits", "template")


def as_json(record: Any) -> dict[str, Any]:
    """`asdict` for anything that holds specs or origins."""
    return asdict(
        record,
        dict_factory=lambda fields: {
            name: value for name, value in fields if value or name not in _OPTIONAL_FIELDS
        },
    )


@dataclass(frozen=True)
class Spec:
    """The effective value of all that decides a vector. Its hash names a space."""

    model: str
    pool: str
    layer: int | None
    prompt: str
    max_tokens: int | None
    long: str
    normalize: bool
    dim: int
    precision: str
    store_dtype: str
    rules: int = RULES
    route: str | None = None  # query or document, in a model that has other modules for it
    template: bool = False  # Whether `long` leaves room for the model's chat template.

    def canonical(self) -> str:
        return json.dumps(as_json(self), sort_keys=True, separators=(",", ":"))

    @cached_property
    def id(self) -> str:
        return sha256(self.canonical().encode()).hexdigest()[:16]

    @property
    def spans(self) -> bool:
        return self.pool == "span"


@dataclass(frozen=True)
class Origin:
    """Where a model came from, and its defaults: enough to make its specs without loading it."""

    kind: str  # transformer, words, custom or upstream
    name: str  # as the user gave it
    source: str  # a hub repository or an absolute path
    fingerprint: str
    dim: int
    commit: str | None = None
    hidden: int | None = None
    layers: int | None = None
    max_tokens: int | None = None
    positions: int | None = None
    pooling: str | None = None  # mean or cls, where the model does nothing else to its tokens
    normalizes: bool = False
    prompts: dict[str, str] = field(default_factory=dict, hash=False)
    default_prompt: str = ""
    # The width of each prompt name that takes another way through the model than the default.
    routes: dict[str, int] | None = field(default=None, hash=False)
    token_ids: str | None = None  # The hash of the probe texts' token ids.
    # The token limit of each prompt name that has its own: `query_length`, `document_length`.
    limits: dict[str, int] | None = field(default=None, hash=False)
    template: bool = False  # Whether the model wraps each text in a chat template.

    @property
    def detail(self) -> tuple[object, ...]:
        """Orders the records of one model. A later release finds out more about it."""
        routes = len(self.routes or ())
        return self.token_ids or "", bool(self.limits), self.template, routes, self.positions or 0

    def updated(self, loaded: Origin) -> Origin:
        """This record, with all that loading the model has just told."""
        names = ("token_ids", "routes", "limits", "template", "positions")
        news = {n: getattr(loaded, n) for n in names if getattr(loaded, n) != getattr(self, n)}
        return replace(self, **news) if news else self

    def check_same(self, other: Origin) -> None:
        """Refuse to mix vectors of one model's files that were tokenised in two ways."""
        if self.token_ids and other.token_ids and self.token_ids != other.token_ids:
            raise ModelError(
                f"{self.name} gives other token ids now than when its vectors were stored, so "
                "the two must not be mixed. Use the versions of transformers and tokenizers "
                "that built the cache, or build into another folder with --shards."
            )


@dataclass(frozen=True)
class Options:
    """The encoder flags. None leaves a choice to the model."""

    pool: str | None = None
    layer: int | None = None
    max_tokens: int | None = None
    long: str | None = None
    prompt: str | None = None
    prompt_name: str | None = None
    normalize: bool | None = None
    dim: int | None = None
    precision: str | None = None
    store_dtype: str | None = None

    def __post_init__(self) -> None:
        choices = {
            "pool": POOLS,
            "long": LONG_RULES,
            "precision": PRECISIONS,
            "store_dtype": STORE_DTYPES,
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise UsageError(f"{name} is {value!r}; use one of {', '.join(allowed)}.")
        if self.prompt is not None and self.prompt_name is not None:
            raise UsageError("both a prompt and a prompt name were given; keep one.")

    @property
    def auto_precision(self) -> bool:
        return self.precision in (None, "auto")

    def given(self) -> dict[str, Any]:
        """The flags that were set."""
        flags = asdict(self) | ({"precision": None} if self.auto_precision else {})
        return {name: value for name, value in flags.items() if value is not None}


def option_grid(pool: Any = None, layer: Any = None, **flags: Any) -> list[Options]:
    """The options for each pairing of poolings and layers, either of which may be a list."""
    pools = list(pool) if isinstance(pool, list | tuple) else [pool]
    layers = list(layer) if isinstance(layer, list | tuple | range) else [layer]
    return [Options(*each, **flags) for each in product(pools or [None], layers or [None])]


def make_spec(origin: Origin, options: Options) -> Spec:
    """Fill in the model's defaults, so that two ways to ask for one vector give one spec.

    An automatic precision comes out as fp32: the caller knows the cache and the device.
    """
    _check_support(origin, options)
    pool = options.pool or "model"
    routes = origin.routes if origin.routes and pool == "model" else {}
    route = options.prompt_name if options.prompt_name in routes else None
    width = origin.dim if pool == "model" else origin.hidden or origin.dim
    width = routes[route] if route else width
    dim = width if options.dim is None else int(options.dim)
    if not 1 <= dim <= width:
        raise UsageError(f"the width is {dim}, but {origin.name} gives 1 to {width}; change --dim.")
    long = options.long or "truncate"
    normalize = bool(options.normalize or (pool == "model" and origin.normalizes and dim == width))
    # A model that normalises is cut afterwards, and that vector is no plain mean.
    if pool == "model" and origin.pooling and (normalize or not origin.normalizes):
        pool = origin.pooling
    precision = "fp32" if options.auto_precision else str(options.precision)
    return Spec(
        model=origin.fingerprint,
        pool=pool,
        layer=_layer(origin, options.layer),
        prompt=_prompt(origin, options),
        max_tokens=_max_tokens(origin, options),
        long="truncate" if pool == "span" and long == "chunk" else long,
        normalize=normalize,
        dim=dim,
        precision=INT8_RECIPE if precision == "int8" else precision,
        store_dtype=options.store_dtype or "fp32",
        route=route,
        template=origin.template and pool == "model" and long != "truncate",
    )


def _check_support(origin: Origin, options: Options) -> None:
    if origin.layers is not None:
        return
    plain = ("model", origin.pooling, "truncate", "fp32")
    for name, value in options.given().items():
        if name in ("pool", "layer", "max_tokens", "long", "precision") and value not in plain:
            flag = name.replace("_", "-")
            raise UsageError(f"{origin.name} is not a plain transformer; drop --{flag} {value}.")


def _layer(origin: Origin, layer: int | None) -> int | None:
    if layer is None or origin.layers is None:
        return origin.layers
    if not -origin.layers - 1 <= layer <= origin.layers:
        raise UsageError(f"{origin.name} has no layer {layer}; use 0 to {origin.layers}.")
    return int(layer) % (origin.layers + 1)


def _max_tokens(origin: Origin, options: Options) -> int | None:
    if (limit := options.max_tokens) is None:
        return (origin.limits or {}).get(options.prompt_name or "", origin.max_tokens)
    if limit < 4 or (origin.positions is not None and limit > origin.positions):
        raise UsageError(
            f"the token limit is {limit}, but {origin.name} takes 4 to "
            f"{origin.positions or 'any number'}; change --max-tokens."
        )
    return int(limit)


def _prompt(origin: Origin, options: Options) -> str:
    if options.prompt_name is None:
        return origin.default_prompt if options.prompt is None else options.prompt
    if options.prompt_name not in origin.prompts:
        raise UsageError(
            f"{origin.name} has no prompt named {options.prompt_name!r} (it has: "
            f"{', '.join(origin.prompts) or 'none'}); give the text itself with --prompt."
        )
    return origin.prompts[options.prompt_name]


def options_of(spec: Spec, origin: Origin) -> Options:
    """The flags that give a spec; one that is the model's own choice is left unset."""
    full = Options(
        pool=spec.pool,
        layer=spec.layer,
        max_tokens=spec.max_tokens,
        long=spec.long,
        prompt=None if spec.route else spec.prompt,
        prompt_name=spec.route,
        normalize=spec.normalize,
        dim=spec.dim,
        precision=spec.precision.split("-")[0],
        store_dtype=spec.store_dtype,
    )
    wanted = make_spec(origin, full)
    for name in ("pool", "normalize", "layer", "max_tokens", "long", "prompt", "dim"):
        changes: dict[str, Any] = {name: None}
        if make_spec(origin, fewer := replace(full, **changes)) == wanted:
            full = fewer
    return full


def can_derive(spec: Spec, source: Spec, origin: Origin) -> bool:
    """Whether cutting `source`'s vectors, and normalising them if `spec` does, gives `spec`'s."""
    free: dict[str, Any] = {
        n: getattr(spec, n) for n in ("pool", "normalize", "dim", "store_dtype")
    }
    if replace(source, **free) != spec or source.dim < spec.dim:
        return False
    if source.store_dtype not in ("fp32", spec.store_dtype):
        return False
    if source.pool == spec.pool and (spec.normalize or not source.normalize):
        return True
    # The model's own vector is its plain pooling at unit length; an average of chunks is not.
    own = ("model", origin.pooling)
    if not (origin.normalizes and source.pool in own and spec.pool in own) or spec.long == "chunk":
        return False
    return spec.normalize or (
        spec.pool == "model" and source.normalize and source.dim == origin.dim
    )


def prompt_roles(spec: Spec, origin: Origin) -> list[str]:
    """Which of `query` and `document` have a prompt, route or limit that the spec leaves open."""
    roles = ["query", "document"] if spec.prompt == origin.default_prompt else ["query"]
    return [role for role in roles if origin.prompts.get(role) or role in own_tasks(origin)]


def own_tasks(origin: Origin) -> list[str]:
    """The tasks that have a route or a token limit of their own."""
    return sorted({*(origin.routes or ()), *(origin.limits or ())})


def without_prompt(spec: Spec, origin: Origin) -> Options:
    """The flags that give `spec`, but for its prompt, and the route and limit that came with it."""
    options = replace(options_of(spec, origin), prompt=None, prompt_name=None)
    if spec.max_tokens == (origin.limits or {}).get("document"):
        return replace(options, max_tokens=None)
    return options


def with_prompt_name(spec: Spec, origin: Origin, name: str) -> Spec:
    """The spec that differs from `spec` only by one of the model's named prompts."""
    options = replace(without_prompt(spec, origin), prompt_name=name)
    return replace(make_spec(origin, options), precision=spec.precision, rules=spec.rules)
