"""One tokenizer for all of a graph's encoders, and its tokens as each of them reads them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from embedcache.encoders.transformer.portable import PROBES, NotPortable


def limit_of(tokenizer: Tokenizer) -> float:
    return tokenizer.truncation["max_length"] if tokenizer.truncation else math.inf


def shared_tokenizer(tokenizers: Sequence[Tokenizer]) -> Tokenizer:
    """The one with the widest window. They may differ in nothing else."""

    def behaviour(tokenizer: Tokenizer) -> Any:
        whole = Tokenizer.from_str(tokenizer.to_str())
        whole.no_truncation()
        return whole.get_vocab(), [whole.encode(text).ids for text in PROBES]

    first, *others = map(behaviour, tokenizers)
    if any(each != first for each in others):
        raise NotPortable("its encoders have different tokenizers or prompts")
    return max(tokenizers, key=limit_of)


def token_arrays(tokenizer: Tokenizer, rows: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """The graph's inputs, in their order. Each row has one text, or two."""
    sides = [tokenizer.encode_batch(list(texts)) for texts in zip(*rows, strict=True)]
    return [
        np.array([getattr(each, name) for each in side], np.int64)
        for side in sides
        for name in ("ids", "attention_mask")
    ]


def interleaved(sides: Sequence[Tensor]) -> Tensor:
    """A pair's two texts as rows of one batch, so that the graph holds its encoder once."""
    if len(sides) == 1:
        return sides[0]
    width = torch.sym_max(*(each.shape[1] for each in sides))
    padded = [nn.functional.pad(each, (0, width - each.shape[1])) for each in sides]
    return torch.stack(padded, dim=1).flatten(0, 1)


class Window:
    """Truncates the shared tokenizer's tokens for an encoder with a narrower window."""

    def __init__(self, own: Tokenizer, shared: Tokenizer) -> None:
        self._limit = int(limit_of(own)) if limit_of(own) < limit_of(shared) else None
        self._closing = own.encode("a").sequence_ids[::-1].index(0)  # Special tokens, which stay.

    def __call__(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self._limit is None:
            return ids, mask
        places = torch.arange(torch.sym_min(self._limit, ids.shape[1]))
        excess = (mask.sum(dim=1, keepdim=True) - self._limit).clamp(min=0)
        sources = places + excess * (places >= self._limit - self._closing)
        return ids.gather(1, sources), mask.gather(1, sources)
