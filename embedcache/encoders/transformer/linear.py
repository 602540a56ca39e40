"""The linear layers of the packed path, where nearly all of its time goes."""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear, pad

from embedcache.encoders.transformer.weights import Affine

# oneDNN keeps kernels for each number of rows, and those pin gigabytes of freed memory in the heap.
_ROWS = 64


class Linear(Protocol):
    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        """(tokens, in) to (tokens, out), in whichever float type suits the kernel."""

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        """Return `residual + self(inputs)` in the residual's type. Both may be overwritten."""


class Plain:
    """Torch's own product, on any device."""

    def __init__(self, part: Affine, device: torch.device, dtype: torch.dtype) -> None:
        self._weight = part.weight.to(device, dtype)
        self._bias = None if part.bias is None else part.bias.to(device, dtype)

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        outputs = linear(inputs, self._weight, self._bias)
        return torch.ops.aten.gelu_(outputs) if gelu else outputs

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        if self._bias is not None:
            residual.add_(self._bias)
        return residual.addmm_(inputs, self._weight.T)


class Prepacked:
    """oneDNN's product on an x86 CPU, with the weights laid out for it once, and GELU fused."""

    def __init__(self, part: Affine, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(part.weight.to(dtype), 512)
        self._bias = None if part.bias is None else part.bias.to(dtype)

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        then: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        product = torch.ops.mkldnn._linear_pointwise
        return product(inputs.to(self._dtype), self._weight, self._bias, *then)

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        return residual.add_(self(inputs))


class Differentiable:
    """For fine-tuning: it overwrites nothing, and gradients reach the weights in their own type."""

    def __init__(self, part: Affine, dtype: torch.dtype, dropout: float) -> None:
        self._part, self._dtype, self._dropout = part, dtype, dropout

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        weight, bias = (None if each is None else each.to(self._dtype) for each in self._part)
        assert weight is not None
        count, inputs = len(inputs), inputs.to(self._dtype)
        if inputs.is_cpu and self._dtype == torch.bfloat16:
            inputs = pad(inputs, (0, 0, 0, -count % _ROWS))
        outputs = linear(inputs, weight, bias)[:count]
        return torch.ops.aten.gelu(outputs) if gelu else outputs

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        return residual + dropout(self(inputs), self._dropout)
