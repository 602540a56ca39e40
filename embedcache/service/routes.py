"""What each POST route does with its request."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import numpy as np
from pybase64 import b64encode_as_string

from embedcache.encoders.base import unit
from embedcache.errors import TextError
from embedcache.service import schemas
from embedcache.service.lanes import Answer
from embedcache.service.limits import Refusal
from embedcache.service.state import Served, Service
from embedcache.service.tokens import tokens_of
from embedcache.spec import own_tasks, prompt_roles

_MAX_TOKENIZE_CHARS = 250_000  # Each token is an object in the reply, and takes memory.


class Reply(NamedTuple):
    body: Any
    truncated: int = 0  # How many texts were cut at the token limit.


def _width(dimensions: int | None, most: int) -> int:
    if dimensions is not None and not 1 <= dimensions <= most:
        raise Refusal(400, f"dimensions must be from 1 to {most}.", "dimensions")
    return dimensions or most


def _check_truncation(
    service: Service, truncated: int, truncate: bool | None, limit: int | None, field: str
) -> None:
    if truncated and not (service.limits.auto_truncate if truncate is None else truncate):
        most = f"more than {limit} tokens" if limit else "more tokens than the model takes"
        raise Refusal(413, f"a text has {most}; set truncate to true.", field)


async def embeddings(service: Service, request: schemas.EmbeddingsRequest) -> Reply:
    """OpenAI's embeddings: unit vectors, as floats or as base64 of little-endian float32."""
    served = service.find(request.model)
    texts, spec = request.input, served.space.spec
    width = _width(request.dimensions, spec.dim)
    vectors, tokens, truncated = await served.lane(texts).vectors(texts)
    if truncated and not service.limits.auto_truncate:
        message = f"{truncated} of the texts have more than {spec.max_tokens} tokens; split them."
        raise Refusal(400, message, "input", "context_length_exceeded")
    if width < spec.dim or not spec.normalize or spec.store_dtype != "fp32":
        vectors = unit(vectors[:, :width])
    vectors = vectors.astype("<f4", copy=False)
    as_base64, data = request.encoding_format == "base64", []
    for index in range(len(texts)):
        row = b64encode_as_string(vectors[index].tobytes()) if as_base64 else vectors[index]
        data.append({"object": "embedding", "index": index, "embedding": row})
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    name = request.model if service.names_model(request.model) else served.name
    return Reply({"object": "list", "data": data, "model": name, "usage": usage}, truncated)


async def embed(service: Service, request: schemas.EmbedRequest) -> Reply:
    """Text Embeddings Inference's embed: a bare array of arrays."""
    served = service.find(request.model)
    texts, spec = request.inputs, served.space.spec
    width = _width(request.dimensions, spec.dim)
    vectors, _, truncated = await served.lane(texts, request.prompt_name).vectors(texts)
    _check_truncation(service, truncated, request.truncate, spec.max_tokens, "inputs")
    cut = np.ascontiguousarray(vectors[:, :width])
    return Reply(cut if request.normalize is False else unit(cut), truncated)


async def vectors(service: Service, request: schemas.VectorsRequest) -> Reply:
    """The vectors just as they are stored, as one base64 block. Texts may be spans."""
    served = service.find(request.model)
    lane = served.lane(request.texts, request.prompt_name)
    answer = await lane.vectors(request.texts, encode=not request.cached_only)
    data = b64encode_as_string(answer.vectors.astype("<f4", copy=False).tobytes())
    spec, roles = lane.store.spec, prompt_roles(served.space.spec, served.space.origin)
    body = {"space": spec.id, "dim": spec.dim, "prompt_roles": roles, "vectors": data}
    return Reply(body | {"tasks": own_tasks(served.space.origin)}, answer.truncated)


