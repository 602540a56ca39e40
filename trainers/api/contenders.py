"""What `compare` compares: encoders with their prompts and costs, and trainers with settings."""

from __future__ import annotations

import logging
import os
import platform
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import embedcache
from embedcache import CustomEncoder, EmbedcacheError, Space, UsageError
from embedcache.files import Output, user_cache
from trainers.api.options import Compare
from trainers.data.pairs import Pairs
from trainers.models import suits
from trainers.models.settings import make_settings, model_class, reads_fields
from trainers.tasks import Task

log = logging.getLogger(__name__)

_TIMED_TEXTS = 512


@dataclass(frozen=True)
class Encoder:
    name: str
    model: Any
    flags: Mapping[str, Any]

    def encode(self, pairs: Pairs, task: Task, options: Compare) -> tuple[Space, dict[str, Any]]:
        """Return the space that holds the rows' vectors, and what they cost."""
        shards, device, progress = options.shards, options.device, options.progress
        built = embedcache.build(
            task.entries(pairs),
            shards,
            self.model,
            device=device,
            trial=True,
            progress=progress,
            **self.flags,
        )
        [space] = embedcache.spaces(shards, space=built.spaces)
        [stored] = [each for each in embedcache.info(shards)["spaces"] if each["id"] == space.id]
        # A speed is remembered, so that a second comparison encodes nothing.
        key = repr((space.id, platform.node(), device, pairs.digest))
        note = user_cache() / "speeds" / sha256(key.encode()).hexdigest()
        speed = _speed(built) if built.encoded * 2 >= built.unique else None
        with suppress(OSError, ValueError):
            speed = speed or float(note.read_text())
        if speed := speed or self._time_sample(pairs, space, device):
            with suppress(OSError), Output(note, disposable=True).writing() as draft:
                draft.write_text(str(speed))
        disk = round(stored["bytes"] * built.unique / stored["vectors"])
        return space, {"dim": space.spec.dim, "texts_per_second": speed, "bytes": disk}

    def _time_sample(self, pairs: Pairs, space: Space, device: str) -> float | None:
        """Encode some of the cached texts again, into a cache that is thrown away."""
        if space.origin.kind == "upstream":  # That would cost money.
            return None
        texts = list(dict.fromkeys(text for row in pairs.rows for text in row.texts))
        texts = texts[:: max(1, len(texts) // _TIMED_TEXTS)][:_TIMED_TEXTS]
        log.info("Timing %s on %d texts, since its vectors were cached.", self.name, len(texts))
        try:
            with tempfile.TemporaryDirectory() as folder:
                how: dict[str, Any] = {"space": [space], "device": device, "keep_texts": False}
                return _speed(embedcache.build(texts, folder, self.model, **how))
        except EmbedcacheError as error:
            log.warning("%s is scored, but could not be timed: %s", self.name, error)
            return None


def _speed(built: Any) -> float:
    return round(built.encoded / (built.encode_seconds or built.seconds or 1e-3), 1)


def encoders(
    models: Sequence[Any], prompts: Mapping[Any, str | Sequence[str]], flags: Mapping[str, Any]
) -> list[Encoder]:
    """One for each model, or for each of its own prompts."""

    def name_of(model: Any) -> str:
        if isinstance(model, str | os.PathLike):
            return os.fspath(model)
        return model.origin.name if isinstance(model, CustomEncoder) else model.name

    named = {name_of(model): model for model in models}
    own = {name_of(m): [each] if isinstance(each, str) else each for m, each in prompts.items()}
    if strangers := [name for name in own if name not in named]:
        raise UsageError(
            f"there is a prompt for {strangers[0]!r}, which is not compared; name it as its "
            f"--model does ({', '.join(named)})."
        )
    found = []
    for name, model in named.items():
        model, texts = name if isinstance(model, os.PathLike) else model, own.get(name, ())
        if not texts:
            found.append(Encoder(name, model, flags))
        for text in dict.fromkeys(texts):
            label = f"{name} {text!r}" if len(texts) > 1 else name
            found.append(Encoder(label, model, {**flags, "prompt": text, "prompt_name": None}))
    return found


def trainers(
    names: Sequence[str], settings: Mapping[str, Any], task: Task, pairs: Pairs
) -> dict[str, dict[str, Any]]:
    """Each trainer's changes. Beside others, `cosine` keeps its feature, as their baseline."""
    usual = [name for name in ("cosine", "linear") if suits(name, task.kinds(), pairs.paired)]
    usual = [name for name in usual if reads_fields(name) or not task.fields]
    changes: dict[str, dict[str, Any]] = {name: {} for name in names or usual}
    for key in sorted(settings, key=lambda key: "." in key):  # One trainer's own goes last.
        only, _, setting = key.replace("-", "_").rpartition(".")
        if only and only not in changes:
            raise UsageError(f"{key} is set, and {only} is not compared; add --trainer {only}.")
        asked = [only] if only else list(changes)
        if setting == "features":
            asked = [name for name in asked if name != "cosine"] or asked
        takers = [name for name in asked if hasattr(model_class(name).defaults, setting)]
        for name in takers or asked[-1:]:
            make_settings(name, None, {setting: settings[key]}, pairs)  # It refuses a wrong one.
            changes[name][setting] = settings[key]
    return changes
