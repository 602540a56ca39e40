"""Look texts up, encode the misses, keep the order."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from embedcache.building import Writing
from embedcache.calling import as_list, as_requested, check_keywords
from embedcache.errors import MissingVectors, UsageError
from embedcache.files import PathLike
from embedcache.filling import look_up
from embedcache.keys import Text, keys_of
from embedcache.resolve import Model, ModelName, listed, resolve, select, select_one
from embedcache.spec import DEFAULT_MODEL, Options, options_of
from embedcache.store.catalog import Space, cache_root, catalog
from embedcache.store.space import SpaceStore


class Cache:
    """The vectors of one space. It may be shared by threads, and pickled.

    With a `model`, the keywords are `embedcache build`'s encoder flags. Without one, `space` and
    the keywords pick among the stored spaces, and an empty cache takes the default model.
    `mmap=False` reads more slowly, but survives a shard being overwritten during a read.
    """

    def __init__(
        self,
        shards: PathLike | None = None,
        model: ModelName | None = None,
        *,
        space: str | Space | None = None,
        revision: str | None = None,
        pool: str | None = None,
        layer: int | None = None,
        max_tokens: int | None = None,
        long: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        dim: int | None = None,
        precision: str | None = None,
        store_dtype: str | None = None,
        device: str = "auto",
        keep_texts: bool = True,
        compact: bool = True,
        mmap: bool = True,
    ) -> None:
        if revision and space:
            raise UsageError("a space has its own revision; give space or revision, not both.")
        self.shards: Path = cache_root(shards)
        self._name, self._chosen, self._revision, self._device = model, space, revision, device
        self._options = Options(
            pool,
            layer,
            max_tokens,
            long,
            prompt,
            prompt_name,
            normalize,
            dim,
            precision,
            store_dtype,
        )
        self._writing, self._mmap = Writing(keep_texts, compact), mmap
        self._reset()

    def _reset(self) -> None:
        self._model: Model | None = None
        self._stores: dict[Options, SpaceStore] = {}
        self._resolving = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        live = ("_model", "_stores", "_resolving")
        return {name: value for name, value in vars(self).items() if name not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    @property
    def space(self) -> Space:
        """The space in use. Finding it loads the model only if its name is new to the cache."""
        store = self._store(self._options, load=True)
        return Space(store.spec, store.origin)

    def get(self, texts: Text | Iterable[Text]) -> np.ndarray:
        """As `encode`, but never loads a model: a miss raises `MissingVectors`, a KeyError."""
        items = as_list(texts)
        try:
            store = self._store(self._options, load=False)
        except MissingVectors as error:
            error.indexes = list(range(len(items)))
            raise
        try:
            [vectors] = look_up([store], items, None)
        except MissingVectors as error:
            raise MissingVectors(f"{error}{self._siblings(store)}", error.indexes) from None
        return as_requested(vectors, texts)

    def contains(self, texts: Iterable[Text]) -> np.ndarray:
        """Return bool (len(texts),): which texts have a sound vector. Never loads a model."""
        items = as_list(texts)
        try:
            store = self._store(self._options, load=False)
        except MissingVectors:
            return np.zeros(len(items), bool)
        return store.read(keys_of(items, store.spec.spans), vectors=False).hit

    def encode(
        self,
        texts: Text | Iterable[Text],
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        output_value: str | None = "sentence_embedding",
        precision: str = "float32",
        keep: bool = True,
    ) -> Any:
        """Return float32 (len(texts), dim) in input order, or (dim,) for one text.

        Only the misses are encoded, each once, and they are on disk when this returns. The
        keywords are `SentenceTransformer.encode`'s: one that changes the vectors selects its own
        space, and `batch_size` has no effect, since batches are filled to a token budget.
        With `keep=False`, new vectors are not stored.
        """
        check_keywords(output_value, precision)
        options = self._options
        if prompt is not None or prompt_name is not None:
            options = replace(options, prompt=prompt, prompt_name=prompt_name)
        if normalize_embeddings:
            options = replace(options, normalize=True)
        if truncate_dim is not None:
            options = replace(options, dim=truncate_dim)
        store = self._store(options, load=True)
        [vectors] = look_up([store], as_list(texts), self._model, keep, bool(show_progress_bar))
        return as_requested(vectors, texts, convert_to_numpy, convert_to_tensor)

    def _siblings(self, store: SpaceStore) -> str:
        """A miss often means that the texts were built with other flags."""
        spec = store.spec
        others = [s for s in select(self.shards) if s.spec.model == spec.model and s.spec != spec]
        return f" The model's other spaces are:\n{listed(others)}" if others else ""

    def _store(self, options: Options, load: bool) -> SpaceStore:
        if store := self._stores.get(options):
            return store
        with self._resolving:
            if options not in self._stores:
                space = self._find(options, load)
                store = self._writing.open(self.shards, space, self._mmap)
                if not load and not store.listing.recent():
                    return store  # Not kept: the space may yet be built in another precision.
                self._stores[options] = store
            return self._stores[options]

    def _find(self, options: Options, load: bool) -> Space:
        if self._chosen is None and (self._name is not None or (load and not catalog(self.shards))):
            self._name = self._name or DEFAULT_MODEL
            self._model = self._model or Model(self._name, self._revision, self._device)
            return resolve(self.shards, self._model, [options], load=load, record=load)[0]
        if options != self._options:
            base = self.space
            assert self._model is not None
            return resolve(self.shards, self._model, [_vary(base, self._options, options)])[0]
        space = self._chosen
        if not isinstance(space, Space):
            space = self._chosen = select_one(self.shards, space, self._name, options)
        self._model = self._model or Model.of(space, self._device, self._name)
        return space


def _vary(space: Space, before: Options, after: Options) -> Options:
    """The options that give `space`, changed as `after` differs from `before`."""
    options = options_of(space.spec, space.origin)
    changed = {name: value for name, value in vars(after).items() if value != vars(before)[name]}
    if "prompt_name" in changed:
        changed["prompt"] = after.prompt
    return replace(options, **changed)
