"""`CacheGroup`, the vectors of several spaces at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from embedcache import lookup
from embedcache.chunk import Chunk
from embedcache.encoders.base import Encoded
from embedcache.encoders.keywords import as_list
from embedcache.encoders.model import Model, ModelName
from embedcache.files import PathLike
from embedcache.keys import Text, keys_of
from embedcache.spec import Spec
from embedcache.store.catalog import Space, cache_root
from embedcache.store.space import SpaceStore


class CacheGroup:
    """Several stored spaces at once. Those of one model share it, and its forward passes.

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
        self.spaces = list(spaces)
        self._groups: dict[str, tuple[Model, list[SpaceStore]]] = {}
        for space in spaces:
            model = Model.of(space.origin, device, (models or {}).get(space.spec.model))
            store = SpaceStore(cache_root(shards), space.spec, space.origin, mmap=mmap)
            self._groups.setdefault(space.spec.model, (model, []))[1].append(store)

    def model_of(self, space: Space) -> Model:
        """The model that encodes this space's misses."""
        return self._groups[space.spec.model][0]

    def load(self) -> None:
        """Load the models now, and not at the first miss."""
        for model, stores in self._groups.values():
            model.load([store.spec for store in stores])

    def vectors(
        self, texts: Iterable[Text], encode: bool = True, keep: bool = True, progress: bool = False
    ) -> list[np.ndarray]:
        """Return float32 (len(texts), dim) for each space. Without `encode`, a miss is an error."""
        return self._vectors(as_list(texts), encode, keep, progress, lambda *_: None)

    def read(
        self, texts: Iterable[Text], encode: bool = True, keep: bool = True, progress: bool = False
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return `vectors`, and bool (len(texts),): which texts any of the spaces truncates."""
        items = as_list(texts)
        newly_cut = set[tuple[Spec, bytes]]()  # Without `keep`, no shard will know of these.

        def note(chunk: Chunk, part: Encoded) -> None:
            keys = chunk.keys[part.spec.spans][part.indexes[part.truncated]]
            newly_cut.update((part.spec, bytes(key)) for key in keys)

        vectors = self._vectors(items, encode, keep, progress, note)
        truncated = np.zeros(len(items), bool)
        for store in (store for _, stores in self._groups.values() for store in stores):
            keys = keys_of(items, store.spec.spans)
            found = store.read(keys, vectors=False)
            truncated |= found.hit & (found.records["truncated"] != 0)
            for at in np.flatnonzero(~found.hit):
                truncated[at] |= (store.spec, bytes(keys[at])) in newly_cut
        return vectors, truncated

    def _vectors(
        self,
        texts: list[Text],
        encode: bool,
        keep: bool,
        progress: bool,
        on_encoded: Callable[[Chunk, Encoded], None],
    ) -> list[np.ndarray]:
        found: dict[Spec, np.ndarray] = {}
        for model, stores in self._groups.values():
            source = model if encode else None
            tables = lookup.vectors(stores, texts, source, keep, progress, on_encoded)
            found.update(zip((store.spec for store in stores), tables, strict=True))
        return [found[space.spec] for space in self.spaces]
