"""`Cache`, the vectors of one space."""

from __future__ import annotations

import copy
import json
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from embedcache import lookup
from embedcache.encoders.devices import pick_device
from embedcache.encoders.keywords import (
    as_list,
    as_requested,
    check_keywords,
    for_task,
    the_texts,
)
from embedcache.encoders.loading import locate_exactly
from embedcache.encoders.model import Model, ModelName
from embedcache.encoders.remote import with_upstream
from embedcache.errors import MissingVectors, UsageError
from embedcache.files import PathLike
from embedcache.keys import Text, keys_of
from embedcache.selection import Purpose, held, listed, resolve
from embedcache.spec import (
    DEFAULT_MODEL,
    Options,
    options_of,
    own_tasks,
    prompt_roles,
    without_prompt,
)
from embedcache.store.catalog import Space, cache_root, catalog
from embedcache.store.space import SpaceStore


class Cache:
    """The vectors of one space. It may be shared by threads, and pickled.

    With a `model`, the keywords are `embedcache build`'s encoder flags. Without one, `space` and
    the keywords pick among the stored spaces, and an empty cache takes the default model.
    `upstream` is the base URL of an OpenAI-compatible API that has the model.
    `mmap=False` reads more slowly, but survives a shard being overwritten during a read.
    """

    def __init__(
        self,
        shards: PathLike | None = None,
        model: ModelName | None = None,
        *,
        space: str | Space | None = None,
        revision: str | None = None,
        upstream: str | None = None,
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
        model = with_upstream(model, upstream)
        self.shards: Path = cache_root(shards)
        self._name, self._chosen, self._revision, self._device = model, space, revision, device
        self._options = Options(
            pool=pool,
            layer=layer,
            max_tokens=max_tokens,
            long=long,
            prompt=prompt,
            prompt_name=prompt_name,
            normalize=normalize,
            dim=dim,
            precision=precision,
            store_dtype=store_dtype,
        )
        self._writing, self._mmap = lookup.Writing(keep_texts, compact), mmap
        self._reset()

    def _reset(self) -> None:
        self._model: Model | None = None
        self._stores: dict[Options, list[SpaceStore]] = {}
        self._resolving = threading.RLock()
        self._on_device: dict[str, Cache] = {}

    def __getstate__(self) -> dict[str, Any]:
        live = ("_model", "_stores", "_resolving", "_on_device")
        return {name: value for name, value in vars(self).items() if name not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    @property
    def space(self) -> Space:
        """The space in use. Finding it loads the model only if its name is new to the cache."""
        store = self._store(self._options, (), load=True)
        return Space(store.spec, store.origin)

    def get(self, texts: Text | Iterable[Text]) -> np.ndarray:
        """As `encode`, but never loads a model: a miss raises `MissingVectors`, a KeyError."""
        items = as_list(texts)
        try:
            store = self._store(self._options, items, load=False)
        except MissingVectors as error:
            error.indexes = list(range(len(items)))
            raise
        try:
            [vectors] = lookup.vectors([store], items, None)
        except MissingVectors as error:
            raise MissingVectors(f"{error}{self._siblings(store)}", error.indexes) from None
        return as_requested(vectors, texts)

    def contains(self, texts: Iterable[Text]) -> np.ndarray:
        """Return bool (len(texts),): which texts have a sound vector. Never loads a model."""
        items = as_list(texts)
        try:
            store = self._store(self._options, items, load=False)
        except MissingVectors:
            return np.zeros(len(items), bool)
        return store.read(keys_of(items, store.spec.spans), vectors=False).hit

    def encode(
        self,
        texts: Text | Iterable[Text] | None = None,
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
        precision: str | None = "float32",
        keep: bool = True,
        inputs: Text | Iterable[Text] | None = None,
        sentences: Text | Iterable[Text] | None = None,
        device: Any = None,
        task: str | None = None,
        pool: None = None,
        chunk_size: int | None = None,
        **unknown: Any,
    ) -> Any:
        """Return float32 (len(texts), dim) in input order, or (dim,) for one text.

        Only the misses are encoded, each once, and they are on disk when this returns. The
        keywords are `SentenceTransformer.encode`'s: one that changes the vectors selects its own
        space, and a cut or normalised vector is derived from a cached one where it can be.
        `batch_size` and `chunk_size` have no effect, since batches are filled to a token budget.
        `device` encodes the misses and holds the tensors, which are otherwise on the CPU.
        With `keep=False`, new vectors are not stored.
        """
        texts = the_texts(texts, inputs, sentences)
        check_keywords(output_value, precision, device, pool, unknown)
        cache = self if device is None else self._moved_to(device)
        options = self._options
        if prompt is not None or prompt_name is not None:
            options = replace(options, prompt=prompt, prompt_name=prompt_name)
        if task is not None:
            options = for_task(task, cache.space.origin, options)
        if normalize_embeddings:
            options = replace(options, normalize=True)
        if truncate_dim is not None:
            options = replace(options, dim=truncate_dim)
        items = as_list(texts)
        store = cache._store(options, items, load=True)
        [vectors] = lookup.vectors([store], items, cache._model, keep, bool(show_progress_bar))
        return as_requested(vectors, texts, convert_to_numpy, convert_to_tensor, device)

    def _moved_to(self, device: Any) -> Cache:
        """This cache, or a copy of it whose model is on another device."""
        with self._resolving:
            if (name := str(device)) not in self._on_device:
                moved = self
                if pick_device(name) != pick_device(self._device):
                    moved = copy.copy(self)
                    moved._device = name
                self._on_device[name] = moved
            return self._on_device[name]

    @property
    def device(self) -> Any:
        """The `torch.device` on which misses are encoded."""
        import torch

        return torch.device(pick_device(self._device))

    def eval(self) -> Self:
        """Return the cache, as a torch module would. Its model is never in training mode."""
        return self

    def encode_query(
        self,
        texts: Text | Iterable[Text] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        **keywords: Any,
    ) -> Any:
        """As `encode`, with the model's own prompt or route for queries, if it has one."""
        return self.encode(texts, **self._role("query", prompt_name, prompt) | keywords)

    def encode_document(
        self,
        texts: Text | Iterable[Text] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        **keywords: Any,
    ) -> Any:
        """As `encode`, with the model's own prompt or route for documents, if it has one."""
        return self.encode(texts, **self._role("document", prompt_name, prompt) | keywords)

    def _role(self, role: str, prompt_name: str | None, prompt: str | None) -> dict[str, Any]:
        """The keywords of `encode`. The role's route and limit hold under the caller's prompt."""
        space = self.space
        if prompt_name is None and prompt is None:
            return {"prompt_name": role} if role in prompt_roles(space.spec, space.origin) else {}
        task = role if own_tasks(space.origin) else None
        return {"prompt_name": prompt_name, "prompt": prompt, "task": task}

    def get_embedding_dimension(self) -> int:
        """The vectors' width."""
        return self.space.spec.dim

    get_sentence_embedding_dimension = get_embedding_dimension

    @cached_property
    def similarity_fn_name(self) -> str:
        """cosine, dot, euclidean or manhattan. Unless it is set, the model's files say which."""
        origin = self.space.origin
        if origin.kind != "transformer":
            return "cosine"
        moved = isinstance(self._name, str | Path) and Path(self._name).is_dir()
        located, _ = locate_exactly(
            str(self._name if moved else origin.source), origin.commit, origin
        )
        path = located.path / "config_sentence_transformers.json"
        config = json.loads(path.read_bytes()) if path.exists() else {}
        return config.get("similarity_fn_name") or "cosine"

    def similarity(self, first: Any, second: Any) -> Any:
        """Return a tensor (len(first), len(second)) of the vectors' similarities."""
        from sentence_transformers import SimilarityFunction

        return SimilarityFunction.to_similarity_fn(self.similarity_fn_name)(first, second)

    def similarity_pairwise(self, first: Any, second: Any) -> Any:
        """Return a tensor (len(first),): each vector's similarity to its partner."""
        from sentence_transformers import SimilarityFunction

        return SimilarityFunction.to_similarity_pairwise_fn(self.similarity_fn_name)(first, second)

    @property
    def model_card_data(self) -> Any:
        """sentence-transformers' evaluators note their results here. A cache keeps none."""
        return SimpleNamespace(set_evaluation_metrics=lambda *_, **__: None)

    def _siblings(self, store: SpaceStore) -> str:
        """A miss often means that the texts were built with other flags."""
        others = [Space(other.spec, other.origin) for other in store.relatives()]
        return f" The model's other spaces are:\n{listed(others)}" if others else ""

    def _store(self, options: Options, texts: Sequence[Text], load: bool) -> SpaceStore:
        if not (stores := self._stores.get(options)):
            with self._resolving:
                if not (stores := self._stores.get(options)):
                    spaces = self._find(options, texts, load)
                    stores = [self._writing.open(self.shards, s, self._mmap) for s in spaces]
                    if options != self._options:  # As for a query's prompt.
                        for store in stores:
                            store.withhold_texts_as(self._store(self._options, (), load))
                    # An empty one is not kept: it may yet be built in another precision.
                    if load or stores[0].listing.recent():
                        self._stores[options] = stores
        # Several differ only in precision, and come most precise first.
        return stores[0] if len(stores) == 1 else max(stores, key=lambda s: held(s, texts))

    def _find(self, options: Options, texts: Sequence[Text], load: bool) -> list[Space]:
        if self._chosen is None and (self._name is not None or (load and not catalog(self.shards))):
            self._name = self._name or DEFAULT_MODEL
            self._model = self._model or Model(self._name, self._revision, self._device)
            purpose: Purpose = "encode" if load else "get"
            return resolve(self.shards, options, self._model, purpose=purpose).spaces
        if not isinstance(space := self._chosen, Space):
            space = self._chosen = resolve(self.shards, self._options, self._name, space).one(texts)
        self._model = self._model or Model.of(space.origin, self._device, self._name)
        if options == self._options:
            return [space]
        varied = _vary(space, self._options, options)
        return resolve(self.shards, varied, self._model, purpose="encode").spaces


def store_and_model(cache: Cache) -> tuple[SpaceStore, Model | None]:
    """What an index works on. It is no method, since those are public."""
    store = cache._store(cache._options, (), load=True)
    return store, cache._model


def _vary(space: Space, before: Options, after: Options) -> Options:
    """The options that give `space`, changed as `after` differs from `before`."""
    changed = {name: value for name, value in vars(after).items() if value != vars(before)[name]}
    if not changed.keys() & {"prompt", "prompt_name"}:
        return replace(options_of(space.spec, space.origin), **changed)
    changed |= {"prompt": after.prompt, "prompt_name": after.prompt_name}
    return replace(without_prompt(space.spec, space.origin), **changed)
