"""A cache, or a client of the service, as LangChain's `Embeddings`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from embedcache.cache import Cache
from embedcache.errors import require
from embedcache.service.client import Client

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
else:
    Embeddings = require("langchain_core.embeddings", "langchain").Embeddings

__all__ = ["CacheEmbeddings"]


class CacheEmbeddings(Embeddings):
    """Queries and documents take the model's own prompts, unless `query_prompt` gives one."""

    def __init__(self, cache: Cache | Client, *, query_prompt: str | None = None) -> None:
        self.cache = cache
        self.query_prompt = query_prompt

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self.cache.encode_document(texts).tolist())

    def embed_query(self, text: str) -> list[float]:
        return list(self.cache.encode_query(text, prompt=self.query_prompt).tolist())
