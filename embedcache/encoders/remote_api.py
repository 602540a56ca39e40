"""One request to an OpenAI-compatible API: its headers, its retries and its reply."""

from __future__ import annotations

import json
import os
import random
from base64 import b64decode
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np

from embedcache.errors import ModelError, UsageError, require
from embedcache.forks import per_process

KEY_VARIABLE = "EMBEDCACHE_UPSTREAM_KEY"
_MAYBE_THE_INPUT = (400, 413, 422, 500)  # llama.cpp answers 500 to a text that is too long.
_RATE_PAUSE_SECONDS = 1.25  # It doubles, so that six retries outlast a one-minute window.
_MAX_PAUSE_SECONDS = 60
_RETRIES_AT_500 = "x-retries-at-500"  # A note for our own hook, which is never sent.
_SENT_HEADERS = (
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
)
_REMEDIES = {
    401: f"check the key in {KEY_VARIABLE}",
    403: f"check that the key in {KEY_VARIABLE} may use this model",
    404: "check the model's name, and the URL, which often ends in /v1",
    429: "check your quota and rate limit, then run again",
}


class UpstreamError(ModelError):
    """The API failed, through no fault of one text. The message quotes no text of the user's."""


class Rejected(Exception):
    """The API refused a request, perhaps for its texts. The message may quote them."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message[:300]!r}")
        self.status = status


class Api:
    def __init__(
        self, url: str, model: str, dimensions: int | None, timeout: float, retries: int
    ) -> None:
        self._openai = openai = require("openai", "upstream")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that no key has; set it again.")
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self.url = parts._replace(path=path, fragment="").geturl()
        self.name = f"{model} at {parts.netloc}"
        self._is_azure = "api-version" in parse_qs(parts.query)
        self._retries = retries
        self._body: dict[str, Any] = {"model": model, "encoding_format": "base64"}
        self._body |= {"dimensions": dimensions} if dimensions else {}
        hooks = {"request": [self._set_headers], "response": [_advise_on_retry]}
        self._client = per_process(
            lambda: openai.OpenAI(
                base_url=f"{parts.scheme}://{parts.netloc}",
                api_key="set by _set_headers",
                timeout=timeout,
                max_retries=retries,
                http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
            )
        )

    def embed(self, texts: list[str], retries_at_500: int = 0) -> tuple[np.ndarray, int]:
        """The vectors in the texts' order, and the tokens that were charged.

        A 500 may be one text's doing, and so has its own, lower number of retries.
        """
        openai, body = self._openai, self._body | {"input": texts}
        options = {"headers": {_RETRIES_AT_500: str(retries_at_500)}}
        try:
            reply = self._client().post(self.url, body=body, options=options, cast_to=bytes)
        except openai.APIStatusError as error:
            if (status := error.status_code) in _MAYBE_THE_INPUT:
                raise Rejected(status, self._message(error.body)) from None
            remedy = "check the URL" if status < 500 else "run again when it is back"
            remedy = _REMEDIES.get(status, remedy)
            if _is_out_of_quota(error.response):
                remedy = "its quota is spent (insufficient_quota), so check your plan and billing"
            raise UpstreamError(
                f"{self.name} answered {status}; {remedy}. What it gave before is kept."
            ) from None
        except openai.APIConnectionError as error:
            fault = "timed out" if isinstance(error, openai.APITimeoutError) else "is out of reach"
            raise UpstreamError(
                f"{self.name} {fault}, after {self._retries + 1} tries; check the URL and "
                "the network. What it gave before is kept."
            ) from None
        try:
            return _parse(reply, len(texts))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise UpstreamError(
                f"{self.name} did not give one finite vector for each of {len(texts)} texts, so "
                "nothing of that reply was kept; check the URL, or lower --upstream-batch."
            ) from None

    def _set_headers(self, request: Any) -> None:
        """The client would add what $OPENAI_ORG_ID and the like hold, which may be for another."""
        unsent = {*request.headers}.difference(_SENT_HEADERS)
        request.extensions["unsent"] = {name: request.headers.pop(name) for name in unsent}
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"
            if self._is_azure:
                request.headers["api-key"] = self._key

    def _message(self, body: object) -> str:
        words = str(body.get("message", body) if isinstance(body, dict) else body)
        return words.replace(self._key, "***") if self._key else words


def _advise_on_retry(response: Any) -> None:
    """Add the headers by which a server steers the client's retries, where it left them out."""
    unsent, headers = response.request.extensions["unsent"], response.headers
    retried = int(unsent["x-stainless-retry-count"])
    if _is_out_of_quota(response) or (
        response.status_code == 500 and retried >= int(unsent[_RETRIES_AT_500])
    ):
        headers["x-should-retry"] = "false"
    elif response.status_code == 429 and not {"retry-after", "retry-after-ms"} & {*headers}:
        pause = min(_RATE_PAUSE_SECONDS * 2**retried, _MAX_PAUSE_SECONDS)
        headers["retry-after"] = f"{pause * random.uniform(1, 1.2):.3f}"


def _is_out_of_quota(response: Any) -> bool:
    return response.status_code == 429 and b"insufficient_quota" in response.read()


def _parse(content: bytes, count: int) -> tuple[np.ndarray, int]:
    body = json.loads(content)
    items = body["data"]
    # Some servers leave out an index of 0, or every index.
    if any(item.get("index") is not None for item in items):
        numbered = {item.get("index") or 0: item for item in items}
        items = [numbered[index] for index in range(len(items))]
    # Some give floats, though base64 was asked for.
    rows = (item["embedding"] for item in items)
    decoded = [np.frombuffer(b64decode(r), "<f4") if isinstance(r, str) else r for r in rows]
    vectors = np.array(decoded, np.float32)
    whole = len(items) == count and vectors.ndim == 2 and vectors.size
    if not (whole and np.isfinite(vectors).all()):
        raise ValueError
    usage = body.get("usage") or {}
    return vectors, int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)
