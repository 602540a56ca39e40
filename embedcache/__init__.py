"""An embedding cache: texts are encoded once, and their vectors kept in HDF5 shards."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from embedcache.errors import (
    EmbedcacheError,
    InputError,
    MissingVectors,
    ModelError,
    StoreError,
    TextError,
    UsageError,
)

if TYPE_CHECKING:
    from embedcache.admin.export import export
    from embedcache.admin.maintenance import compact, info, merge, remove, verify
    from embedcache.admin.pruning import prune
    from embedcache.builds.build import build
    from embedcache.cache import Cache
    from embedcache.encoders.custom import CustomEncoder
    from embedcache.encoders.remote import Upstream
    from embedcache.encoders.word_training import train_word_vectors
    from embedcache.encoders.words import WordVectors
    from embedcache.group import CacheGroup
    from embedcache.keys import Span
    from embedcache.search.index import Index
    from embedcache.selection import spaces
    from embedcache.service.client import Client
    from embedcache.spec import DEFAULT_MODEL
    from embedcache.store.catalog import Space

__version__ = "0.2.0"
__all__ = [
    "DEFAULT_MODEL",
    "Cache",
    "CacheGroup",
    "Client",
    "CustomEncoder",
    "EmbedcacheError",
    "Index",
    "InputError",
    "MissingVectors",
    "ModelError",
    "Space",
    "Span",
    "StoreError",
    "TextError",
    "Upstream",
    "UsageError",
    "WordVectors",
    "build",
    "compact",
    "export",
    "info",
    "merge",
    "prune",
    "remove",
    "spaces",
    "train_word_vectors",
    "verify",
]

# Imported on first use, so that `embedcache --help` does not wait for numpy.
_HOMES = {
    "DEFAULT_MODEL": "spec",
    "Cache": "cache",
    "CacheGroup": "group",
    "Client": "service.client",
    "CustomEncoder": "encoders.custom",
    "Index": "search.index",
    "Space": "store.catalog",
    "Span": "keys",
    "Upstream": "encoders.remote",
    "WordVectors": "encoders.words",
    "build": "builds.build",
    "export": "admin.export",
    "prune": "admin.pruning",
    "spaces": "selection",
    "train_word_vectors": "encoders.word_training",
    **dict.fromkeys(("compact", "info", "merge", "remove", "verify"), "admin.maintenance"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'embedcache' has no attribute {name!r}")
    return getattr(importlib.import_module(f"embedcache.{_HOMES[name]}"), name)
