"""Vectors from an OpenAI-compatible API."""

from __future__ import annotations

import json
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.encoders.remote_api import KEY_VARIABLE, Api, Rejected, UpstreamError
from embedcache.errors import TextError, UsageError
from embedcache.keys import Text, text_of
from embedcache.spec import Origin, Spec

# Spaces keep its vector, so it can never change.
PROBE_TEXT = "On Monday, 3 small cafés opened by the river."
# OpenAI's limits for one request are 2,048 texts and 300,000 tokens. A token is at least a byte.
_MAX_BATCH_TEXTS = 2048
_MAX_BATCH_BYTES = 300_000
_GROW_AFTER_BATCHES = 200
_TEXT_RETRIES_AT_500 = 2


class RefusedTexts(Exception):
    """Raised once the API has encoded all the other texts of a call."""

    def __init__(self, errors: list[TextError]) -> None:
        self.errors = errors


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


@dataclass
class _Endpoint:
    """What this process has learnt of one model at one URL."""

    probe: np.ndarray | None = None
    most_texts: int = _MAX_BATCH_TEXTS
    full_batches: int = 0  # Those that fitted since `most_texts` was set.
    probing: threading.Lock = field(default_factory=threading.Lock)

    def fitted(self, batch: _Batch) -> None:
        """A refused batch whose two parts both fit was too large, and held no bad text."""
        self.full_batches += len(batch.indexes) == self.most_texts
        if self.full_batches >= _GROW_AFTER_BATCHES:  # The limit may have been one of tokens.
            self.most_texts, self.full_batches = 2 * self.most_texts, 0
        if batch.parent is not None and batch.parent.status != 500:
            batch.parent.fitting_parts.append(len(batch.indexes))
            if len(batch.parent.fitting_parts) == 2:
                self.most_texts, self.full_batches = max(batch.parent.fitting_parts), 0


_endpoints: dict[tuple[str, str], _Endpoint] = {}


@dataclass
class _Batch:
    indexes: list[int]
    parent: _Batch | None = None  # The refused batch that this is a part of.
    status: int | None = None  # That of its own refusal.
    fitting_parts: list[int] = field(default_factory=list)

    def parts(self) -> list[_Batch]:
        """Split at a power of two, as most providers' limits are."""
        cut = 1 << ((len(self.indexes) - 1).bit_length() - 1)
        return [_Batch(self.indexes[:cut], self), _Batch(self.indexes[cut:], self)]


