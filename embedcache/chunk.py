"""`Chunk`: some texts' lookup, and how their misses are derived or encoded, and checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np

from embedcache.encoders.base import Encoded, finish
from embedcache.encoders.model import Model
from embedcache.encoders.remote import RefusedTexts, RemoteEncoder
from embedcache.encoders.remote_api import UpstreamError
from embedcache.errors import TextError
from embedcache.keys import KeySet, Text, hash_blobs, serialise
from embedcache.spec import Spec, can_derive
from embedcache.store import layout
from embedcache.store.finding import Found
from embedcache.store.probes import OtherModel
from embedcache.store.space import Rows, SpaceStore


class Chunk:
    """A bounded list of texts on its way into some spaces of one model.

    `locate` turns the error about one of them into an error that gives its place for the caller.
    """

    def __init__(
        self,
        stores: Sequence[SpaceStore],
        texts: Sequence[Text],
        locate: Callable[[TextError], Exception] = lambda error: error,
    ) -> None:
        self.stores = {store.spec: store for store in stores}
        self.texts, self.locate = texts, locate
        with self._locating():
            # Both are by whether spans count, since only a span space hashes the offsets.
            self.blobs = {
                spans: serialise(texts, spans) for spans in {s.spec.spans for s in stores}
            }
        self.keys = {spans: hash_blobs(blobs) for spans, blobs in self.blobs.items()}
        self.misses = {spec: np.arange(len(texts)) for spec in self.stores}
        self.truncated = np.zeros(len(texts), bool)  # Among the hits.
        self.of_callers: dict[Spec, np.ndarray] = {}  # Hits that only callers have asked for.
        self.refused: dict[int, TextError] = {}  # By an API, which encodes all the others.
        self._withheld: dict[Spec, set[int]] = {spec: set() for spec in self.stores}

    def look_up(self, seen: Mapping[bool, KeySet] | None = None) -> np.ndarray:
        """Narrow `misses` to what the spaces lack, each key once, and mark the distinct texts.

        `seen` holds the keys of a stream's earlier chunks, which count as repeats.
        """
        new = {spans: (seen[spans] if seen else KeySet()).add(k) for spans, k in self.keys.items()}
        for spec, store in self.stores.items():
            asked = np.flatnonzero(new[spec.spans])
            found = store.read(self.keys[spec.spans][asked], vectors=False)
            self.truncated[asked[found.hit & (found.records["truncated"] != 0)]] = True
            self.misses[spec], self.of_callers[spec] = asked[~found.hit], asked[found.of_callers]
        return new[max(new)]

    def missing(self) -> np.ndarray:
        """The positions of the texts that any space lacks."""
        return _union(self.misses.values())

    def unfinished(self) -> np.ndarray:
        """The positions of the texts that are missing, or yet to be published."""
        return _union([*self.misses.values(), *self.of_callers.values()])

    def publish(self) -> None:
        """Store callers' hits again as the operator's, which are searched and never evicted."""
        for spec, indexes in self.of_callers.items():
            if len(indexes):
                store = self.stores[spec]
                found = store.read(self.keys[spec.spans][indexes])
                for source in self._sources(spec):
                    self._withhold_as(source, spec, indexes)
                if found.hit.any():
                    store.write(self.rows(_hits(spec, indexes, found)))

    def encode(self, model: Model) -> Iterator[Encoded]:
        """Derive and tokenise the misses now; run the model as the result is consumed."""
        derived, wanted = [], {}
        for spec, indexes in self.misses.items():
            for source in self._sources(spec) if len(indexes) else ():
                found = source.read(self.keys[spec.spans][indexes])
                part = _hits(spec, indexes, found)
                derived.append(replace(part, vectors=finish(spec, part.vectors)))
                self.stores[spec].accept_identity_of(source)
                self._withhold_as(source, spec, part.indexes)
                indexes = indexes[~found.hit]
            if len(indexes):
                wanted[spec] = indexes
        if not wanted:
            return self._checked(derived)
        encoder = model.load(list(wanted))
        for spec in wanted:
            self.stores[spec].accept(encoder.origin)
            self.stores[spec].accept_taught(model.taught_rows)
            if isinstance(encoder, RemoteEncoder):
                _accept_probe(self.stores[spec], encoder)
        with self._locating():
            parts = encoder.encode(self.texts, wanted)
        if isinstance(encoder, RemoteEncoder):
            parts = self._probed(parts, encoder)
        return self._checked(chain(derived, parts))

    def rows(self, part: Encoded) -> Rows:
        blobs, keys = self.blobs[part.spec.spans], self.keys[part.spec.spans]
        withheld = self._withheld[part.spec]
        texts = [b"" if index in withheld else blobs[index] for index in part.indexes.tolist()]
        return Rows(keys[part.indexes], part.vectors, part.tokens, part.truncated, texts)

    def _sources(self, spec: Spec) -> list[SpaceStore]:
        """The spaces that this one's vectors can be derived from."""
        return [s for s in self.stores[spec].relatives() if can_derive(spec, s.spec, s.origin)]

    def _withhold_as(self, source: SpaceStore, spec: Spec, indexes: np.ndarray) -> None:
        """What is derived from a space or a row without its texts has none."""
        self.stores[spec].withhold_texts_as(source)
        withheld = source.withheld(self.keys[spec.spans][indexes])
        self._withheld[spec].update(indexes[withheld].tolist())

    def _probed(self, parts: Iterator[Encoded], encoder: RemoteEncoder) -> Iterator[Encoded]:
        """After a failure the probe is sent again, and may show that the model has changed."""
        for part in parts:
            _accept_probe(self.stores[part.spec], encoder)
            yield part

    def _checked(self, parts: Iterable[Encoded]) -> Iterator[Encoded]:
        """Round to the stored type. Pass on each finite vector, then name the first that is not."""
        with self._locating():
            for part in parts:
                if part.vectors.dtype != (dtype := layout.vector_dtype(part.spec)):
                    with np.errstate(over="ignore"):
                        part = replace(part, vectors=part.vectors.astype(dtype))
                if np.isfinite(part.vectors).all():
                    if len(part.indexes):
                        yield part
                    continue
                if (good := np.isfinite(part.vectors).all(axis=1)).any():
                    yield part.take(good)
                raise TextError(
                    int(part.indexes[~good][0]),
                    f"its vector is not finite as {part.spec.store_dtype}; drop it, or check "
                    "the model",
                )

    @contextmanager
    def _locating(self) -> Iterator[None]:
        try:
            yield
        except RefusedTexts as refused:
            self.refused |= {error.index: error for error in refused.errors}
        except TextError as error:
            raise self.locate(error) from None


def _union(positions: Iterable[np.ndarray]) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.concatenate(list(positions))))


def _hits(spec: Spec, indexes: np.ndarray, found: Found) -> Encoded:
    records = found.records[found.hit]
    counts = records["tokens"], records["truncated"] != 0
    return Encoded(spec, indexes[found.hit], found.vectors[found.hit], *counts)


def _accept_probe(store: SpaceStore, encoder: RemoteEncoder) -> None:
    """Check that the API serves the model that filled the space."""
    try:
        store.accept_probe(encoder.probe())
    except OtherModel as error:
        encoder.forget_probe()  # The right model may come back to this URL.
        raise UpstreamError(f"{encoder.name} was refused: {error}") from None
