"""Vectors from an OpenAI-compatible API."""

from __future__ import annotations

import json
import os
import queue
import threading
from base64 import b64decode
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.errors import ModelError, TextError, UsageError, require
from embedcache.keys import Text, text_of
from embedcache.spec import Origin, Spec

KEY_VARIABLE = "EMBEDCACHE_UPSTREAM_KEY"
# OpenAI's limits for one request are 2,048 texts and 300,000 tokens. A token is at least a byte.
_MAX_BATCH_TEXTS = 2048
_MAX_BATCH_BYTES = 300_000
_ABOUT_THE_INPUT = (400, 413, 422)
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
    """The API failed, through no fault of one text. The message quotes nothing that it sent."""


@dataclass(frozen=True)
class Upstream:
    """A model behind an OpenAI-compatible API, to be given wherever a model's name can be.

    `model`, `dimensions` and `version` identify its vectors: change the version whenever the
    provider changes them. The key is read from $EMBEDCACHE_UPSTREAM_KEY. No shard holds it or
    the URL. `concurrency` requests go out at once, each of at most `batch_size` texts.
    """

    url: str
    model: str
    _: KW_ONLY
    dimensions: int | None = None
    version: str = "1"
    batch_size: int = 256
    concurrency: int = 4
    timeout: float = 60.0
    retries: int = 6

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise UsageError(
                "the upstream must be a base URL such as https://HOST/v1, with no password in "
                f"it; the key goes in {KEY_VARIABLE}."
            )
        if not self.model or not isinstance(self.model, str):
            raise UsageError("an upstream needs the API's name for the model; pass --model.")
        if not 1 <= self.batch_size <= _MAX_BATCH_TEXTS or self.concurrency < 1:
            raise UsageError(
                f"an upstream takes batches of 1 to {_MAX_BATCH_TEXTS} texts, at least one at once."
            )

    def __str__(self) -> str:
        return self.model


def with_upstream(model: Any, url: str | None) -> Any:
    """The model that the keywords `model` and `upstream` name together."""
    return model if url is None else Upstream(url, model)


def fingerprint_of(upstream: Upstream) -> str:
    identity = ["upstream", upstream.model, str(upstream.version), upstream.dimensions]
    return sha256(json.dumps(identity).encode()).hexdigest()


def origin_of(upstream: Upstream, width: int) -> Origin:
    name, version = upstream.model, str(upstream.version)
    return Origin("upstream", name, name, fingerprint_of(upstream), width, commit=version)


