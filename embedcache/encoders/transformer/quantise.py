"""The int8 recipe: one transformer layer as an ONNX graph.

Plain dynamic quantisation ruins models such as XLM-R, where a few channels hold huge values.
So each product's input is centred and smoothed channel by channel, and then scaled token by
token, which also keeps a vector independent of its batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from embedcache.encoders.transformer.weights import Affine, Layer, Weights
from embedcache.errors import require

# Seven bits: without VNNI, x86 adds pairs of products in 16 bits, and eight would saturate.
_WEIGHT_LEVELS = 63
_SMOOTHING = 0.5
_RUNTIME = "com.microsoft"


class _Graph:
    def __init__(self) -> None:
        self.onnx = require("onnx", "int8")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, op: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"v{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, names, [output], **attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def serialise(self, inputs: dict[str, Any], output: str) -> bytes:
        helper = self.onnx.helper

        def value(name: str, dtype: Any) -> Any:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, kind, None)

        values = [value(name, dtype) for name, dtype in inputs.items()]
        graph = helper.make_graph(
            self.nodes, "layer", values, [value(output, "f4")], self.constants
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(
            helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()
        )


def layer_graph(weights: Weights, layer: Layer, samples: Sequence[Tensor]) -> bytes:
    """`samples` are typical inputs of the layer's four products."""
    graph, width = _Graph(), weights.words.shape[1]
    inputs = {"hidden": "f4", "spread": "i8", "real": "i8", "mask": "i4"}
    if weights.relative_bias is not None:
        inputs["bias"] = "f4"

    def add_and_norm(skip: str, result: str, bias: np.ndarray, norm: Affine) -> str:
        parts = (norm.weight.numpy(), norm.bias.numpy(), bias)
        return graph.add(
            "SkipLayerNormalization", result, skip, *parts, epsilon=weights.eps, domain=_RUNTIME
        )

    rows, scale = _quantised(graph, "hidden", samples[0], layer.qkv)
    thirds = map(Affine, layer.qkv.weight.chunk(3, dim=1), layer.qkv.bias.chunk(3))
    products = [_product(graph, rows, scale, samples[0], layer.qkv, third) for third in thirds]
    qkv = [graph.add("Gather", result, "spread") for result, _ in products]
    qkv_bias = np.concatenate([bias for _, bias in products])
    extra = ["bias"] if "bias" in inputs else []
    mixed = graph.add(
        "MultiHeadAttention",
        *qkv,
        qkv_bias,
        "mask",
        *extra,
        num_heads=weights.heads,
        domain=_RUNTIME,
    )
    mixed = graph.add("Gather", graph.add("Reshape", mixed, np.array([-1, width])), "real")

    def linear(name: str, sample: Tensor, part: Affine) -> tuple[str, np.ndarray]:
        return _product(graph, *_quantised(graph, name, sample, part), sample, part, part)

    attended = linear(mixed, samples[1], layer.attention_out)
    hidden = add_and_norm("hidden", *attended, layer.attention_norm)
    wide = graph.add("BiasGelu", *linear(hidden, samples[2], layer.up), domain=_RUNTIME)
    output = add_and_norm(hidden, *linear(wide, samples[3], layer.down), layer.output_norm)
    return graph.serialise(inputs, output)


def _shaping(sample: Tensor, part: Affine) -> tuple[np.ndarray, np.ndarray]:
    """Each input channel's centre, and the factor that moves from it into the weights."""
    inputs, weight = sample.numpy(), part.weight.numpy()
    centre = inputs.mean(axis=0)
    spread = np.abs(inputs - centre).max(axis=0)
    spread = np.maximum(spread, np.median(spread) + 1e-6)  # A quiet channel may wake elsewhere.
    size = np.sqrt(np.square(weight).mean(axis=1))
    size = np.maximum(size, np.median(size) / 16 + 1e-9)
    return centre, spread**_SMOOTHING / size ** (1 - _SMOOTHING)


def _quantised(graph: _Graph, name: str, sample: Tensor, part: Affine) -> tuple[str, str]:
    """Return the input as uint8, and each token's scale."""
    centre, factor = _shaping(sample, part)
    shaped = graph.add("Mul", graph.add("Sub", name, centre), 1 / factor)
    high, low = (graph.add(op, shaped, axes=[1]) for op in ("ReduceMax", "ReduceMin"))
    scale = graph.add("Max", high, graph.add("Neg", low), np.array(1e-12, "f4"))
    rows = graph.add("Div", shaped, scale)
    return graph.add("QuantizeLinear", rows, np.array(1 / 127, "f4"), np.array(128, "u1")), scale


def _product(
    graph: _Graph, rows: str, scale: str, sample: Tensor, whole: Affine, part: Affine
) -> tuple[str, np.ndarray]:
    """Return the product with `part` (some columns of `whole`), and the bias still to be added."""
    centre, factor = _shaping(sample, whole)
    weight = part.weight.numpy() * factor[:, None]
    steps = np.abs(weight).max(axis=0) / _WEIGHT_LEVELS + 1e-12
    whole_numbers = np.ascontiguousarray(np.rint(weight / steps), np.int8)
    constants = (whole_numbers, np.array(1 / 127, "f4"), steps, np.array(128, "u1"))
    result = graph.add("MatMulIntegerToFloat", rows, *constants, domain=_RUNTIME)
    return graph.add("Mul", result, scale), part.bias.numpy() + centre @ part.weight.numpy()