async def search(service: Service, request: schemas.SearchRequest) -> Reply:
    """The corpus's texts nearest to a query, or else the operator's. The query is not stored."""
    served, query = service.find(request.model), [request.query]
    answer = await served.lane(query, request.prompt_name).vectors(query, keep=False)
    hits = await asyncio.get_running_loop().run_in_executor(
        service.search_thread, served.search, answer.vectors, request.k or 10
    )
    return Reply({"hits": hits}, answer.truncated)


async def score(service: Service, request: schemas.ScoreRequest) -> Reply:
    """Score or classify pairs, or single texts, with the run that the service was started with."""
    run = service.the_run()
    field, other = ("pairs", request.texts) if run.paired else ("texts", request.pairs)
    inputs = request.pairs if run.paired else [[text] for text in request.texts or ()]
    if not inputs or other:
        raise Refusal(
            400, f"{field} must be a list that is not empty; the run takes only {field}.", field
        )
    outputs, truncated = await run.outputs(inputs, request.group, fields=request.fields)
    if not run.task.classes:
        return Reply({"scores": outputs.tolist()}, truncated)
    body = {"predictions": run.task.decide(outputs), "classes": run.task.classes}
    body |= {"probabilities": outputs.tolist(), "threshold": run.task.threshold}
    body |= {"thresholds": run.task.thresholds} if run.task.thresholds else {}
    body |= run.task.more_outputs(outputs)
    return Reply(
        body | ({"scores": run.task.scores(outputs).tolist()} if run.ranks else {}), truncated
    )


async def predict(service: Service, request: schemas.PredictRequest) -> Reply:
    """Text Embeddings Inference's predict: each class's label and score, the likeliest first."""
    run = service.the_run()
    if not run.task.classes:
        raise Refusal(424, "the served run gives scores, not classes; use /score or /rerank.")
    batch = isinstance(request.inputs[0], list)
    inputs: Any = request.inputs if batch else [request.inputs]
    if any(len(each) != 1 + run.paired for each in inputs):
        form = '["a", "b"], or [["a", "b"], ...]' if run.paired else '"a", or [["a"], ["b"], ...]'
        kind = "pairs" if run.paired else "single texts"
        raise Refusal(400, f"the run takes {kind}; give inputs as {form}.", "inputs")
    if empty := [number for number, each in enumerate(inputs) if not any(each)]:
        raise Refusal(400, f"inputs, entry {empty[0]}: it is empty.", "inputs")
    outputs, truncated = await run.outputs(inputs, request.group)
    _check_truncation(service, truncated, request.truncate, None, "inputs")
    shares = outputs.clip(1e-15, 1 - 1e-15)
    scores = run.task.link.logits(shares, 1 - shares) if request.raw_scores else outputs
    answers = [
        [{"label": run.task.classes[at], "score": float(row[at])} for at in order]
        for row, order in zip(scores, np.argsort(-scores, kind="stable"), strict=True)
    ]
    return Reply(answers if batch else answers[0], truncated)


async def rerank(service: Service, request: schemas.RerankRequest) -> Reply:
    """Text Embeddings Inference's rerank, best first: by the served run, or else by cosine."""
    if service.run is not None and not service.names_model(request.model):
        if not (service.run.paired and service.run.ranks):
            raise Refusal(424, "the served run gives no one score for a pair; name a model.")
        scores, truncated = await service.run.rank(request.query, request.texts, request.group)
        (low, high), limit = service.run.score_range, None
    else:
        served = service.find(request.model)
        roles = {role: role for role in prompt_roles(served.space.spec, served.space.origin)}
        prompts = roles.get("query"), roles.get("document")
        scores, truncated = await _cosines(served, request.query, request.texts, *prompts)
        (low, high), limit = (-1, 1), served.space.spec.max_tokens
    _check_truncation(service, truncated, request.truncate, limit, "texts")
    if not request.raw_scores:
        scores = ((scores - low) / (high - low or 1)).clip(0, 1)
    ranks = [
        {"index": index, "score": float(scores[index])}
        | ({"text": request.texts[index]} if request.return_text else {})
        for index in np.argsort(-scores, kind="stable").tolist()
    ]
    return Reply(ranks, truncated)


