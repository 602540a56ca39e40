"""Self-attention over packed windows, in the form that suits each device."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from embedcache.encoders.transformer.batch import Batch, send
from embedcache.encoders.transformer.weights import CAUSAL, Reach, Weights

# Queries, keys and values, each (tokens, heads, head width), to the shape of the queries.
Attend = Callable[[Tensor, Tensor, Tensor, Reach], Tensor]
# From a batch, its device, and the model's relative position bias there, if it has one.
Attention = Callable[[Batch, torch.device, Tensor | None], Attend]


def choose(weights: Weights, device: torch.device, dtype: torch.dtype) -> Attention:
    return by_length if device.type == "cpu" else with_dropout(weights, device, dtype)


def with_dropout(
    weights: Weights, device: torch.device, dtype: torch.dtype
) -> Callable[..., Attend]:
    """The best of the forms that take `dropout`, as fine-tuning needs."""
    fits = weights.relative_bias is None and weights.head_width in range(8, 257, 8)
    return variable_length if fits and dtype != torch.float32 and has_flash(device) else padded


def has_flash(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def by_length(batch: Batch, device: torch.device, bias: Tensor | None) -> Attend:
    """Windows come sorted, so each run of equal lengths is a dense batch as it lies."""
    runs, start = [], 0
    for length, group in groupby(filter(None, batch.lengths.tolist())):
        end = start + length * len(list(group))
        runs.append((start, end, length))
        start = end

    @cache
    def mask(length: int, reach: Reach) -> Tensor | None:
        if bias is not None:
            return bias[None, :, :length, :length].contiguous()
        return None if reach == CAUSAL else _within(reach, length, device)

    def attend(q: Tensor, k: Tensor, v: Tensor, reach: Reach) -> Tensor:
        q, k, v = (each.transpose(0, 1) for each in (q, k, v))
        parts = []
        for start, end, length in runs:
            mixed = scaled_dot_product_attention(
                _dense(q, start, end, length),
                _dense(k, start, end, length),
                _dense(v, start, end, length),
                mask(length, reach),
                is_causal=reach == CAUSAL,
            )
            parts.append(mixed.transpose(1, 2).flatten(0, 1))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    return attend


def _dense(heads_first: Tensor, start: int, end: int, length: int) -> Tensor:
    """A view (windows, heads, length, width) of some tokens, made in one call for speed."""
    (heads, _, width), (head, token, channel) = heads_first.shape, heads_first.stride()
    return heads_first.as_strided(
        ((end - start) // length, heads, length, width),
        (length * token, head, token, channel),
        int(heads_first.storage_offset()) + start * token,
    )


def padded(batch: Batch, device: torch.device, bias: Tensor | None, dropout: float = 0) -> Attend:
    """One kernel for the batch. Only attention sees the padding; the linear layers never do."""
    count, longest = batch.mask.shape
    spread = send(batch.spread.ravel(), device)
    real = send(np.flatnonzero(batch.mask), device)
    is_key = send(batch.mask, device)[:, None, None, :]

    @cache
    def mask(reach: Reach, dtype: torch.dtype) -> Tensor:
        within = _within(reach, longest, device)
        allowed = is_key if within is None else is_key & within
        added = torch.where(allowed, 0.0, -torch.inf).to(dtype)
        return added if bias is None else added + bias[:, :longest, :longest].to(dtype)

    def attend(q: Tensor, k: Tensor, v: Tensor, reach: Reach) -> Tensor:
        q, k, v = (
            each.index_select(0, spread).unflatten(0, (count, longest)).transpose(1, 2)
            for each in (q, k, v)
        )
        mixed = scaled_dot_product_attention(q, k, v, mask(reach, q.dtype), dropout)
        return mixed.transpose(1, 2).flatten(0, 1).index_select(0, real)

    return attend


def variable_length(
    batch: Batch, device: torch.device, bias: Tensor | None, dropout: float = 0
) -> Attend:
    """FlashAttention straight over the packed tokens.

    Torch's `varlen_attn` may take cuDNN in its place, which plans anew for each shape.
    """
    bounds = send(batch.bounds.astype(np.int32), device)
    longest = int(batch.lengths.max())

    def attend(q: Tensor, k: Tensor, v: Tensor, reach: Reach) -> Tensor:
        mixed: Tensor = torch.ops.aten._flash_attention_forward(
            *(q, k, v, bounds, bounds, longest, longest, dropout, reach == CAUSAL, False),
            window_size_left=reach[0],
            window_size_right=reach[1],
        )[0]
        return mixed

    return attend


def _within(reach: Reach, length: int, device: torch.device) -> Tensor | None:
    """bool (query, key), or None where every token reaches every other."""
    left, right = (length if side < 0 else side for side in reach)
    if min(left, right) >= length - 1:
        return None
    return torch.ones(length, length, dtype=torch.bool, device=device).tril_(right).triu_(-left)
