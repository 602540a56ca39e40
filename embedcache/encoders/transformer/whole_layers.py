"""The packed path for BERT's kind of layer, each in one call to the compiled kernels.

For one short text, torch's calls would cost more than the arithmetic, so this uses few of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from embedcache.encoders.base import unit
from embedcache.encoders.transformer import fused
from embedcache.encoders.transformer.batch import Batch, Budget, Picks, View, positions_of
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import CPU_BUDGET, Head, head_on
from embedcache.encoders.transformer.weights import Weights


def suits(weights: Weights) -> bool:
    """Whether a norm follows each block, with a table of positions, plain heads and plain GELU."""
    return (
        weights.positions is not None
        and weights.embedding_norm is not None
        and (weights.final_norm, weights.gate, weights.key_heads) == (None, None, weights.heads)
        and all(
            layer.attention_norm and not (layer.query_norm or layer.rope_theta)
            for layer in weights.layers
        )
    )


class WholeLayers:
    device, padded, same_length, few_sizes = torch.device("cpu"), False, False, False

    def __init__(
        self,
        weights: Weights,
        head: Head,
        linears: Sequence[Sequence[fused.OwnProduct]],
        kernels: ModuleType,
        attention_dtype: torch.dtype,
    ) -> None:
        assert weights.positions is not None and weights.embedding_norm is not None
        settings = weights.eps, weights.rms_norm
        self._kernels, self._precision = kernels, fused.PRECISIONS[attention_dtype]
        self._words, self._pad_id = weights.words.detach().numpy(), weights.pad_id
        self._positions = weights.positions.detach().numpy()
        self._norm = fused.norm_arrays(weights.embedding_norm, *settings)
        bias = weights.relative_bias
        self._bias = None if bias is None else bias.detach().numpy()
        self._layers = []
        for layer, own in zip(weights.layers, linears, strict=True):
            norms = filter(None, (layer.attention_norm, layer.feed_forward_norm))
            arrays = [each.arrays for each in own] + [
                fused.norm_arrays(n, *settings) for n in norms
            ]
            self._layers.append(((*arrays, weights.heads), layer.reach))
        self._head = head_on(head, self.device) if any(head) else None
        self._normalises = bool(head)
        self.budget = Budget(CPU_BUDGET)

    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        results = {}
        for layer, hidden in enumerate(self._states(batch)):
            for view in picks:
                if view.layer == layer:
                    results[view] = self._pooled(hidden, batch, picks[view], view.pool == "model")
            if len(results) == len(picks):
                break
        return results

    def states(self, batch: Batch) -> Iterator[Tensor]:
        """Yield (tokens, width) for layer 0, the embeddings, and up. Each is then overwritten."""
        return map(torch.from_numpy, self._states(batch))

    def _states(self, batch: Batch) -> Iterator[np.ndarray]:
        hidden, threads = self._words[batch.ids], torch.get_num_threads()
        hidden += self._positions[positions_of(batch, self._pad_id)]
        self._kernels.norm(self._norm, hidden, hidden, threads)
        yield hidden
        for arrays, reach in self._layers:
            attention = self._precision, batch.bounds, reach, self._bias
            self._kernels.layer(arrays, attention, hidden, threads)
            yield hidden

    def _pooled(self, hidden: np.ndarray, batch: Batch, picks: np.ndarray, whole: bool) -> Tensor:
        """With `whole`, the model's further modules are applied."""
        pooled = np.empty((len(picks), hidden.shape[1]), np.float32)
        picks = np.ascontiguousarray(picks)
        self._kernels.average(hidden, batch.bounds, picks, pooled, torch.get_num_threads())
        if whole and self._head is not None:
            with torch.inference_mode(), default_numerics():
                return self._head(torch.from_numpy(pooled))
        return torch.from_numpy(unit(pooled) if whole and self._normalises else pooled)
