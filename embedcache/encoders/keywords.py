"""`SentenceTransformer.encode`'s ways of being called, which the cache and the client share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from embedcache.errors import UsageError
from embedcache.keys import Span, Text, as_texts
from embedcache.spec import Options, Origin, own_tasks


def as_list(texts: Text | Iterable[Text]) -> list[Text]:
    if isinstance(texts, str | Span):
        return [texts]
    return texts if isinstance(texts, list) else list(as_texts(texts))


def check_keywords(
    output_value: str | None,
    precision: str | None,
    device: object,
    pool: object,
    unknown: Iterable[str],
) -> None:
    if output_value != "sentence_embedding" or precision not in ("float32", None):
        raise UsageError(
            f"output_value={output_value!r} with precision={precision!r} is not supported: "
            "only float32 sentence vectors are cached."
        )
    if pool is not None or isinstance(device, list | tuple):
        raise UsageError(
            "encode takes one device and no pool; use embedcache.build(device='cuda:0,cuda:1')."
        )
    if names := ", ".join(unknown):
        raise UsageError(f"encode takes no keyword {names}; drop it.")


def the_texts(*aliases: Any) -> Any:
    """sentence-transformers calls the first argument `inputs`, and has called it `sentences`."""
    given = [each for each in aliases if each is not None]
    if len(given) != 1:
        raise UsageError("give the texts once: as the first argument, `inputs` or `sentences`.")
    return given[0]


def for_task(task: str, origin: Origin, options: Options) -> Options:
    """A task picks a route or a token limit but no prompt, whereas a prompt's name picks all."""
    if options.prompt_name == task:
        return options
    routes, limits = origin.routes or {}, origin.limits or {}
    special = own_tasks(origin)
    asked = origin.default_prompt if options.prompt is None else options.prompt
    if options.prompt_name is not None:
        asked = origin.prompts.get(options.prompt_name, "")
    if options.prompt_name in special:  # Its route and its limit are another task's.
        options = replace(options, prompt=asked, prompt_name=None)
    # A record without token ids does not list routes either, and a Router has no layers.
    unsure = origin.kind == "transformer" and not (origin.layers or origin.token_ids)
    is_plain = task not in special and (not special or task in ("query", "document"))
    if is_plain and not unsure:
        return options
    is_known = options.prompt_name is None or options.prompt_name in origin.prompts
    if is_known and origin.prompts.get(task) == asked:
        return replace(options, prompt=None, prompt_name=task)
    if task in limits and task not in routes:
        return replace(options, max_tokens=options.max_tokens or limits[task])
    raise UsageError(
        f"{origin.name} is cached for task={task!r} only with its own prompt of that name; "
        "call encode_query or encode_document with no prompt."
    )


def as_requested(
    vectors: np.ndarray,
    texts: object,
    to_numpy: bool = True,
    to_tensor: bool = False,
    device: Any = None,
) -> Any:
    """One text gives one vector, and tensors are given to those who ask."""
    single = isinstance(texts, str | Span)
    if to_numpy and not to_tensor:
        return vectors[0] if single else vectors
    import torch

    tensor = torch.from_numpy(vectors).to(device or "cpu")
    return tensor[0] if single else tensor if to_tensor else list(tensor)
