"""MPNet: BERT with a learned bias for the distance between two tokens."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from embedcache.encoders.transformer.weights import Layer, Parameters, Weights

CLASSES = ("MPNetModel",)


def matches(config: dict[str, Any]) -> bool:
    return bool(config["hidden_act"] == "gelu")


def read(config: dict[str, Any], parameters: Parameters) -> Weights:
    def layer(at: str) -> Layer:
        return Layer(
            qkv=parameters.affine(*(f"{at}.attention.attn.{name}" for name in "qkv")),
            attention_out=parameters.affine(f"{at}.attention.attn.o"),
            attention_norm=parameters.affine(f"{at}.attention.LayerNorm"),
            up=parameters.affine(f"{at}.intermediate.dense"),
            down=parameters.affine(f"{at}.output.dense"),
            feed_forward_norm=parameters.affine(f"{at}.output.LayerNorm"),
        )

    positions = parameters["embeddings.position_embeddings.weight"]
    return Weights(
        words=parameters["embeddings.word_embeddings.weight"],
        positions=positions,
        pad_id=1,
        relative_bias=parameters["encoder.relative_attention_bias.weight"]
        .T[:, _buckets(len(positions))]
        .contiguous(),
        embedding_norm=parameters.affine("embeddings.LayerNorm"),
        layers=[layer(f"encoder.layer.{n}") for n in range(config["num_hidden_layers"])],
        heads=config["num_attention_heads"],
        key_heads=config["num_attention_heads"],
        eps=config["layer_norm_eps"],
    )


def _buckets(length: int) -> Tensor:
    """(query, key): 16 buckets each way, exact below a distance of 8 and logarithmic up to 128."""
    offset = torch.arange(length) - torch.arange(length)[:, None]
    distance = offset.abs()
    far = 8 + (torch.log(distance.clamp(min=8) / 8) / math.log(128 / 8) * 8).long()
    return torch.where(distance < 8, distance, far.clamp(max=15)) + 16 * (offset > 0)
