"""Vectors from the user's own function, such as a client of a paid API."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.errors import ModelError, UsageError
from embedcache.keys import Text, text_of
from embedcache.spec import Origin, Spec


class CustomEncoder:
    """Wraps `function(texts) -> (len(texts), dim)`, to be given as a `Cache`'s model.

    The name and the version alone identify its vectors: change the version whenever they change.
    """

    def __init__(
        self,
        function: Callable[[list[str]], Any],
        *,
        name: str,
        version: str,
        dim: int,
        batch_size: int = 256,
    ) -> None:
        if not name or not str(version) or dim < 1 or batch_size < 1:
            raise UsageError("a custom encoder needs a name, a version, and sizes of at least 1.")
        self._function = function
        self._batch_size = batch_size
        identity = sha256(json.dumps(["custom", name, str(version), dim]).encode()).hexdigest()
        self.origin = Origin("custom", name, name, identity, dim, commit=str(version))


class FunctionEncoder:
    """The `Encoder` of a `CustomEncoder`, kept apart since that contract is not a public one."""

    def __init__(self, custom: CustomEncoder) -> None:
        self.origin = custom.origin
        self._function, self._batch_size = custom._function, custom._batch_size

    def prepare(self, specs: Sequence[Spec]) -> None:
        """The function needs nothing done in advance."""

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        for spec, indexes in wanted.items():
            for start in range(0, len(indexes), self._batch_size):
                batch = np.asarray(indexes[start : start + self._batch_size])
                vectors = self._call([spec.prompt + text_of(texts[index]) for index in batch])
                unknown = np.zeros(len(batch), np.uint32)
                yield Encoded(spec, batch, finish(spec, vectors), unknown, unknown.astype(bool))

    def _call(self, texts: list[str]) -> np.ndarray:
        vectors = np.array(self._function(texts), np.float32)
        if vectors.shape != (expected := (len(texts), self.origin.dim)):
            raise ModelError(
                f"{self.origin.name} returned the shape {vectors.shape}, not {expected}; "
                "return one vector of the declared width for each text."
            )
        return vectors
