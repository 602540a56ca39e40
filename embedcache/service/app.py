"""The HTTP application: the key, the body's limit, errors in each protocol's form."""

from __future__ import annotations

import hmac
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import orjson
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

import embedcache
from embedcache.errors import InputError, UsageError
from embedcache.service.limits import Refusal
from embedcache.service.routes import ROUTES, Body
from embedcache.service.state import Service

log = logging.getLogger(__name__)

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
_OPENAI_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_TEI_TYPES = {401: "unauthorized", 429: "overloaded", 500: "backend"}


def create_app(service: Service, api_key: str | None = None) -> Front:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    api = FastAPI(
        title="embedcache", version=embedcache.__version__, lifespan=lifespan, redoc_url=None
    )

    @api.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/v1/models")
    async def models() -> dict[str, Any]:
        common = {"object": "model", "created": 0, "owned_by": "embedcache"}
        data = [
            {"id": name, **common, "space": served.space.id, "dim": served.space.spec.dim}
            for name, served in service.models.items()
        ]
        return {"object": "list", "data": data}

    @api.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    schema = api.openapi()
    for path, route in ROUTES.items():
        content = {"application/json": {"schema": {"type": "object"}, "example": route.example}}
        operation = {
            "summary": route.answer.__doc__,
            "requestBody": {"required": True, "content": content},
            "responses": {
                "200": {"description": "The answer"},
                "4XX": {"description": "A refusal"},
            },
        }
        schema["paths"][path] = {"post": operation}
    api.openapi = lambda: schema  # type: ignore[method-assign]
    return Front(api, service, api_key)


class Front:
    """Guards every route, and answers the POST routes itself: routing costs more than a hit."""

    def __init__(self, api: ASGIApp, service: Service, api_key: str | None) -> None:
        self.api, self._service = api, service
        self._credential = None if api_key is None else f"Bearer {api_key}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)
        path, started = scope["path"], time.perf_counter()
        route = ROUTES.get(path)
        try:
            self._authorise(scope)
            if route is None:
                return await self.api(scope, receive, send)
            if scope["method"] != "POST":
                raise Refusal(405, "this route takes POST; see /docs.")
            answer = await route.answer(self._service, await self._read(scope, receive))
            status, body = 200, orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
        except Exception as error:
            status, body = _refuse(path, error)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 429:
            headers.append((b"retry-after", b"1"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        if route is not None:
            self._service.metrics.observe(path, status, time.perf_counter() - started)
        return None

    def _authorise(self, scope: Scope) -> None:
        if self._credential is not None and scope["path"] not in _OPEN_PATHS:
            given = dict(scope["headers"]).get(b"authorization", b"")
            if not hmac.compare_digest(given, self._credential):
                raise Refusal(401, "send the API key as a Bearer token.", code="invalid_api_key")

    async def _read(self, scope: Scope, receive: Receive) -> Body:
        limit = self._service.limits.body_bytes
        data, more = bytearray(), True
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        while more and max(declared, len(data)) <= limit:
            message = await receive()
            data += message.get("body", b"")
            more = message.get("more_body", False)
        if max(declared, len(data)) > limit:
            raise Refusal(413, f"the body is larger than {limit} bytes; send fewer texts.")
        try:
            body = orjson.loads(data)
        except ValueError:
            try:  # This parser lets a lone surrogate through, so that its text can be named.
                body = json.loads(data)
            except (ValueError, RecursionError):
                body = None
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object, in UTF-8.")
        return body


def _refuse(path: str, error: Exception) -> tuple[int, bytes]:
    if isinstance(error, InputError | UsageError):
        error = Refusal(400, str(error))
    elif not isinstance(error, Refusal):
        # Another library's message may quote the text, so only its type is logged.
        own = isinstance(error, embedcache.EmbedcacheError)
        log.error("%s failed: %s", path, error if own else type(error).__name__)
        error = Refusal(500, "the service could not answer; see its log.")
    payload: dict[str, Any]
    if path in ("/embed", "/"):
        payload = {"error": str(error), "error_type": _TEI_TYPES.get(error.status, "validation")}
    else:
        kind = _OPENAI_TYPES.get(error.status, "invalid_request_error")
        details = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
        payload = {"error": details} | ({"missing": error.missing} if error.missing else {})
    return error.status, json.dumps(payload).encode()
