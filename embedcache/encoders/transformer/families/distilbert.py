"""DistilBERT."""

from __future__ import annotations

from typing import Any

from embedcache.encoders.transformer.weights import Layer, Parameters, Weights

CLASSES = ("DistilBertModel",)


def matches(config: dict[str, Any]) -> bool:
    return bool(config["activation"] == "gelu")


def read(config: dict[str, Any], parameters: Parameters) -> Weights:
    def layer(at: str) -> Layer:
        return Layer(
            qkv=parameters.affine(*(f"{at}.attention.{name}_lin" for name in "qkv")),
            attention_out=parameters.affine(f"{at}.attention.out_lin"),
            attention_norm=parameters.affine(f"{at}.sa_layer_norm"),
            up=parameters.affine(f"{at}.ffn.lin1"),
            down=parameters.affine(f"{at}.ffn.lin2"),
            feed_forward_norm=parameters.affine(f"{at}.output_layer_norm"),
        )

    return Weights(
        words=parameters["embeddings.word_embeddings.weight"],
        positions=parameters["embeddings.position_embeddings.weight"],
        embedding_norm=parameters.affine("embeddings.LayerNorm"),
        layers=[layer(f"transformer.layer.{n}") for n in range(config["n_layers"])],
        heads=config["n_heads"],
        key_heads=config["n_heads"],
        eps=1e-12,
    )