class RemoteEncoder:
    """Without a recorded origin or `dimensions`, it sends one word to learn the width."""

    def __init__(self, upstream: Upstream, origin: Origin | None) -> None:
        self._openai = openai = require("openai", "upstream")
        self._upstream, self._key = upstream, os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that no key has; set it again.")
        url = urlsplit(upstream.url)
        self._name = f"{upstream.model} at {url.netloc}"
        self._client = openai.OpenAI(
            base_url=url._replace(path=url.path.rstrip("/").removesuffix("/embeddings")).geturl(),
            api_key="set by _set_headers",
            timeout=upstream.timeout,
            max_retries=upstream.retries,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )
        self.origin = origin or origin_of(upstream, upstream.dimensions or self._probe())

    def prepare(self, specs: Sequence[Spec]) -> None:
        """The API needs nothing done in advance."""

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        inputs: dict[Spec, dict[int, str]] = {}
        for spec, indexes in wanted.items():
            inputs[spec] = {int(i): spec.prompt + text_of(texts[i]) for i in indexes}
            for index, text in inputs[spec].items():
                if not text:
                    raise TextError(index, "an API cannot encode an empty text; drop it")
        return (part for spec, own in inputs.items() for part in self._encode(spec, own))

    def _encode(self, spec: Spec, inputs: dict[int, str]) -> Iterator[Encoded]:
        """After a failure nothing more is sent, but the replies that are under way are kept."""
        waiting = deque(self._batches(inputs))
        replies: queue.SimpleQueue[tuple[list[int], Encoded | Exception]] = queue.SimpleQueue()
        failure, running = None, 0

        def fetch(batch: list[int]) -> None:
            try:
                replies.put((batch, self._fetch(spec, batch, [inputs[i] for i in batch])))
            except Exception as error:
                replies.put((batch, error))

        while running or (waiting and not failure):
            while waiting and not failure and running < self._upstream.concurrency:
                # A daemon, or Ctrl-C would wait for every retry.
                threading.Thread(target=fetch, args=(waiting.popleft(),), daemon=True).start()
                running += 1
            batch, reply = replies.get()
            running -= 1
            if isinstance(reply, Encoded):
                yield reply
            elif isinstance(reply, TextError) and len(batch) > 1:
                # Halving finds the refused text, or a size that this provider takes.
                waiting.extendleft([batch[len(batch) // 2 :], batch[: len(batch) // 2]])
            else:
                failure = failure or reply
        if failure:
            raise failure

    def _batches(self, inputs: dict[int, str]) -> Iterator[list[int]]:
        batch: list[int] = []
        size = 0
        for index, text in inputs.items():
            length = len(text.encode())
            if len(batch) == self._upstream.batch_size or (
                batch and size + length > _MAX_BATCH_BYTES
            ):
                yield batch
                batch, size = [], 0
            batch.append(index)
            size += length
        if batch:
            yield batch

    def _fetch(self, spec: Spec, batch: list[int], texts: list[str]) -> Encoded:
        vectors, tokens = self._request(texts, batch[0])
        if vectors.shape[1] != self.origin.dim:
            raise UpstreamError(
                f"{self._name} gave {vectors.shape[1]} dimensions, not {self.origin.dim}, so "
                "nothing of that reply was kept. If the model has changed, raise "
                "--upstream-version; if it cannot be cut, drop --upstream-dimensions."
            )
        # The API counts a request's tokens, so each text takes its share by length.
        ends = np.cumsum([len(text.encode()) for text in texts])
        shares = np.diff(np.round(ends * (tokens / ends[-1])), prepend=0).astype(np.uint32)
        uncut = np.zeros(len(batch), bool)
        return Encoded(spec, np.array(batch), finish(spec, vectors), shares, uncut)

    def _probe(self) -> int:
        try:
            return int(self._request(["width"], 0)[0].shape[1])
        except TextError as error:
            raise UpstreamError(f"one plain word failed: {error.reason}.") from None

    def _request(self, texts: list[str], first: int) -> tuple[np.ndarray, int]:
        """The vectors in the texts' order, and the tokens that were charged."""
        upstream, openai = self._upstream, self._openai
        body = {"model": upstream.model, "input": texts, "encoding_format": "base64"}
        width = {"dimensions": upstream.dimensions} if upstream.dimensions else {}
        try:
            reply = self._client.post("/embeddings", body=body | width, cast_to=bytes)
        except openai.APIStatusError as error:
            if (status := error.status_code) in _ABOUT_THE_INPUT:
                raise TextError(first, f"{self._name} refused it ({self._quote(error)})") from None
            remedy = "check the URL" if status < 500 else "run again when it is back"
            raise UpstreamError(
                f"{self._name} answered {status}; {_REMEDIES.get(status, remedy)}. "
                "What it gave before is kept."
            ) from None
        except openai.APIConnectionError as error:
            fault = "timed out" if isinstance(error, openai.APITimeoutError) else "is out of reach"
            raise UpstreamError(
                f"{self._name} {fault}, after {upstream.retries + 1} tries; check the URL and "
                "the network. What it gave before is kept."
            ) from None
        try:
            return _parse(reply, len(texts))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise UpstreamError(
                f"{self._name} did not give one finite vector for each of {len(texts)} texts, so "
                "nothing of that reply was kept; check the URL, or lower --upstream-batch."
            ) from None

    def _set_headers(self, request: Any) -> None:
        """The client would add what $OPENAI_ORG_ID and the like hold, which may be for another."""
        for name in {*request.headers}.difference(_SENT_HEADERS):
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _quote(self, error: Any) -> str:
        words = str(
            error.body.get("message", error.body) if type(error.body) is dict else error.body
        )
        words = words.replace(self._key, "***") if self._key else words
        return f"{error.status_code}: {words[:300]!r}"


def _parse(content: bytes, count: int) -> tuple[np.ndarray, int]:
    body = json.loads(content)
    # Some servers leave out an index of 0, and some give floats though base64 was asked for.
    rows = {item.get("index") or 0: item["embedding"] for item in body["data"]}
    decoded = [
        np.frombuffer(b64decode(row), "<f4") if isinstance(row, str) else row
        for row in map(rows.__getitem__, range(count))
    ]
    vectors = np.array(decoded, np.float32)
    whole = len(body["data"]) == count and vectors.ndim == 2 and vectors.size
    if not (whole and np.isfinite(vectors).all()):
        raise ValueError
    usage = body.get("usage") or {}
    return vectors, int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)
