"""Qwen3: a causal decoder with rotary positions, grouped keys and RMS norms."""

from __future__ import annotations

from typing import Any

from torch.nn.functional import silu

from embedcache.encoders.transformer.weights import CAUSAL, Layer, Parameters, Weights

CLASSES = ("Qwen3Model",)


def matches(config: dict[str, Any]) -> bool:
    return (
        config["hidden_act"] == "silu"
        and config["rope_parameters"]["rope_type"] == "default"
        and set(config["layer_types"]) == {"full_attention"}
        and config.get("is_causal", True)
    )


def read(config: dict[str, Any], parameters: Parameters) -> Weights:
    def layer(at: str) -> Layer:
        return Layer(
            attention_norm=parameters.affine(f"{at}.input_layernorm"),
            qkv=parameters.affine(*(f"{at}.self_attn.{name}_proj" for name in "qkv")),
            query_norm=parameters.affine(f"{at}.self_attn.q_norm"),
            key_norm=parameters.affine(f"{at}.self_attn.k_norm"),
            rope_theta=config["rope_parameters"]["rope_theta"],
            reach=CAUSAL,
            attention_out=parameters.affine(f"{at}.self_attn.o_proj"),
            feed_forward_norm=parameters.affine(f"{at}.post_attention_layernorm"),
            up=parameters.affine(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"),
            down=parameters.affine(f"{at}.mlp.down_proj"),
        )

    return Weights(
        words=parameters["embed_tokens.weight"],
        layers=[layer(f"layers.{n}") for n in range(config["num_hidden_layers"])],
        final_norm=parameters.affine("norm"),
        heads=config["num_attention_heads"],
        key_heads=config["num_key_value_heads"],
        eps=config["rms_norm_eps"],
        rms_norm=True,
        gate=silu,
    )
