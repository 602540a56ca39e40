"""A trainer's settings: its defaults, then a preset, then the user's own values."""

from __future__ import annotations

import math
import pkgutil
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any, Literal, get_args, get_origin, get_type_hints

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.models import TRAINERS, suits
from trainers.models.base import Model
from trainers.models.zero_shot import ZERO_SHOT, ZeroShot
from trainers.tasks import Task

_UNSET = ("none", "auto")
_SHARES = ("holdout", "validation", "dropout")  # from 0 to below 1
_FRACTIONS = ("subsample", "feature_share", "min_precision")  # from above 0 to 1


def model_class(name: str) -> type[Model]:
    if name == ZERO_SHOT:
        return ZeroShot
    if name not in TRAINERS:
        raise UsageError(f"there is no trainer {name!r}; use one of {', '.join(TRAINERS)}.")
    kind: type[Model] = pkgutil.resolve_name(f"trainers.models.{TRAINERS[name][0]}")
    return kind


def reads_fields(trainer: str) -> bool:
    kind = model_class(trainer)
    return kind.reads_fields and hasattr(kind.defaults, "features")


def check_suits(trainer: str, task: Task, paired: bool) -> None:
    if task.fields and not reads_fields(trainer):
        raise UsageError(f"{trainer} reads only the texts; drop --field, or use linear or auto.")
    if not suits(trainer, task.kinds(), paired):
        what = {"score": "scores", "class": f"{len(task.classes)} classes"}.get(task.name)
        others = [name for name in TRAINERS if suits(name, task.kinds(), paired)]
        raise UsageError(
            f"{trainer} does not take {what or 'lists of classes'} of "
            f"{'pairs' if paired else 'single texts'}; use one of {', '.join(others)}."
        )


def make_settings(
    trainer: str, preset: str | None, changes: Mapping[str, Any], pairs: Pairs | None = None
) -> Any:
    """Values may be strings, as they come from `--set`. `pairs` decide which defaults apply."""
    kind = model_class(trainer)
    defaults = kind.defaults if pairs is None else kind.defaults_for(pairs)
    if preset is not None:
        presets = tomllib.loads(files("trainers").joinpath("presets.toml").read_text("utf-8"))
        if trainer not in presets.get(preset, {}):
            own = ", ".join(name for name in presets if trainer in presets[name]) or "none"
            raise UsageError(f"{trainer} has no preset {preset!r}; it has: {own}.")
        changes = {**presets[preset][trainer], **changes}
    types = get_type_hints(type(defaults))
    values = {}
    for key, value in changes.items():
        if (name := key.replace("-", "_")) not in types:
            raise UsageError(
                f"{trainer} has no setting {key!r}; it has: {', '.join(sorted(types))}."
            )
        try:
            values[name] = _convert(name, types[name], value)
        except ValueError as error:
            raise UsageError(f"the setting {key} is {value!r}; it must be {error}.") from None
    return replace(defaults, **values)


def _convert(name: str, kind: Any, value: Any) -> Any:
    """Raises ValueError with a description of what would fit."""
    if type(None) in get_args(kind):
        unset = value is None or (name != "positive" and str(value).lower() in _UNSET)
        return None if unset else _convert(name, get_args(kind)[0], value)
    if isinstance(value, Mapping):
        value = ",".join(f"{key}:{each}" for key, each in value.items())
    if get_origin(kind) is tuple:
        parts = value.strip("[]()").split(",") if isinstance(value, str) else value
        if get_args(kind)[0] is str:
            parts = [part for part in parts if str(part).strip()]
        return tuple(_convert(name, get_args(kind)[0], part) for part in parts)
    text = str(value).strip()
    if kind is bool or get_origin(kind) is Literal:
        choices = get_args(kind) or ("true", "false")
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.lower() == "true" if kind is bool else text.lower()
    return text if kind is str else _number(name, kind, text)


def _number(name: str, kind: type, text: str) -> float:
    try:
        number: float = kind(text)
    except ValueError:
        number = math.nan
    if kind is int:
        fits, wanted = number >= 1, "a whole number from 1 up"
        if name == "freeze":
            fits, wanted = math.isfinite(number), "a whole number"
    elif name in _SHARES:
        fits, wanted = 0 <= number < 1, "at least 0 and below 1"
    elif name in _FRACTIONS:
        fits, wanted = 0 < number <= 1, "above 0 and at most 1"
    elif name == "alignment":
        fits, wanted = 0 <= number <= 1, "from 0 to 1"
    else:
        fits, wanted = 0 <= number < math.inf, "a number from 0 up"
    if not fits:
        raise ValueError(wanted)
    return number
