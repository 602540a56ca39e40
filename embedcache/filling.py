"""Answering a call: read what is cached, encode the rest once, and keep the order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from embedcache.building import COMMIT_SECONDS
from embedcache.encoders.base import Encoded, finite
from embedcache.errors import MissingVectors, StoreError, TextError
from embedcache.files import PathLike
from embedcache.keys import Text, comparable, hash_blobs, serialise, text_of
from embedcache.resolve import Model, ModelName
from embedcache.spec import Spec
from embedcache.store.buffer import WriteBuffer
from embedcache.store.catalog import Space, cache_root
from embedcache.store.space import Rows, SpaceStore, as_stored

_CHUNK_TEXTS = 8192


class _Gap(NamedTuple):
    """What one space lacks of a call."""

    store: SpaceStore
    blobs: list[bytes]
    keys: np.ndarray
    vectors: np.ndarray
    misses: np.ndarray
    firsts: np.ndarray  # For each miss, where its text first occurs.


def look_up(
    stores: Sequence[SpaceStore],
    texts: list[Text],
    model: Model | None,
    keep: bool = True,
    progress: bool = False,
) -> list[np.ndarray]:
    """Return each store's vectors. The stores share `model`; without one, a miss is an error."""
    keyed, results, gaps = {}, [], {}
    for store in stores:
        if store.spec.spans not in keyed:
            blobs = serialise(texts, store.spec.spans)
            keyed[store.spec.spans] = blobs, hash_blobs(blobs)
        blobs, keys = keyed[store.spec.spans]
        found = store.read(keys)
        results.append(found.vectors)
        if not found.hit.all():
            misses = np.flatnonzero(~found.hit)
            if model is None:
                raise _missing(store, texts, misses.tolist())
            _, first, twin = np.unique(comparable(keys[misses]), True, True)
            gaps[store.spec] = _Gap(store, blobs, keys, found.vectors, misses, misses[first][twin])
    if gaps and model is not None:
        with model.turn:
            for gap in gaps.values():
                gap.store.accept(model.load().origin)
            (_fill_and_keep if keep else _fill)(gaps, texts, model, progress)
    return results


def _fill(gaps: Mapping[Spec, _Gap], texts: list[Text], model: Model, progress: bool) -> None:
    wanted = {spec: np.unique(gap.firsts) for spec, gap in gaps.items()}
    for at, part in _compute(wanted, texts, model, progress):
        gaps[part.spec].vectors[at] = as_stored(part.spec, part.vectors)
    for gap in gaps.values():
        gap.vectors[gap.misses] = gap.vectors[gap.firsts]


def _fill_and_keep(
    gaps: Mapping[Spec, _Gap], texts: list[Text], model: Model, progress: bool
) -> None:
    wanted = {}
    for spec, gap in gaps.items():
        # Another thread may have encoded some while this one waited for its turn.
        distinct = np.unique(gap.firsts)
        wanted[spec] = distinct[~gap.store.read(gap.keys[distinct], vectors=False).hit]
    with ExitStack() as stack:
        buffers = {
            spec: stack.enter_context(closing(WriteBuffer(gap.store, COMMIT_SECONDS)))
            for spec, gap in gaps.items()
        }
        for at, part in _compute(wanted, texts, model, progress):
            gap = gaps[part.spec]
            blobs = [gap.blobs[index] for index in at]
            buffers[part.spec].add(
                Rows(gap.keys[at], part.vectors, part.tokens, part.truncated, blobs)
            )
    for gap in gaps.values():
        # Read back, so that the first answer is bit for bit what later hits will be.
        again = gap.store.read(gap.keys[gap.misses])
        if not again.hit.all():
            raise StoreError(
                f"new vectors vanished from {gap.store.folder}; run `embedcache verify`."
            )
        gap.vectors[gap.misses] = again.vectors


def _compute(
    wanted: Mapping[Spec, np.ndarray], texts: list[Text], model: Model, progress: bool
) -> Iterator[tuple[np.ndarray, Encoded]]:
    """Yield positions in `texts` with their new vectors."""
    from tqdm import tqdm

    needed = np.unique(np.concatenate(list(wanted.values())))
    total = sum(map(len, wanted.values()))
    with tqdm(total=total, unit="vector", disable=None if progress else True) as bar:
        for start in range(0, len(needed), _CHUNK_TEXTS):
            chunk = needed[start : start + _CHUNK_TEXTS]
            asked = {
                spec: np.flatnonzero(np.isin(chunk, at)).tolist() for spec, at in wanted.items()
            }
            asked = {spec: indexes for spec, indexes in asked.items() if indexes}
            try:
                for part in finite(model.load().encode([texts[index] for index in chunk], asked)):
                    yield chunk[part.indexes], part
                    bar.update(len(part.indexes))
            except TextError as error:
                raise TextError(int(chunk[error.index]), error.reason) from None


def _missing(store: SpaceStore, texts: Sequence[Text], indexes: list[int]) -> MissingVectors:
    unread = "".join(f" {bad.path}: {bad.reason}." for bad in store.listing.unreadable.values())
    return MissingVectors(
        f"{len(indexes)} of {len(texts)} texts are not in the space {store.spec.id}, first text "
        f"{indexes[0]} ({text_of(texts[indexes[0]])[:40]!r}); run `embedcache build` on them, "
        f"or call encode.{unread}",
        indexes,
    )


class MultiCache:
    """Several spaces at once. Those of one model share it, and its passes.

    `models` says, by a spec's `model` hash, where a model is now or which function stands for it.
    """

    def __init__(
        self,
        shards: PathLike | None,
        spaces: Sequence[Space],
        *,
        device: str = "auto",
        models: Mapping[str, ModelName] | None = None,
        mmap: bool = True,
    ) -> None:
        root = cache_root(shards)
        self.spaces = list(spaces)
        self._groups: dict[str, tuple[Model, list[SpaceStore]]] = {}
        for space in spaces:
            model = Model.of(space, device, (models or {}).get(space.spec.model))
            store = SpaceStore(root, space.spec, space.origin, mmap=mmap)
            self._groups.setdefault(space.spec.model, (model, []))[1].append(store)

    def load(self) -> None:
        """Load the models now, and not at the first miss."""
        for model, stores in self._groups.values():
            model.load().prepare([store.spec for store in stores])

    def vectors(
        self, texts: list[Text], encode: bool, keep: bool = True, progress: bool = False
    ) -> list[np.ndarray]:
        found: dict[Spec, np.ndarray] = {}
        for model, stores in self._groups.values():
            tables = look_up(stores, texts, model if encode else None, keep, progress)
            found.update(zip((store.spec for store in stores), tables, strict=True))
        return [found[space.spec] for space in self.spaces]