class RemoteEncoder:
    """Without a recorded origin or `dimensions`, it sends the probe at once, to learn the width."""

    def __init__(self, upstream: Upstream, origin: Origin | None) -> None:
        self._upstream = upstream
        self._api = Api(
            upstream.url, upstream.model, upstream.dimensions, upstream.timeout, upstream.retries
        )
        self.name = self._api.name
        identity = self._api.url, fingerprint_of(upstream)
        self._endpoint = _endpoints.setdefault(identity, _Endpoint())
        if origin is None and upstream.dimensions is None:
            self._endpoint.probe = self._send_probe()
            origin = origin_of(upstream, len(self._endpoint.probe))
        self.origin = origin or origin_of(upstream, upstream.dimensions or 0)

    def prepare(self, specs: Sequence[Spec]) -> None:
        """The API needs nothing done in advance."""

    def probe(self) -> np.ndarray:
        """The probe text's vector, which a process asks each URL for once."""
        with self._endpoint.probing:
            if (probe := self._endpoint.probe) is None:
                probe = self._send_probe()
                self._check_width(len(probe))
                self._endpoint.probe = probe
            return probe

    def forget_probe(self) -> None:
        self._endpoint.probe = None

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        refused: list[TextError] = []
        for spec, indexes in wanted.items():
            inputs = {int(i): spec.prompt + text_of(texts[i]) for i in indexes}
            for index in [index for index, text in inputs.items() if not text]:
                refused.append(TextError(index, "an API cannot encode an empty text; drop it"))
                del inputs[index]
            yield from self._encode(spec, inputs, refused)
        if refused:
            raise RefusedTexts(refused)

    def _encode(
        self, spec: Spec, inputs: dict[int, str], refused: list[TextError]
    ) -> Iterator[Encoded]:
        """After a failure nothing more is sent, but the replies that are under way are kept."""
        unsent = deque(inputs)
        parts: deque[_Batch] = deque()  # Of refused batches. They go first.
        replies: queue.SimpleQueue[tuple[_Batch, tuple[np.ndarray, int] | Exception]]
        replies, failure, running = queue.SimpleQueue(), None, 0

        def fetch(batch: _Batch) -> None:
            try:
                replies.put((batch, self._fetch(batch, [inputs[i] for i in batch.indexes])))
            except Exception as error:
                replies.put((batch, error))

        while running or ((parts or unsent) and not failure):
            while (parts or unsent) and not failure and running < self._upstream.concurrency:
                batch = self._next_batch(parts, unsent, inputs)
                # A daemon, or Ctrl-C would wait for every retry.
                threading.Thread(target=fetch, args=(batch,), daemon=True).start()
                running += 1
            batch, reply = replies.get()
            running -= 1
            if isinstance(reply, Rejected) and len(batch.indexes) > 1:
                # Splitting finds the refused text, or a size that this provider takes.
                batch.status = reply.status
                parts.extendleft(reversed(batch.parts()))
            elif isinstance(reply, Rejected):
                refused.append(self._refusal(batch.indexes[0], f"refused it ({reply})"))
            elif isinstance(reply, Exception):
                failure = failure or reply
            else:
                self._endpoint.fitted(batch)
                part = _encoded(spec, batch, inputs, *reply)
                is_zero = np.count_nonzero(reply[0], axis=1) == 0
                for index in part.indexes[is_zero].tolist():
                    refused.append(self._refusal(index, "gave it a vector of zeros"))
                yield part.take(~is_zero)
        if failure:
            raise failure

    def _next_batch(
        self, parts: deque[_Batch], unsent: deque[int], inputs: dict[int, str]
    ) -> _Batch:
        most = min(self._upstream.batch_size, self._endpoint.most_texts)
        while parts:
            if len((part := parts.popleft()).indexes) <= most:
                return part
            unsent.extendleft(reversed(part.indexes))
        indexes: list[int] = []
        size = 0
        while unsent and len(indexes) < most:
            size += len(inputs[unsent[0]].encode())
            if indexes and size > _MAX_BATCH_BYTES:
                break
            indexes.append(unsent.popleft())
        return _Batch(indexes)

    def _fetch(self, batch: _Batch, texts: list[str]) -> tuple[np.ndarray, int]:
        try:
            vectors, tokens = self._api.embed(texts)
        except Rejected as rejection:
            if batch.parent is None or len(texts) == 1:
                # If this fails too, no text is to blame. If not, it is compared anew.
                self._endpoint.probe = self._send_probe()
            if len(texts) > 1 or rejection.status != 500:
                raise
            vectors, tokens = self._api.embed(texts, _TEXT_RETRIES_AT_500)
        self._check_width(vectors.shape[1])
        return vectors, tokens

    def _send_probe(self) -> np.ndarray:
        try:
            [vector], _ = self._api.embed([PROBE_TEXT], self._upstream.retries)
        except Rejected as rejection:
            remedy = f"check the key in {KEY_VARIABLE}, --model and --upstream-dimensions"
            raise UpstreamError(
                f"{self.name} answered {rejection} even to a plain test sentence; "
                f"{'run again when it is back' if rejection.status == 500 else remedy}. "
                "What it gave before is kept."
            ) from None
        if not vector.any():
            raise UpstreamError(
                f"{self.name} gave a vector of zeros for a plain test sentence; check that it "
                "serves an embedding model."
            )
        return vector

    def _check_width(self, width: int) -> None:
        if width != self.origin.dim:
            raise UpstreamError(
                f"{self.name} gave {width} dimensions, not {self.origin.dim}, so "
                "nothing of that reply was kept. If the model has changed, raise "
                "--upstream-version; if it cannot be cut, drop --upstream-dimensions."
            )

    def _refusal(self, index: int, fault: str) -> TextError:
        return TextError(index, f"{self.name} {fault}; change or drop this text")


def _encoded(
    spec: Spec, batch: _Batch, inputs: dict[int, str], vectors: np.ndarray, tokens: int
) -> Encoded:
    # The API counts a request's tokens, so each text takes its share by length.
    ends = np.cumsum([len(inputs[index].encode()) for index in batch.indexes])
    shares = np.diff(np.round(ends * (tokens / ends[-1])), prepend=0).astype(np.uint32)
    uncut = np.zeros(len(vectors), bool)
    return Encoded(spec, np.array(batch.indexes), finish(spec, vectors), shares, uncut)
