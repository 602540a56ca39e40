"""ModernBERT: rotary positions, a gated feed-forward block, and local attention in most layers."""

from __future__ import annotations

from typing import Any

from torch.nn.functional import gelu

from embedcache.encoders.transformer.weights import EVERYWHERE, Layer, Parameters, Weights

CLASSES = ("ModernBertModel",)


def matches(config: dict[str, Any]) -> bool:
    ropes = (config["rope_parameters"][kind] for kind in config["layer_types"])
    return config["hidden_activation"] == "gelu" and all(r["rope_type"] == "default" for r in ropes)


def read(config: dict[str, Any], parameters: Parameters) -> Weights:
    def layer(number: int, kind: str) -> Layer:
        at, side = f"layers.{number}", config["local_attention"] // 2
        return Layer(
            attention_norm=parameters.affine(f"{at}.attn_norm") if number else None,
            qkv=parameters.affine(f"{at}.attn.Wqkv"),
            rope_theta=config["rope_parameters"][kind]["rope_theta"],
            reach=(side, side) if kind == "sliding_attention" else EVERYWHERE,
            attention_out=parameters.affine(f"{at}.attn.Wo"),
            feed_forward_norm=parameters.affine(f"{at}.mlp_norm"),
            up=parameters.affine(f"{at}.mlp.Wi"),
            down=parameters.affine(f"{at}.mlp.Wo"),
        )

    return Weights(
        words=parameters["embeddings.tok_embeddings.weight"],
        embedding_norm=parameters.affine("embeddings.norm"),
        layers=[layer(number, kind) for number, kind in enumerate(config["layer_types"])],
        final_norm=parameters.affine("final_norm"),
        heads=config["num_attention_heads"],
        key_heads=config["num_attention_heads"],
        eps=config["norm_eps"],
        gate=gelu,
    )
