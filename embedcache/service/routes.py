"""What each POST route does with its JSON body."""

from __future__ import annotations

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from embedcache.encoders.base import unit
from embedcache.errors import MissingVectors
from embedcache.keys import Span, Text
from embedcache.search.index import hit_json
from embedcache.service.limits import Refusal
from embedcache.service.state import Service
from embedcache.spec import prompt_roles

Body = dict[str, Any]
_MAX_HITS = 1000


def _field(body: Body, name: str, kind: type, default: Any = None) -> Any:
    if (value := body.get(name)) is None:
        return default
    if type(value) is not kind:
        raise Refusal(400, f"{name} must be of the type {kind.__name__}.", name)
    return value


def _list(service: Service, value: Any, name: str) -> list[Any]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not items:
        raise Refusal(400, f"{name} must be a list that is not empty.", name)
    if len(items) > service.limits.inputs:
        message = f"{name} has more than {service.limits.inputs} entries; split it."
        raise Refusal(400, message, name, "too_many_inputs")
    return items


def _strings(service: Service, body: Body, name: str) -> list[str]:
    items = _list(service, body.get(name), name)
    for index, item in enumerate(items):
        if type(item) is int or (type(item) is list and item and type(item[0]) is int):
            raise Refusal(
                400,
                f"{name} holds token ids, which belong to another model; send strings. "
                "In LangChain, set check_embedding_ctx_length=False.",
                name,
            )
        if type(item) is not str or not item:
            raise Refusal(400, f"text {index}: expected a string that is not empty.", name)
    return items


def _text(item: Any, name: str) -> Text:
    if isinstance(item, str):
        return item
    if isinstance(item, dict):
        parts: list[Any] = [item.get(field) for field in ("text", "start", "end")]
        if list(map(type, parts)) == [str, int, int]:
            return Span(*parts)
    raise Refusal(400, f"each text in {name} must be a string, or hold text, start and end.", name)


def _width(body: Body, most: int) -> int:
    if not 1 <= (width := _field(body, "dimensions", int, most)) <= most:
        raise Refusal(400, f"dimensions must be from 1 to {most}.", "dimensions")
    return int(width)


async def embeddings(service: Service, body: Body) -> Any:
    """OpenAI's embeddings: unit vectors, as floats or as base64 of little-endian float32."""
    served = service.find(body.get("model"))
    texts, spec = _strings(service, body, "input"), served.space.spec
    width, form = _width(body, spec.dim), _field(body, "encoding_format", str, "float")
    if form not in ("float", "base64"):
        raise Refusal(400, "encoding_format must be float or base64.", "encoding_format")
    vectors, tokens, _ = await served.lane(texts).vectors(texts)
    if width < spec.dim or not spec.normalize or spec.store_dtype != "fp32":
        vectors = unit(vectors[:, :width])
    rows: Any = vectors.astype("<f4", copy=False)
    if form == "base64":
        rows = [b64encode(row).decode() for row in rows]
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(rows)
        ],
        "model": body.get("model") or served.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


async def embed(service: Service, body: Body) -> Any:
    """Text Embeddings Inference's embed: a bare array of arrays."""
    served = service.find(body.get("model"))
    texts, width = _strings(service, body, "inputs"), _width(body, served.space.spec.dim)
    normalize, truncate = (_field(body, name, bool, True) for name in ("normalize", "truncate"))
    if _field(body, "truncation_direction", str, "right").lower() != "right":
        raise Refusal(400, "texts can only be truncated on the right.", "truncation_direction")
    vectors, _, truncated = await served.lane(texts, body.get("prompt_name")).vectors(texts)
    if truncated and not truncate:
        limit = served.space.spec.max_tokens
        raise Refusal(413, f"a text has more than {limit} tokens; set truncate to true.", "inputs")
    return unit(vectors[:, :width]) if normalize else np.ascontiguousarray(vectors[:, :width])


async def vectors(service: Service, body: Body) -> Any:
    """The vectors just as they are stored, as one base64 block. Texts may be spans."""
    served = service.find(body.get("model"))
    items = [] if body.get("texts") == [] else _list(service, body.get("texts"), "texts")
    texts = [_text(item, "texts") for item in items]
    lane = served.lane(texts, body.get("prompt_name"))
    answer = await lane.vectors(texts, encode=not _field(body, "cached_only", bool, False))
    data = b64encode(answer.vectors.astype("<f4", copy=False).tobytes()).decode()
    spec, roles = lane.store.spec, prompt_roles(served.space.spec, served.space.origin)
    return {"space": spec.id, "dim": spec.dim, "prompt_roles": roles, "vectors": data}


async def search(service: Service, body: Body) -> Any:
    """The cached texts nearest to a query, by cosine. The query is not stored."""
    served = service.find(body.get("model"))
    if not 1 <= (k := _field(body, "k", int, 10)) <= _MAX_HITS:
        raise Refusal(400, f"k must be from 1 to {_MAX_HITS}.", "k")
    query = _text(body.get("query"), "query")
    answer = await served.lane([query], body.get("prompt_name")).vectors([query], keep=False)
    try:
        [hits] = await asyncio.to_thread(served.index.search_vectors, answer.vectors, k)
    except MissingVectors:
        hits = []
    return {"hits": list(map(hit_json, hits))}


async def score(service: Service, body: Body) -> Any:
    """Score pairs of texts with the run that the service was started with."""
    if service.score is None:
        raise Refusal(404, "no run is served; start the service with --run.")
    items = _list(service, body.get("pairs"), "pairs")
    if not all(isinstance(item, list) and len(item) == 2 for item in items):
        raise Refusal(400, "each entry of pairs must be a list of two texts.", "pairs")
    pairs = [(_text(first, "pairs"), _text(second, "pairs")) for first, second in items]
    group = _field(body, "group", str)
    with suppress(MissingVectors):
        return {"scores": (await asyncio.to_thread(service.score, pairs, group, True)).tolist()}
    queue, loop = service.queue, asyncio.get_running_loop()
    queue.admit(2 * len(pairs))
    try:
        scores = await loop.run_in_executor(queue.scoring, service.score, pairs, group, False)
    except MissingVectors:
        raise Refusal(404, "some of the texts are not cached.", code="not_cached") from None
    finally:
        queue.queued -= 2 * len(pairs)
    return {"scores": scores.tolist()}


class Route(NamedTuple):
    answer: Callable[[Service, Body], Awaitable[Any]]
    example: Body


ROUTES = {
    "/v1/embeddings": Route(embeddings, {"input": ["a text"], "encoding_format": "float"}),
    "/embed": Route(embed, {"inputs": ["a text"], "normalize": True, "truncate": True}),
    "/": Route(embed, {"inputs": ["a text"]}),
    "/vectors": Route(vectors, {"texts": ["a text"], "cached_only": False}),
    "/search": Route(search, {"query": "a text", "k": 10}),
    "/score": Route(score, {"pairs": [["a text", "another"]]}),
}
