"""The one way from texts to vectors: key, look up, derive or encode the misses, check, write.

`build` streams chunks along it, `Cache` waits on it, and the service batches into it.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from embedcache.chunk import Chunk
from embedcache.encoders import model_files
from embedcache.encoders.base import Encoded
from embedcache.encoders.model import Model
from embedcache.encoders.progress import progress_of
from embedcache.errors import MissingVectors, StoreError, TextError
from embedcache.files import PathLike
from embedcache.keys import Span, Text, comparable, deserialise, keys_of, text_of
from embedcache.spec import Spec
from embedcache.store.buffer import WriteBuffer
from embedcache.store.catalog import Space, cache_root
from embedcache.store.space import SpaceStore

log = logging.getLogger(__name__)

T = TypeVar("T")

COMMIT_SECONDS = 15.0
CHUNK_TEXTS = 8192  # An encoder sorts texts by length within a chunk.
CHUNK_CHARS = 2_000_000  # Bounds the tokenizer's memory.


@dataclass(frozen=True)
class Writing:
    """How rows are stored, which has no bearing on the vectors."""

    keep_texts: bool = True
    compact: bool = True

    def open(self, root: Path, space: Space, mmap: bool = False) -> SpaceStore:
        return SpaceStore(root, space.spec, space.origin, mmap=mmap, **vars(self))


def keeps_texts(shards: PathLike | None, space: Space, texts: Sequence[Text] = ()) -> bool:
    """False for a space without texts, and where any of `texts` was stored without its text."""
    store = Writing().open(cache_root(shards), space)
    keys = keys_of([text for text in texts if text != ""], space.spec.spans)
    return store.keeps_texts() and not store.withheld(keys).any()


def taught_rows(shards: PathLike | None, space: Space) -> np.ndarray:
    """The hashes of the rows that fine-tuned a space's model. An older space has none recorded."""
    stored = Writing().open(cache_root(shards), space).taught_rows()
    return stored if len(stored) else model_files.taught_rows(space.origin.source)


