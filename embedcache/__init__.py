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
    UsageError,
)

if TYPE_CHECKING:
    from embedcache.cache import Cache
    from embedcache.encoders.custom import CustomEncoder
    from embedcache.encoders.word_training import train_word_vectors
    from embedcache.encoders.words import WordVectors
    from embedcache.exporting import export
    from embedcache.jobs import build
    from embedcache.keys import Span
    from embedcache.maintenance import compact, info, merge, remove, spaces, verify
    from embedcache.search.index import Index
    from embedcache.service.client import Client
    from embedcache.store.catalog import Space

__version__ = "0.1.0"
__all__ = [
    "Cache",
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
    "UsageError",
    "WordVectors",
    "build",
    "compact",
    "export",
    "info",
    "merge",
    "remove",
    "spaces",
    "train_word_vectors",
    "verify",
]

# Imported on first use, so that `embedcache --help` does not wait for numpy.
_HOMES = {
    "Cache": "cache",
    "Client": "service.client",
    "CustomEncoder": "encoders.custom",
    "Index": "search.index",
    "Space": "store.catalog",
    "Span": "keys",
    "WordVectors": "encoders.words",
    "build": "jobs",
    "export": "exporting",
    "train_word_vectors": "encoders.word_training",
    **dict.fromkeys(("compact", "info", "merge", "remove", "spaces", "verify"), "maintenance"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'embedcache' has no attribute {name!r}")
    return getattr(importlib.import_module(f"embedcache.{_HOMES[name]}"), name)
