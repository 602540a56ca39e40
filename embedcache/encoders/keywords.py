"""`SentenceTransformer.encode`'s ways of being called, which the cache and the client share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from embedcache.errors import UsageError
from embedcache.keys import Span, Text, as_texts


def as_list(texts: Text | Iterable[Text]) -> list[Text]:
    if isinstance(texts, str | Span):
        return [texts]
    return texts if isinstance(texts, list) else list(as_texts(texts))


def check_keywords(output_value: str | None, precision: str) -> None:
    if output_value != "sentence_embedding" or precision != "float32":
        raise UsageError(
            f"output_value={output_value!r} with precision={precision!r} is not supported: "
            "only float32 sentence vectors are cached."
        )


def as_requested(
    vectors: np.ndarray, texts: object, to_numpy: bool = True, to_tensor: bool = False
) -> Any:
    """One text gives one vector, and tensors are given to those who ask."""
    single = isinstance(texts, str | Span)
    if to_numpy and not to_tensor:
        return vectors[0] if single else vectors
    import torch

    tensor = torch.from_numpy(vectors)
    return tensor[0] if single else tensor if to_tensor else list(tensor)
