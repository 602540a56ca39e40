"""The contract that every encoder keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from embedcache.keys import Text
from embedcache.spec import Origin, Spec

Wanted = Mapping[Spec, Sequence[int] | np.ndarray]


@dataclass(frozen=True)
class Encoded:
    """Finished vectors of one spec, for the texts at `indexes`."""

    spec: Spec
    indexes: np.ndarray
    vectors: np.ndarray
    tokens: np.ndarray
    truncated: np.ndarray

    def take(self, rows: np.ndarray) -> Encoded:
        fields = (self.indexes, self.vectors, self.tokens, self.truncated)
        return Encoded(self.spec, *(field[rows] for field in fields))


class Encoder(Protocol):
    origin: Origin

    def prepare(self, specs: Sequence[Spec]) -> None:
        """Get ready for these specs, or raise if they cannot be given faithfully."""

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        """Tokenise and check the texts now; run the model as the result is consumed.

        So one thread can call this for the next texts while another consumes the last result.
        """


@runtime_checkable
class HasPrecisions(Protocol):
    """An encoder that can compute in more than one precision."""

    def default_precision(self) -> str:
        """That of a new space on its device, where none is asked for."""

    def advice(self, spec: Spec) -> str | None:
        """Say what would be faster than the way that this spec is computed."""


def finish(spec: Spec, vectors: np.ndarray) -> np.ndarray:
    """Cut to the spec's width, then normalise. A zero vector stays zero."""
    cut = vectors[:, : spec.dim]
    return unit(cut) if spec.normalize else cut


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.add.reduce(vectors * vectors, axis=-1, keepdims=True))
    return vectors / np.maximum(lengths, 1e-12)
