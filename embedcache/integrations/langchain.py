"""A cache, or a client of the service, as LangChain's `Embeddings`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from embedcache.cache import Cache
from embedcache.errors import require
from embedcache.service.client import Client
from embedcache.spec import prompt_roles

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
        return list(self.cache.encode(texts, self._named("document")).tolist())

    def embed_query(self, text: str) -> list[float]:
        name = self._named("query") if self.query_prompt is None else None
        return list(self.cache.encode(text, name, self.query_prompt).tolist())

    def _named(self, role: str) -> str | None:
        return role if role in self._roles else None

    @cached_property
    def _roles(self) -> list[str]:
        if isinstance(self.cache, Client):
            return self.cache._prompt_roles()
        space = self.cache.space
        return prompt_roles(space.spec, space.origin)