def stored_vectors(
    shards: PathLike, space: Space, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the keys a space holds, and a row for each key that means nothing if it does not."""
    found = Writing().open(cache_root(shards), space).read(keys)
    return found.hit, found.vectors


def stored_texts(shards: PathLike | None, space: Space, keys: np.ndarray) -> list[Text | None]:
    """None where a key's text was not kept."""
    blobs = Writing().open(cache_root(shards), space).texts(keys)
    return [deserialise(blob) if blob else None for blob in blobs]


def chunked(items: Iterable[T], text: Callable[[T], Text]) -> Iterator[list[T]]:
    """Group items so that both the number and the total length of their texts are bounded."""
    group: list[T] = []
    size = 0
    for item in items:
        group.append(item)
        if isinstance(own := text(item), str):
            size += len(own)
        elif isinstance(own, Span):
            size += len(own.text)
        if len(group) == CHUNK_TEXTS or size >= CHUNK_CHARS:
            yield group
            group, size = [], 0
    if group:
        yield group


def fill(
    chunks: Iterator[Chunk], model: Model, keep: bool = True, several: bool = True
) -> Generator[tuple[Chunk, Encoded], None, None]:
    """Yield the chunks' new vectors. However this ends, those made so far are committed.

    The texts that an API refuses are named at the end, so that they hold no others back.
    Of `several` chunks, each is tokenised while the one before it is encoded.
    """
    refused: list[Exception] = []
    with ExitStack() as stack:
        buffers: dict[Spec, WriteBuffer] = {}
        begun = ((chunk, chunk.encode(model)) for chunk in chunks)
        for chunk, parts in _ahead(begun) if several else begun:
            if keep:
                chunk.publish()
            for part in parts:
                if keep:
                    if part.spec not in buffers:
                        buffer = WriteBuffer(chunk.stores[part.spec], COMMIT_SECONDS)
                        buffers[part.spec] = stack.enter_context(closing(buffer))
                    buffers[part.spec].add(chunk.rows(part))
                yield chunk, part
            refused += [chunk.locate(error) for _, error in sorted(chunk.refused.items())]
    for error in refused[1:]:
        log.warning("%s", error)
    if refused:
        raise refused[0]


def vectors(
    stores: Sequence[SpaceStore],
    texts: list[Text],
    model: Model | None,
    keep: bool = True,
    progress: bool = False,
    on_encoded: Callable[[Chunk, Encoded], None] = lambda *_: None,
) -> list[np.ndarray]:
    """Return each store's vectors. The stores share `model`; without one, a miss is an error."""
    turns = model and model.turns
    keys = {spans: keys_of(texts, spans) for spans in {store.spec.spans for store in stores}}
    found = {store.spec: store.read(keys[store.spec.spans]) for store in stores}
    for store in stores if keep and model is not None else ():
        _publish(store, texts, np.flatnonzero(found[store.spec].of_callers).tolist())
    lacking = [store for store in stores if not found[store.spec].hit.all()]
    if lacking and model is None:
        raise _missing(lacking[0], texts, np.flatnonzero(~found[lacking[0].spec].hit).tolist())
    if lacking and model is not None:
        finest = keys[max(store.spec.spans for store in lacking)]
        distinct = _distinct_misses(finest, [found[store.spec].hit for store in lacking])
        groups = list(chunked(distinct, texts.__getitem__))
        is_simple = len(groups) == len(lacking) == 1
        chunks = (
            _chunk_at(at, lacking, texts, is_simple and model.turns == turns) for at in groups
        )
        parts = fill(chunks, model, keep, several=len(groups) > 1)
        made: dict[Spec, dict[bytes, np.ndarray]] = {store.spec: {} for store in lacking}
        bar = progress_of(lambda: len(distinct) * len(lacking), progress, "vector")
        # One thread at a time, and each looks up again after another's turn, to repeat no work.
        with model.turn(), bar as advance, closing(parts):
            for chunk, part in parts:
                advance(len(part.indexes))
                on_encoded(chunk, part)
                if not keep:
                    names = _as_bytes(chunk.keys[part.spec.spans][part.indexes])
                    made[part.spec].update(zip(names, part.vectors, strict=True))
        for store in lacking:
            [at] = (~found[store.spec].hit).nonzero()
            found[store.spec].vectors[at] = _read_back(
                store, keys[store.spec.spans][at], made[store.spec]
            )
    return [found[store.spec].vectors for store in stores]


def _distinct_misses(keys: np.ndarray, hits: list[np.ndarray]) -> list[int]:
    """The first position of each key that any of the spaces lacks."""
    if len(keys) == 1:
        return [0]
    misses = np.flatnonzero(~np.all(hits, axis=0))
    return np.sort(misses[np.unique(comparable(keys)[misses], return_index=True)[1]]).tolist()


def _publish(store: SpaceStore, texts: list[Text], positions: list[int]) -> None:
    try:
        for some in chunked(positions, texts.__getitem__):
            _chunk_at(some, [store], texts).publish()
    except StoreError as error:  # Hits are answered from a read-only folder too.
        log.warning("Texts that a service's callers sent first stay out of search: %s", error)


def _chunk_at(
    positions: list[int], stores: Sequence[SpaceStore], texts: list[Text], all_missing: bool = False
) -> Chunk:
    def locate(error: TextError) -> Exception:
        return TextError(int(positions[error.index]), error.reason)

    chunk = Chunk(stores, [texts[position] for position in positions], locate)
    if not all_missing:
        chunk.look_up()
    return chunk


def _read_back(
    store: SpaceStore, keys: np.ndarray, unsaved: Mapping[bytes, np.ndarray]
) -> np.ndarray:
    """From the disk, so that the first answer is bit for bit what later hits will be."""
    if unsaved and unsaved.keys() >= {*(names := _as_bytes(keys))}:
        return np.array([unsaved[name] for name in names])
    found = store.read(keys)
    for row in np.flatnonzero(~found.hit):
        if (key := bytes(keys[row])) not in unsaved:
            raise StoreError(f"new vectors vanished from {store.folder}; run `embedcache verify`.")
        found.vectors[row] = unsaved[key]
    return found.vectors


def _as_bytes(keys: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(keys).view(f"V{keys.shape[1]}")[:, 0].tolist()


def _missing(store: SpaceStore, texts: Sequence[Text], indexes: list[int]) -> MissingVectors:
    unread = "".join(f" {bad.path}: {bad.reason}." for bad in store.listing.unreadable.values())
    return MissingVectors(
        f"{len(indexes)} of {len(texts)} texts are not in the space {store.spec.id}, first text "
        f"{indexes[0]} ({text_of(texts[indexes[0]])[:40]!r}); run `embedcache build` on them, "
        f"or call encode.{unread}",
        indexes,
    )


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item in a thread, so that reading and tokenising overlap with the model."""

    def make(future: Future[T | None]) -> None:
        try:
            future.set_result(next(items, None))
        except Exception as error:
            future.set_exception(error)

    item = next(items, None)
    while item is not None:
        coming: Future[T | None] = Future()
        # A daemon that is never joined, or Ctrl-C would wait for a slow or stalled input.
        threading.Thread(target=make, args=(coming,), name="embedcache-reader", daemon=True).start()
        yield item
        item = coming.result()
