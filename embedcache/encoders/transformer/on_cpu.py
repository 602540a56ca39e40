"""The packed path on a CPU: whose product each precision takes, and what runs between them."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from embedcache.encoders.transformer import cpu, fused, int8, linear, whole_layers
from embedcache.encoders.transformer.batch import Batch, Layered
from embedcache.encoders.transformer.packed import Head, Packed
from embedcache.encoders.transformer.weights import Affine, Weights

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
TOLERANCE = 1e-4


@torch.inference_mode()
def kernels_agree(weights: Weights, sample: Batch, kernels: ModuleType) -> bool:
    """Whether the kernels give torch's state for every token, in fp32.

    All layers run the same code, so it stops once it has met each kind of attention.
    """
    reaches = [layer.reach for layer in weights.layers]
    first = replace(weights, layers=weights.layers[: max(map(reaches.index, reaches)) + 1])
    *_, true = Packed(first, (), CPU, torch.float32).states(sample)
    *_, found = in_float(first, (), torch.float32, kernels).states(sample)
    gap = float((found - true).abs().max() / true.abs().max().clamp(min=1))
    if not (agree := gap <= TOLERANCE):
        log.warning(
            "The compiled kernels differ from torch by %.1e, so the slower torch path is used.", gap
        )
    return agree


def in_float(
    weights: Weights, head: Head, dtype: torch.dtype, kernels: ModuleType | None
) -> Layered:
    """The linear layers are in `dtype`, and the residual stream in fp32."""
    return _packed(weights, head, dtype, kernels, partial(_float_linear, kernels, dtype))


@torch.inference_mode()
def in_int8(weights: Weights, head: Head, sample: Batch, kernels: ModuleType | None) -> Layered:
    dtype = torch.bfloat16 if cpu.has_bf16() else torch.float32
    calibrating = partial(
        int8.Calibrating,
        in_int8=partial(_int8_linear, kernels),
        in_float=partial(_float_linear, kernels, dtype),
    )
    exact: Any = Packed(weights, head, CPU, torch.float32, calibrating)
    list(exact.states(sample))
    converted = (each.converted for layer in exact.linears for each in layer)
    return _packed(weights, head, torch.int8, kernels, lambda _: next(converted))


def _packed(
    weights: Weights, head: Head, dtype: torch.dtype, kernels: ModuleType | None, make_linear: Any
) -> Layered:
    if kernels is None:
        return Packed(weights, head, CPU, torch.float32, make_linear)
    attention = torch.bfloat16 if dtype != torch.float32 and kernels.HAS_BF16 else torch.float32
    attend, norm = fused.attention(kernels, attention), partial(fused.norm, kernels)
    packed = Packed(weights, head, CPU, torch.float32, make_linear, attend, norm)
    packed.few_sizes = not _own_product(kernels, dtype)
    linears: Any = packed.linears
    is_own = all(isinstance(each, fused.OwnProduct) for layer in linears for each in layer)
    if is_own and whole_layers.suits(weights):
        return whole_layers.WholeLayers(weights, head, linears, kernels, attention)
    return packed


def _own_product(kernels: ModuleType | None, dtype: torch.dtype) -> bool:
    """Torch's products are faster on ARM, and where they have instructions that ours lack."""
    if kernels is None or "avx2" not in cpu.features():
        return False
    if dtype == torch.float32:
        return True
    if "amx_tile" in cpu.features():
        return False
    if dtype == torch.bfloat16:
        return bool(kernels.HAS_BF16)
    return bool(kernels.WEIGHT_LEVELS == 127 or int8.weight_levels() < 127)


def _float_linear(kernels: ModuleType | None, dtype: torch.dtype, part: Affine) -> linear.Linear:
    if kernels is not None and _own_product(kernels, dtype):
        return fused.OwnProduct(kernels, part._replace(weight=part.weight.to(dtype)))
    return linear.Prepacked(part, dtype) if cpu.has_onednn() else linear.Plain(part, CPU, dtype)


def _int8_linear(kernels: ModuleType | None, part: Affine, sample: Tensor) -> linear.Linear:
    if kernels is not None and _own_product(kernels, torch.int8):
        layer = int8.quantise(part, sample, kernels.WEIGHT_LEVELS, kernels.INT8_WORDS == 2)
        return fused.OwnProduct(kernels, layer)
    layer = int8.quantise(part, sample, int8.weight_levels())
    return int8.Int8(layer) if kernels is None else fused.AroundOneDnn(kernels, layer)
