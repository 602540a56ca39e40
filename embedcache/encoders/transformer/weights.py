"""The weights of a BERT-like model in one plain form. Foreign names live only here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedcache.encoders.transformer.batch import Batch

_FAMILIES = ("BertModel", "RobertaModel", "XLMRobertaModel", "MPNetModel")


class Affine(NamedTuple):
    weight: Tensor  # (in, out) for a product, (width,) for a layer norm
    bias: Tensor


class Layer(NamedTuple):
    qkv: Affine
    attention_out: Affine
    attention_norm: Affine
    up: Affine
    down: Affine
    output_norm: Affine


@dataclass(frozen=True)
class Weights:
    words: Tensor
    positions: Tensor  # With the first token type's vector added.
    embedding_norm: Affine
    layers: list[Layer]
    heads: int
    eps: float
    pad_id: int | None  # Set where positions count from it and pass over it, as in RoBERTa.
    relative_bias: Tensor | None  # (heads, longest, longest), in MPNet

    def to(self, device: torch.device, dtype: torch.dtype) -> Weights:
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype)

        return Weights(
            move(self.words),
            move(self.positions),
            _each(move, self.embedding_norm),
            [Layer(*(_each(move, part) for part in layer)) for layer in self.layers],
            self.heads,
            self.eps,
            self.pad_id,
            None if self.relative_bias is None else move(self.relative_bias),
        )

    def position_ids(self, batch: Batch) -> np.ndarray:
        real = np.ones(len(batch.ids), bool) if self.pad_id is None else batch.ids != self.pad_id
        seen = np.r_[0, np.cumsum(real)]
        counts = seen[1:] - np.repeat(seen[batch.bounds[:-1]], batch.lengths)
        return counts - 1 if self.pad_id is None else counts * real + self.pad_id


def _each(function: Callable[[Tensor], Tensor], part: Affine) -> Affine:
    return Affine(function(part.weight), function(part.bias))


def is_known(model: Any) -> bool:
    config = model.config
    return (
        type(model).__name__ in _FAMILIES
        and type(model).__module__.startswith("transformers.")
        and config.hidden_act == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
        and not getattr(model, "_hf_peft_config_loaded", False)
    )


def position_limit(model: Any) -> int | None:
    """The longest input that the model can take."""
    limit = getattr(model.config, "max_position_embeddings", None)
    if not isinstance(limit, int) or limit <= 0:
        return None
    pad_id = _pad_id(model)
    return limit if pad_id is None else limit - pad_id - 1


def _pad_id(model: Any) -> int | None:
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    return getattr(table, "padding_idx", None)


@torch.no_grad()
def extract(model: Any) -> Weights:
    embeddings = model.embeddings
    positions = embeddings.position_embeddings.weight.detach()
    if hasattr(embeddings, "token_type_embeddings"):
        positions = positions + embeddings.token_type_embeddings.weight[0]
    bias = None
    if hasattr(model.encoder, "relative_attention_bias"):
        bias = model.encoder.compute_position_bias(torch.empty(1, len(positions), 0))[0]
    return Weights(
        embeddings.word_embeddings.weight.detach(),
        positions,
        _norm(embeddings.LayerNorm),
        [_layer(layer) for layer in model.encoder.layer],
        model.config.num_attention_heads,
        model.config.layer_norm_eps,
        _pad_id(model),
        bias,
    )


def _layer(layer: Any) -> Layer:
    block = layer.attention
    if hasattr(block, "attn"):
        qkv, out, norm = (block.attn.q, block.attn.k, block.attn.v), block.attn.o, block.LayerNorm
    else:
        qkv = (block.self.query, block.self.key, block.self.value)
        out, norm = block.output.dense, block.output.LayerNorm
    return Layer(
        _product(*qkv),
        _product(out),
        _norm(norm),
        _product(layer.intermediate.dense),
        _product(layer.output.dense),
        _norm(layer.output.LayerNorm),
    )


def _product(*linears: Any) -> Affine:
    if len(linears) == 1:  # A view, so that the reference model and ours share their memory.
        return Affine(linears[0].weight.detach().t(), linears[0].bias.detach())
    weight = torch.cat([linear.weight for linear in linears]).t()
    return Affine(weight, torch.cat([linear.bias for linear in linears]))


def _norm(norm: Any) -> Affine:
    return Affine(norm.weight.detach(), norm.bias.detach())
