"""The tuned forward pass: no padding, one fused QKV product, no layer above the last one read."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from embedcache.encoders.transformer import attention
from embedcache.encoders.transformer.batch import Batch, Picks, View, average, send
from embedcache.encoders.transformer.weights import Affine, Weights

_BUDGETS = {"cpu": 4096, "cuda": 65536}


class Packed:
    same_length = False

    def __init__(self, weights: Weights, head: Callable[[Tensor], Tensor]) -> None:
        """`head` is what the model does to its pooled vector, such as a dense layer."""
        self.weights = weights
        self.device = weights.words.device
        self.attention = attention.choose(weights)
        self.budget = _BUDGETS.get(weights.words.device.type, 8192)
        self.padded = self.attention is attention.padded
        self.head = head

    @torch.inference_mode()
    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        results = {}
        for layer, hidden in enumerate(self.states(batch)):
            for view in picks:
                if view.layer == layer:
                    pooled = average(hidden, batch, picks[view])
                    results[view] = self.head(pooled) if view.pool == "model" else pooled
            if len(results) == len(picks):
                break
        return results

    def embed(self, batch: Batch) -> Tensor:
        weights, device = self.weights, self.weights.words.device
        hidden = weights.words.index_select(0, send(batch.ids, device))
        hidden += weights.positions.index_select(0, send(weights.position_ids(batch), device))
        return self._norm(hidden, weights.embedding_norm)

    def states(
        self, batch: Batch, observe: Callable[[Tensor], object] = lambda _: None
    ) -> Iterator[Tensor]:
        """Yield (tokens, width) for layer 0, the embeddings, and up. Each is then overwritten.

        `observe` is shown the input of each of a layer's four products, in order.
        """
        weights = self.weights
        hidden = self.embed(batch)
        yield hidden
        attend = self.attention(batch, weights)
        tokens, width = hidden.shape
        # Reused by every layer: on a CPU, fresh memory costs as much as a small product.
        qkv = hidden.new_empty(tokens, 3 * width)
        wide = hidden.new_empty(tokens, len(weights.layers[0].up.bias))
        for layer in weights.layers:
            observe(hidden)
            torch.addmm(layer.qkv.bias, hidden, layer.qkv.weight, out=qkv)
            mixed = attend(qkv.view(tokens, 3, weights.heads, -1)).reshape(tokens, width)
            observe(mixed)
            hidden.add_(layer.attention_out.bias).addmm_(mixed, layer.attention_out.weight)
            hidden = self._norm(hidden, layer.attention_norm)
            observe(hidden)
            torch.ops.aten.gelu_(torch.addmm(layer.up.bias, hidden, layer.up.weight, out=wide))
            observe(wide)
            hidden.add_(layer.down.bias).addmm_(wide, layer.down.weight)
            hidden = self._norm(hidden, layer.output_norm)
            yield hidden

    def _norm(self, hidden: Tensor, norm: Affine) -> Tensor:
        return layer_norm(hidden, hidden.shape[-1:], norm.weight, norm.bias, self.weights.eps)