async def similarity(service: Service, request: schemas.SimilarityRequest) -> Reply:
    """Text Embeddings Inference's similarity: each sentence's cosine to the source, in order."""
    served, inputs = service.find(request.model), request.inputs
    given = request.parameters or schemas.SimilarityParameters()
    cosines, truncated = await _cosines(
        served, inputs.source_sentence, inputs.sentences, given.prompt_name, given.prompt_name
    )
    _check_truncation(service, truncated, given.truncate, served.space.spec.max_tokens, "inputs")
    return Reply(cosines, truncated)


async def _cosines(
    served: Served, query: str, texts: list[str], query_prompt: object, text_prompt: object
) -> tuple[np.ndarray, int]:
    """The prompts are given by name. The query is not stored."""
    # An API has no vector for an empty text, which is then like nothing: its cosine is 0.
    from_api = served.space.origin.kind == "upstream"
    positions = [index for index, text in enumerate(texts) if text or not from_api]
    sent = [texts[index] for index in positions]
    query_lane, text_lane = served.lane([query], query_prompt), served.lane(sent, text_prompt)

    async def embed_texts() -> Answer:
        try:
            return await text_lane.vectors(sent)
        except TextError as error:
            raise TextError(positions[error.index], error.reason) from None

    asked, documents = await asyncio.gather(query_lane.vectors([query], keep=False), embed_texts())
    cosines = np.zeros(len(texts), np.float32)
    cosines[positions] = unit(documents.vectors) @ unit(asked.vectors[0])
    return cosines.clip(-1, 1), asked.truncated + documents.truncated


async def tokenize(service: Service, request: schemas.TokenizeRequest) -> Reply:
    """Text Embeddings Inference's tokenize: every token of each input, its prompt's too."""
    served = service.find(request.model)
    if served.tokenizer is None:
        raise Refusal(424, "this model has no tokenizer here; serve a local transformer.")
    prompt = served.lane((), request.prompt_name).store.spec.prompt
    texts = [prompt + text for text in request.inputs]
    if sum(map(len, texts)) > _MAX_TOKENIZE_CHARS:
        message = f"inputs has more than {_MAX_TOKENIZE_CHARS} characters in all; split it."
        raise Refusal(413, message, "inputs")
    special = request.add_special_tokens is not False
    tokens = await asyncio.get_running_loop().run_in_executor(
        service.search_thread, lambda: [tokens_of(served.tokenizer, t, special) for t in texts]
    )
    return Reply(tokens)


class Route(NamedTuple):
    answer: Callable[[Service, Any], Awaitable[Reply]]
    request: type[schemas.Request]
    tei: bool = False  # Its errors take Text Embeddings Inference's form, not OpenAI's.
    invalid: int = 400  # The status of a request that is not valid.
    failed: int = 500  # The status when the model or the run fails.


ROUTES = {
    "/v1/embeddings": Route(embeddings, schemas.EmbeddingsRequest),
    "/embeddings": Route(embeddings, schemas.EmbeddingsRequest),
    "/embed": Route(embed, schemas.EmbedRequest, tei=True),
    "/": Route(embed, schemas.EmbedRequest, tei=True),
    "/vectors": Route(vectors, schemas.VectorsRequest),
    "/search": Route(search, schemas.SearchRequest),
    "/score": Route(score, schemas.ScoreRequest),
    "/predict": Route(predict, schemas.PredictRequest, tei=True, invalid=422, failed=424),
    "/rerank": Route(rerank, schemas.RerankRequest, tei=True, invalid=422, failed=424),
    "/similarity": Route(similarity, schemas.SimilarityRequest, tei=True, invalid=422, failed=424),
    "/tokenize": Route(tokenize, schemas.TokenizeRequest, tei=True, invalid=422),
}
