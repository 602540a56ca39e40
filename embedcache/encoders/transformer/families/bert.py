"""BERT, RoBERTa and XLM-R."""

from __future__ import annotations

from typing import Any

from embedcache.encoders.transformer.weights import Layer, Parameters, Weights

CLASSES = ("BertModel", "RobertaModel", "XLMRobertaModel")


def matches(config: dict[str, Any]) -> bool:
    return (
        config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def read(config: dict[str, Any], parameters: Parameters) -> Weights:
    def layer(at: str) -> Layer:
        qkv = (f"{at}.attention.self.{name}" for name in ("query", "key", "value"))
        return Layer(
            qkv=parameters.affine(*qkv),
            attention_out=parameters.affine(f"{at}.attention.output.dense"),
            attention_norm=parameters.affine(f"{at}.attention.output.LayerNorm"),
            up=parameters.affine(f"{at}.intermediate.dense"),
            down=parameters.affine(f"{at}.output.dense"),
            feed_forward_norm=parameters.affine(f"{at}.output.LayerNorm"),
        )

    first_type = parameters["embeddings.token_type_embeddings.weight"][0]
    return Weights(
        words=parameters["embeddings.word_embeddings.weight"],
        positions=parameters["embeddings.position_embeddings.weight"] + first_type,
        pad_id=None if config["model_type"] == "bert" else config["pad_token_id"],
        embedding_norm=parameters.affine("embeddings.LayerNorm"),
        layers=[layer(f"encoder.layer.{n}") for n in range(config["num_hidden_layers"])],
        heads=config["num_attention_heads"],
        key_heads=config["num_attention_heads"],
        eps=config["layer_norm_eps"],
    )
