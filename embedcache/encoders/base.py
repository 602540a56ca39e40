"""The contract that every encoder keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from embedcache.errors import TextError
from embedcache.keys import Text
from embedcache.spec import Origin, Spec

Wanted = Mapping[Spec, Sequence[int]]


@dataclass(frozen=True)
class Encoded:
    """Finished vectors of one spec, for the texts at `indexes`."""

    spec: Spec
    indexes: np.ndarray
    vectors: np.ndarray
    tokens: np.ndarray
    truncated: np.ndarray


class Encoder(Protocol):
    origin: Origin

    def prepare(self, specs: Sequence[Spec]) -> None:
        """Get ready for these specs, or raise if they cannot be given faithfully."""

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        """Tokenise and check the texts now; run the model as the result is consumed.

        So one thread can call this for the next texts while another consumes the last result.
        """


def finite(parts: Iterator[Encoded]) -> Iterator[Encoded]:
    """Pass on every vector that can be stored, and then name the first text whose cannot."""
    for part in parts:
        limit = np.finfo(np.float16 if part.spec.store_dtype == "fp16" else np.float32).max
        good = (np.abs(part.vectors) <= limit).all(axis=1)
        if good.all():
            yield part
            continue
        fields = (part.indexes, part.vectors, part.tokens, part.truncated)
        yield Encoded(part.spec, *(field[good] for field in fields))
        raise TextError(
            int(part.indexes[~good][0]),
            f"its vector is not finite as {part.spec.store_dtype}; drop it, or check the model",
        )


def finish(spec: Spec, vectors: np.ndarray) -> np.ndarray:
    """Cut to the spec's width, then normalise. A zero vector stays zero."""
    cut = vectors[:, : spec.dim]
    return unit(cut) if spec.normalize else cut


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
