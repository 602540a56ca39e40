"""Self-attention over packed windows, in the form that suits each device."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from embedcache.encoders.transformer.batch import Batch, send
from embedcache.encoders.transformer.weights import Weights

# (tokens, 3, heads, head width) to (tokens, heads, head width)
Attend = Callable[[Tensor], Tensor]
Attention = Callable[[Batch, Weights], Attend]


def choose(weights: Weights) -> Attention:
    device, dtype = weights.words.device, weights.words.dtype
    if device.type == "cpu":
        return by_length
    head_width = weights.words.shape[1] // weights.heads
    if (
        device.type == "cuda"
        and dtype != torch.float32
        and weights.relative_bias is None
        and head_width % 8 == 0
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    ):
        return variable_length
    return padded


def by_length(batch: Batch, weights: Weights) -> Attend:
    """Windows come sorted, so each run of equal lengths is a dense batch as it lies."""
    runs, start = [], 0
    for length, group in groupby(batch.lengths.tolist()):
        end = start + length * len(list(group))
        runs.append((start, end, length, relative_bias(weights, length)))
        start = end

    def attend(qkv: Tensor) -> Tensor:
        parts = []
        for start, end, length, bias in runs:
            q, k, v = qkv[start:end].unflatten(0, (-1, length)).permute(2, 0, 3, 1, 4)
            parts.append(scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(0, 1))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    return attend


def padded(batch: Batch, weights: Weights) -> Attend:
    """One kernel for the batch. Only attention sees the padding; the products never do."""
    device, dtype = weights.words.device, weights.words.dtype
    count, longest = batch.mask.shape
    spread = send(batch.spread.ravel(), device)
    real = send(np.flatnonzero(batch.mask), device)
    mask = send(np.where(batch.mask, 0, -np.inf).astype(np.float32), device).to(dtype)
    mask = mask[:, None, None, :]
    if (bias := relative_bias(weights, longest)) is not None:
        mask = mask + bias

    def attend(qkv: Tensor) -> Tensor:
        q, k, v = qkv.index_select(0, spread).unflatten(0, (count, longest)).permute(2, 0, 3, 1, 4)
        mixed = scaled_dot_product_attention(q, k, v, mask)
        return mixed.transpose(1, 2).flatten(0, 1).index_select(0, real)

    return attend


def variable_length(batch: Batch, weights: Weights) -> Attend:
    """FlashAttention straight over the packed tokens."""
    try:
        from torch.nn.attention.varlen import varlen_attn
    except ImportError:
        return padded(batch, weights)
    bounds = send(batch.bounds.astype(np.int32), weights.words.device)
    longest = int(batch.lengths.max())

    def attend(qkv: Tensor) -> Tensor:
        mixed = varlen_attn(qkv[:, 0], qkv[:, 1], qkv[:, 2], bounds, bounds, longest, longest)
        assert isinstance(mixed, Tensor)
        return mixed

    return attend


def relative_bias(weights: Weights, length: int) -> Tensor | None:
    if weights.relative_bias is None:
        return None
    return weights.relative_bias[None, :, :length, :length].contiguous()
