"""A client of `embedcache serve` that is called as a `Cache` is."""

from __future__ import annotations

import json
import random
import time
from base64 import b64decode
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from embedcache.encoders.base import unit
from embedcache.encoders.keywords import as_list, as_requested, check_keywords, the_texts
from embedcache.errors import EmbedcacheError, InputError, MissingVectors, UsageError, require
from embedcache.forks import per_process
from embedcache.keys import Span, Text, serialise, text_of

_RETRIED = (429, 502, 503, 504)
_BATCH_CHARS = 500_000  # Even at twelve bytes a character, within the service's default limit.


class Client:
    """Splits large calls, and retries when the service is busy or out of reach."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        model: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 120.0,
        retries: int = 5,
        batch_size: int = 256,
    ) -> None:
        self._httpx = require("httpx", "service")
        headers = {"content-type": "application/json"}
        if api_key:
            headers["authorization"] = f"Bearer {api_key}"
        self._http = per_process(
            lambda: self._httpx.Client(base_url=url, headers=headers, timeout=timeout)
        )
        self._model, self._retries, self._batch_size = model, retries, batch_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http().close()

    def get(self, texts: Text | Iterable[Text]) -> np.ndarray:
        """As `Cache.get`: a miss raises `MissingVectors`."""
        return as_requested(self._vectors(as_list(texts), {"cached_only": True}), texts)

    def encode(
        self,
        texts: Text | Iterable[Text] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        output_value: str | None = "sentence_embedding",
        precision: str | None = "float32",
        inputs: Text | Iterable[Text] | None = None,
        sentences: Text | Iterable[Text] | None = None,
        device: Any = None,
        task: str | None = None,
        pool: None = None,
        chunk_size: int | None = None,
        **unknown: Any,
    ) -> Any:
        """As `Cache.encode`, but a prompt must be one that the model names.

        `device` only holds the tensors. The service decides what it keeps, so there is no `keep`.
        """
        texts = the_texts(texts, inputs, sentences)
        check_keywords(output_value, precision, device, pool, unknown)
        if task is not None and task != prompt_name:
            self._check_task(task, prompt_name)
        if prompt is not None:
            raise UsageError(
                "the service takes no prompt text; use prompt_name, or serve --prompt."
            )
        vectors = self._vectors(as_list(texts), {"prompt_name": prompt_name})
        if truncate_dim is not None and not 1 <= truncate_dim <= vectors.shape[1]:
            raise UsageError(f"truncate_dim is {truncate_dim}; use 1 to {vectors.shape[1]}.")
        vectors = np.ascontiguousarray(vectors[:, :truncate_dim])
        vectors = unit(vectors) if normalize_embeddings else vectors
        return as_requested(vectors, texts, convert_to_numpy, convert_to_tensor, device)

    def encode_query(
        self,
        texts: Text | Iterable[Text] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        **keywords: Any,
    ) -> Any:
        """As `encode`, with the model's own prompt or route for queries, if it has one."""
        return self.encode(texts, self._role("query", prompt_name), prompt, **keywords)

    def encode_document(
        self,
        texts: Text | Iterable[Text] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        **keywords: Any,
    ) -> Any:
        """As `encode`, with the model's own prompt or route for documents, if it has one."""
        return self.encode(texts, self._role("document", prompt_name), prompt, **keywords)

    def _role(self, role: str, prompt_name: str | None) -> str | None:
        """The name of the prompt that gives this role's vectors."""
        if not prompt_name:
            return role if role in self._about["prompt_roles"] else None
        if prompt_name != role and {role, prompt_name} & {*self._about.get("tasks", ())}:
            raise UsageError(
                f"the service takes the prompt {prompt_name!r} only with its own route and token "
                f"limit, which are not those of a {role}; drop prompt_name."
            )
        return prompt_name

    def _check_task(self, task: str, prompt_name: str | None) -> None:
        if task not in ("query", "document") or task in self._about["prompt_roles"]:
            raise UsageError(
                f"the service takes task={task!r} only with the model's own prompt of that name; "
                "call encode_query or encode_document."
            )
        self._role(task, prompt_name)

    @cached_property
    def _about(self) -> dict[str, Any]:
        """The answer to no texts, which says what the model does for queries and documents."""
        status, answer = self._post({"model": self._model, "texts": []})
        if status != 200:  # Not remembered, or later calls would go without their prompts.
            raise EmbedcacheError(f"the service answered {status}: {_message(answer)}")
        return answer

    def _vectors(self, texts: list[Text], fields: dict[str, Any]) -> np.ndarray:
        serialise(texts, spans=False)  # Names a bad text by its place in the whole call.
        blocks, missing = [], []
        waiting = list(self._batches(texts))[::-1]
        while waiting:
            batch = waiting.pop()
            items = [vars(texts[i]) if isinstance(texts[i], Span) else texts[i] for i in batch]
            status, answer = self._post({"model": self._model, "texts": items, **fields})
            error = answer.get("error") or {}
            if status == 200:
                block = np.frombuffer(b64decode(answer["vectors"]), "<f4")
                blocks.append(block.reshape(len(batch), answer["dim"]))
            elif error.get("code") == "not_cached":
                missing += [batch[index] for index in answer["missing"]]
            elif len(batch) > 1 and (status == 413 or error.get("code") == "too_many_inputs"):
                waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            else:
                kind = InputError if status in (400, 413) else EmbedcacheError
                raise kind(
                    f"the service answered {status} to the texts from {batch.start} on: "
                    f"{_message(answer)}"
                )
        if missing:
            raise MissingVectors(
                f"{len(missing)} of {len(texts)} texts are not cached, first text {missing[0]}.",
                missing,
            )
        return np.concatenate(blocks)

    def _batches(self, texts: list[Text]) -> Iterator[range]:
        start = size = 0
        for index, text in enumerate(texts):
            size += len(text_of(text))
            if index > start and (index - start == self._batch_size or size > _BATCH_CHARS):
                yield range(start, index)
                start, size = index, len(text_of(text))
        yield range(start, len(texts))

    def _post(self, body: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        for attempt in range(self._retries + 1):
            if attempt:
                time.sleep(min(8.0, 0.25 * 2**attempt) * random.uniform(0.5, 1))
            try:
                response = self._http().post("/vectors", content=json.dumps(body))
            except self._httpx.TransportError as error:
                reason = type(error).__name__
                continue
            if response.status_code not in _RETRIED:
                is_json = response.headers.get("content-type") == "application/json"
                return response.status_code, response.json() if is_json else {}
            reason = f"status {response.status_code}"
        raise EmbedcacheError(
            f"no answer from {self._http().base_url} in {self._retries + 1} tries ({reason}); "
            "check that the service runs, or raise timeout and retries."
        )


def _message(answer: dict[str, Any]) -> str:
    return str((answer.get("error") or {}).get("message", "is this an embedcache service?"))
