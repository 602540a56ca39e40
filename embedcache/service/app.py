"""The HTTP application: the key, the body's limit, errors in each protocol's form."""

from __future__ import annotations

import asyncio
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
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

import embedcache
from embedcache.encoders.remote_api import UpstreamError
from embedcache.errors import InputError, UsageError
from embedcache.service.descriptions import describe_model, describe_service
from embedcache.service.limits import Refusal
from embedcache.service.routes import ROUTES, Route
from embedcache.service.schemas import parse
from embedcache.service.state import Service

log = logging.getLogger(__name__)

_GRACE_SECONDS = 15
_OPEN_PATHS = ("/", "/health", "/ping", "/docs", "/openapi.json")  # To GET, with no key.
_OPENAI_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_TEI_TYPES = {401: "unauthorized", 424: "backend", 429: "overloaded", 500: "backend"}


def create_app(service: Service, api_key: str | None = None) -> Front:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.close()

    api = FastAPI(
        title="embedcache", version=embedcache.__version__, lifespan=lifespan, redoc_url=None
    )

    @api.get("/")
    @api.get("/ping")
    @api.get("/health")
    @api.head("/", include_in_schema=False)
    @api.head("/ping", include_in_schema=False)
    @api.head("/health", include_in_schema=False)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/models")
    @api.get("/v1/models")
    async def models() -> dict[str, Any]:
        data = [describe_model(name, served) for name, served in service.models.items()]
        return {"object": "list", "data": data}

    @api.get("/models/{name:path}")
    @api.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        return describe_model(name, service.find(name))

    @api.get("/info")
    async def info(model: str | None = None) -> dict[str, Any]:
        return describe_service(service, model)

    @api.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    schema = _with_post_routes(api.openapi())
    api.openapi = lambda: schema  # type: ignore[method-assign]
    known = ", ".join(
        f"{verb.upper()} {path}" for path, at in schema["paths"].items() for verb in at
    )

    @api.exception_handler(Refusal)
    @api.exception_handler(HTTPException)
    async def refuse(_: object, error: Refusal | HTTPException) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(error.status_code, f"no such route; there are: {known}. See /docs.")
        status, body = _refuse(None, error)
        return Response(body, status, media_type="application/json")

    return Front(api, service, api_key)


def _with_post_routes(schema: dict[str, Any]) -> dict[str, Any]:
    references, found = models_json_schema(
        [(route.request, "validation") for route in ROUTES.values()],
        ref_template="#/components/schemas/{model}",
    )
    schema.setdefault("components", {}).setdefault("schemas", {}).update(found["$defs"])
    for path, route in ROUTES.items():
        content = {"application/json": {"schema": references[route.request, "validation"]}}
        schema["paths"].setdefault(path, {})["post"] = {
            "summary": route.answer.__doc__,
            "requestBody": {"required": True, "content": content},
            "responses": {
                "200": {"description": "The answer"},
                "4XX": {"description": "A refusal"},
            },
        }
    return schema


class Front:
    """Guards every route, and answers the POST routes itself: routing costs more than a hit."""

    def __init__(self, api: ASGIApp, service: Service, api_key: str | None) -> None:
        self.api, self._service = api, service
        self._key = None if api_key is None else api_key.encode()
        self._answering = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)
        path, method, started = scope["path"], scope["method"], time.perf_counter()
        is_open = method in ("GET", "HEAD") and path in _OPEN_PATHS
        route = None if is_open else ROUTES.get(path)
        headers = [(b"content-type", b"application/json")]
        try:
            if self._key is not None and not is_open:
                _authorise(scope, self._key)
            if route is None:
                return await self.api(scope, receive, send)
            if method != "POST":
                raise Refusal(405, "this route takes POST; see /docs.")
            request = parse(route.request, await self._read(scope, receive), self._service.limits)
            self._answering += 1
            try:
                answer, truncated = await route.answer(self._service, request)
            finally:
                self._answering -= 1
            status, body = 200, orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
            if truncated:
                headers.append((b"x-truncated-texts", b"%d" % truncated))
        except Exception as error:
            status, body = _refuse(route, error)
        headers.append((b"content-length", b"%d" % len(body)))
        if status == 429:
            headers.append((b"retry-after", b"1"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        if route is not None:
            self._service.metrics.observe(path, status, time.perf_counter() - started)
        return None

    async def drain(self) -> None:
        """Wait for the requests being worked on. After a while, refuse the misses that remain."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._answering:
            if time.monotonic() > deadline:
                self._service.refuse_misses()
            await asyncio.sleep(0.05)

    async def _read(self, scope: Scope, receive: Receive) -> dict[str, Any]:
        limit = self._service.limits.body_bytes
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        parts, size, more = [], 0, declared <= limit
        while more and size <= limit:
            message = await receive()
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            more = message.get("more_body", False)
        if declared > limit or size > limit:
            raise Refusal(413, f"the body is larger than {limit} bytes; send fewer texts.")
        data = b"".join(parts)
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


def _authorise(scope: Scope, key: bytes) -> None:
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(token.lstrip(b" "), key):
        raise Refusal(401, "send the API key as a Bearer token.", code="invalid_api_key")


def _refuse(route: Route | None, error: Exception) -> tuple[int, bytes]:
    tei, name = route is not None and route.tei, route.answer.__name__ if route else "A request"
    if isinstance(error, InputError | UsageError):
        error = Refusal(400, str(error))
    elif not isinstance(error, Refusal):
        # Another library's message may quote the text, so only its type is logged.
        own = isinstance(error, embedcache.EmbedcacheError)
        log.error("%s failed: %s", name, error if own else type(error).__name__)
        if isinstance(error, UpstreamError):
            error = Refusal(424 if tei else 502, "the upstream API failed; see the service's log.")
        else:
            error = Refusal(
                route.failed if route else 500, "the service could not answer; see its log."
            )
    status = route.invalid if route and error.status == 400 else error.status
    payload: dict[str, Any]
    if tei:
        payload = {
            "error": str(error),
            "error_type": _TEI_TYPES.get(min(status, 500), "validation"),
        }
    else:
        kind = _OPENAI_TYPES.get(min(status, 500), "invalid_request_error")
        details = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
        payload = {"error": details} | ({"missing": error.missing} if error.missing else {})
    return status, json.dumps(payload).encode()
