"""A model by its name, loaded only when a vector is missing or the name is new to the cache."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embedcache.encoders import model_files
from embedcache.encoders.base import Encoder, HasPrecisions
from embedcache.encoders.custom import CustomEncoder, FunctionEncoder
from embedcache.encoders.devices import cards
from embedcache.encoders.hub import repositories
from embedcache.encoders.loading import fingerprint_path, load_encoder
from embedcache.encoders.remote import RemoteEncoder, Upstream, fingerprint_of
from embedcache.errors import ModelError, UsageError
from embedcache.files import PathLike
from embedcache.spec import Origin, Spec

ModelName = PathLike | CustomEncoder | Upstream


class Inspection(NamedTuple):
    """What only loading a model on its device tells."""

    origin: Origin
    precision: str  # That of a new space, where none is asked for.


class Model:
    def __init__(
        self,
        name: ModelName,
        revision: str | None = None,
        device: str = "auto",
        origin: Origin | None = None,
    ) -> None:
        custom = name if isinstance(name, CustomEncoder) else None
        self.name = custom.origin.name if custom else str(name)
        self.upstream = name if isinstance(name, Upstream) else None
        if self.upstream and revision:
            raise UsageError("an upstream has no revisions; give --upstream-version instead.")
        self.revision = revision
        self.device = device
        self.origin = custom.origin if custom else origin
        self.load_seconds = 0.0
        # A build that has workers inspects the model there. It gives None where it has none.
        self.inspect_elsewhere: Callable[[Model], Inspection | None] = lambda _: None
        self._inspection: Inspection | None = None
        self._encoder: Encoder | None = FunctionEncoder(custom) if custom else None
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        self.turns = 0  # How many have ended.

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Held while encoding, so that threads never repeat work."""
        with self._turn:
            try:
                yield
            finally:
                self.turns += 1

    @staticmethod
    def of(origin: Origin, device: str = "auto", name: ModelName | None = None) -> Model:
        """The model that filled a space; `name` says where it is now, if it has moved."""
        if isinstance(name, CustomEncoder) and name.origin.fingerprint != origin.fingerprint:
            raise ModelError(
                f"the vectors of {origin.name} were not made by this version of {name.origin.name}."
            )
        if isinstance(name, Upstream) and fingerprint_of(name) != origin.fingerprint:
            raise ModelError(
                f"the vectors of {origin.name} were not made by this upstream; check --model, "
                "--upstream-version and --upstream-dimensions."
            )
        if name is None or (origin.commit and name in (origin.name, origin.source)):
            return Model(origin.source, origin.commit, device, origin)
        return Model(name, None, device, origin)

    @property
    def can_load(self) -> bool:
        if self._encoder or self.upstream or self.origin is None:
            return True
        return self.origin.kind not in ("custom", "upstream")

    def load(self, specs: Sequence[Spec] = ()) -> Encoder:
        """Return the encoder, ready to give these specs."""
        with self._lock:
            started = time.perf_counter()
            if not self.can_load and self.origin and self.origin.kind == "upstream":
                raise ModelError(
                    f"the vectors of {self.name} come from an API, whose URL is never stored; add "
                    f"to them with `embedcache build DATA --upstream URL --model {self.name}`, "
                    "or give those two flags here if this command takes them."
                )
            if not self.can_load:
                raise ModelError(
                    f"the vectors of {self.name} come from your own function; "
                    "add to them from Python, with Cache(model=CustomEncoder(...))."
                )
            if self._encoder is None and self.upstream:
                self._encoder = RemoteEncoder(self.upstream, self.origin)
                self.origin = self._encoder.origin
            if self._encoder is None:
                self._encoder = load_encoder(self.name, self.revision, self.device, self.origin)
                self.origin = self._encoder.origin
            self._encoder.prepare(specs)
            self.load_seconds += time.perf_counter() - started
            return self._encoder

    @cached_property
    def taught_rows(self) -> np.ndarray:
        return model_files.taught_rows(self.name)

    def inspect(self) -> Inspection:
        if self._inspection is None:
            self._inspection = self.inspect_elsewhere(self) or self._inspect_here()
            self.origin = self._inspection.origin
        return self._inspection

    def _inspect_here(self) -> Inspection:
        encoder = self.load()
        precision = encoder.default_precision() if isinstance(encoder, HasPrecisions) else "fp32"
        return Inspection(encoder.origin, precision)

    def advice(self, spec: Spec) -> str | None:
        """What would be faster, if the model is loaded and something would be."""
        return self._encoder.advice(spec) if isinstance(self._encoder, HasPrecisions) else None

    def default_precision(self) -> str:
        """Only a CUDA device needs the model loaded for this."""
        if self.device == "cpu" or (self.device == "auto" and not cards()):
            return "fp32"
        return self.inspect().precision

    def recognise(self, origins: list[Origin]) -> list[Origin]:
        """Of the recorded models, those that this name may stand for, one for each content."""
        if self.origin is not None:
            return [self.origin]
        path = Path(self.name).expanduser()
        if self.upstream or path.exists():
            content = fingerprint_of(self.upstream) if self.upstream else fingerprint_path(path)
            origins = [origin for origin in origins if origin.fingerprint == content]
        else:
            sources = (*repositories(self.name), str(path.resolve()))
            origins = [
                origin
                for origin in origins
                if (origin.name == self.name or origin.source in sources)
                and self.revision in (None, origin.commit)
            ]
            # An API may serve a model under its hub name, and then the name alone means our own.
            origins = [origin for origin in origins if origin.kind != "upstream"] or origins
        origins.sort(key=lambda origin: origin.detail)  # The fullest record wins.
        return list({origin.fingerprint: origin for origin in origins}.values())

    def pin(self, origin: Origin) -> None:
        """From now on, load only the recorded commit and content."""
        if self.origin is None:
            self.origin = origin
            if not Path(self.name).expanduser().exists():
                self.name, self.revision = origin.source, origin.commit
