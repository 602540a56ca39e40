"""The tuned forward pass: no padding, one fused QKV product, no layer above the last one read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear, normalize, rms_norm

from embedcache.encoders.transformer import attention
from embedcache.encoders.transformer.batch import (
    Batch,
    Budget,
    Picks,
    View,
    average,
    positions_of,
    send,
)
from embedcache.encoders.transformer.linear import Linear, Plain
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.weights import Affine, Layer, Weights

CPU_BUDGET = 2048
_BUDGETS = {"cpu": CPU_BUDGET, "cuda": 65536}
# glibc gives a freed block back to the system, and each page of the next one then costs a fault,
# unless it has once freed a larger block. That holds up to 32 MiB.
_REUSED_BYTES = 31 << 20


class Dense(NamedTuple):
    """A module that follows the pooling."""

    linear: Affine
    activation: str  # A class in torch.nn.
    residual: Tensor | None  # The matrix by which its input is added to its output.


Head = Sequence[Dense | None]  # None scales to unit length.


class Packed:
    same_length = False

    def __init__(
        self,
        weights: Weights,
        head: Head,
        device: torch.device,
        dtype: torch.dtype,
        make_linear: Callable[[Affine], Linear] | None = None,
        attend: attention.Attention | None = None,
        norm: Callable[[Tensor, Affine, float, bool], Tensor] | None = None,
        attention_dtype: torch.dtype | None = None,
    ) -> None:
        """`dtype` is that of the residual stream, the norms and, by default, attention."""

        def move(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else tensor.to(device, dtype)

        def move_norm(norm: Affine | None) -> Affine | None:
            return norm and Affine(norm.weight.to(device, dtype), move(norm.bias))

        def with_norms_moved(layer: Layer) -> Layer:
            names = (name for name in Layer._fields if name.endswith("_norm"))
            return layer._replace(**{n: move_norm(getattr(layer, n)) for n in names})  # type: ignore[arg-type]

        make_linear = make_linear or (lambda part: Plain(part, device, dtype))
        self.linears = [list(map(make_linear, layer.linears)) for layer in weights.layers]
        self._weights = replace(
            weights,
            words=weights.words.to(device, dtype),
            positions=move(weights.positions),
            relative_bias=move(weights.relative_bias),
            embedding_norm=move_norm(weights.embedding_norm),
            final_norm=move_norm(weights.final_norm),
            layers=list(map(with_norms_moved, weights.layers)),
        )
        self._head = head_on(head, device)
        self._attention = attend or attention.choose(weights, device, dtype)
        self._attention_dtype = attention_dtype or dtype
        self._normalise = norm or torch_norm
        self.device, self._dtype = device, dtype
        tokens = _BUDGETS.get(device.type, 8192)
        if device.type == "cpu":
            torch.empty(_REUSED_BYTES, dtype=torch.uint8)
            widest = max(len(part.weight) for part in weights.layers[0].linears)
            tokens = min(tokens, max(512, _REUSED_BYTES * 4 // 5 // (4 * widest)))
        self.budget = Budget(tokens)
        self.padded = self._attention is attention.padded
        # oneDNN compiles and keeps a kernel for each size of batch.
        self.few_sizes = device.type == "cpu" and not self.padded

    @torch.inference_mode()
    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        with default_numerics(self.device.type):
            return self._pooled(batch, picks)

    def _pooled(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        if self.few_sizes:
            batch = batch.rounded_up()
        results = {}
        for layer, hidden in enumerate(self.states(batch)):
            for view in picks:
                if view.layer == layer:
                    pooled = average(hidden, batch, picks[view])
                    results[view] = self._head(pooled) if view.pool == "model" else pooled
            if len(results) == len(picks):
                break
        return results

    def states(self, batch: Batch) -> Iterator[Tensor]:
        """Yield (tokens, width) for layer 0, the embeddings, and up. Each is then overwritten."""
        weights = self._weights
        positions = send(positions_of(batch, weights.pad_id), self.device)
        hidden = weights.words.index_select(0, send(batch.ids, self.device))
        if weights.positions is not None:
            hidden += weights.positions.index_select(0, positions)
        if not len(hidden):  # Only empty texts, under a tokenizer that adds no tokens.
            yield from [hidden] * (len(weights.layers) + 1)
            return
        hidden = self._norm(hidden, weights.embedding_norm)
        yield hidden
        yield from self.layers(batch, hidden)

    def layers(
        self, batch: Batch, hidden: Tensor, start: int = 0, wanted: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Go on from the states of layer `start`. The last layer gives only the `wanted` tokens."""
        weights, last = self._weights, len(self._weights.layers) - 1
        positions = cache(lambda: send(positions_of(batch, weights.pad_id), self.device))
        attend = self._attention(batch, self.device, weights.relative_bias)
        rotation = cache(
            lambda theta: _rotation(positions(), theta, weights.head_width, self._dtype)
        )
        norm_first = weights.final_norm is not None
        for number, layer in enumerate(weights.layers[start:], start):
            qkv, attention_out, up, down = self.linears[number]
            inputs = self._norm(hidden, layer.attention_norm) if norm_first else hidden
            mixed = attend(*self._split(qkv(inputs), layer, rotation), layer.reach)
            if number == last and wanted is not None and len(wanted) < len(hidden):
                hidden, mixed = hidden.index_select(0, wanted), mixed.index_select(0, wanted)
            hidden = attention_out.add_to(hidden, mixed.flatten(1))
            del mixed  # Memory that is freed at once is used again while it is still in the cache.
            if norm_first:
                inputs = self._norm(hidden, layer.feed_forward_norm)
            else:
                inputs = hidden = self._norm(hidden, layer.attention_norm)

            hidden = down.add_to(hidden, self._widen(inputs, up))
            del inputs
            if not norm_first:
                hidden = self._norm(hidden, layer.feed_forward_norm)
            elif number == last:
                hidden = self._norm(hidden, weights.final_norm)
            yield hidden

    def _widen(self, inputs: Tensor, up: Linear) -> Tensor:
        """The first half of the feed-forward block."""
        if self._weights.gate is None:
            return up(inputs, gelu=True)
        activated, multiplier = up(inputs).chunk(2, dim=1)
        return self._weights.gate(activated.contiguous()).mul_(multiplier)

    def _split(
        self, qkv: Tensor, layer: Layer, rotation: Callable[[float], tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, each (tokens, heads, head width)."""
        heads, key_heads = self._weights.heads, self._weights.key_heads
        dtype = self._attention_dtype
        by_head = qkv.to(dtype).view(qkv.shape[0], heads + 2 * key_heads, -1)
        q, k, v = by_head.split_with_sizes([heads, key_heads, key_heads], 1)
        if layer.query_norm is not None:
            q = self._norm(q.to(self._dtype), layer.query_norm).to(dtype)
            k = self._norm(k.to(self._dtype), layer.key_norm).to(dtype)
        if layer.rope_theta is not None:
            q, k = (_rotate(each, *rotation(layer.rope_theta)).to(dtype) for each in (q, k))
        if key_heads != heads:
            k, v = (each.repeat_interleave(heads // key_heads, dim=1) for each in (k, v))
        return q, k, v

    def _norm(self, hidden: Tensor, norm: Affine | None) -> Tensor:
        if norm is None:
            return hidden
        return self._normalise(hidden, norm, self._weights.eps, self._weights.rms_norm)


def torch_norm(hidden: Tensor, norm: Affine, eps: float, rms: bool) -> Tensor:
    if rms:
        return rms_norm(hidden, [hidden.shape[-1]], norm.weight, eps)
    return layer_norm(hidden, hidden.shape[-1:], norm.weight, norm.bias, eps)


def _rotation(
    positions: Tensor, theta: float, width: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Cosines and sines, (tokens, 1, width / 2). The angles need fp32, whatever `dtype` is."""
    frequencies = 1.0 / theta ** (torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None, None] * frequencies
    return angles.cos().to(dtype), angles.sin().to(dtype)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary position embeddings in place, unless a gradient needs the inputs."""
    first, second = heads.chunk(2, dim=2)
    if heads.requires_grad:
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=2)
    carried = first * sin
    first.mul_(cos).addcmul_(second, sin, value=-1)
    torch.addcmul(carried, second, cos, out=second)
    return heads


def head_on(head: Head, device: torch.device) -> Callable[[Tensor], Tensor]:
    modules = [_dense_on(dense, device) if dense else normalize for dense in head]
    return lambda pooled: reduce(lambda vectors, module: module(vectors), modules, pooled)


def _dense_on(dense: Dense, device: torch.device) -> Callable[[Tensor], Tensor]:
    product = Plain(dense.linear, device, torch.float32)
    activation = getattr(torch.nn, dense.activation)().to(device)
    if dense.residual is None:
        return lambda pooled: activation(product(pooled))
    residual = dense.residual.to(device)
    return lambda pooled: activation(product(pooled)) + linear(pooled, residual)
