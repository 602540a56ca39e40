"""The packed path's linear layers, norms and attention, through the compiled kernels."""

from __future__ import annotations

from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from embedcache.encoders.transformer import int8
from embedcache.encoders.transformer.attention import Attend, Attention
from embedcache.encoders.transformer.batch import Batch
from embedcache.encoders.transformer.weights import Affine, Reach

# The enums of the C files.
PRECISIONS = {torch.float32: 0, torch.bfloat16: 1, torch.int8: 2}
_STORE, _GELU, _ADD = range(3)


class _Fused:
    """A linear layer whose kernel also applies GELU, or adds to the residual."""

    def __init__(self, kernels: ModuleType, layer: Affine | int8.Quantised) -> None:
        self._kernels, self._width = kernels, len(layer.weight)
        columns, self._shaping = torch.zeros(3, self._width), None
        if isinstance(layer, int8.Quantised):
            columns[0], columns[1], columns[2] = layer.offsets[0], layer.steps, layer.offsets[1]
            self._shaping = torch.stack([layer.gain, layer.shift]).numpy()
        elif layer.bias is not None:
            columns[0] = layer.bias
        self._columns = pad(columns, (0, -self._width % kernels.PANEL)).numpy()

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        outputs = torch.empty(inputs.shape[0], self._width)
        self._run(inputs.float().numpy(), _GELU if gelu else _STORE, outputs.numpy())
        return outputs

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        self._run(inputs.float().numpy(), _ADD, residual.numpy())
        return residual

    def _run(self, inputs: np.ndarray, ending: int, outputs: np.ndarray) -> None:
        raise NotImplementedError


class OwnProduct(_Fused):
    """With the kernels' own product, in the type of the layer's weight."""

    def __init__(self, kernels: ModuleType, layer: Affine | int8.Quantised) -> None:
        super().__init__(kernels, layer)
        weight, panel = layer.weight, kernels.PANEL
        # Panels of columns. Within one, the four bytes that each column takes in each step.
        unit = 4 * kernels.INT8_WORDS if weight.dtype == torch.int8 else 4 // weight.itemsize
        padding = (0, -weight.shape[1] % unit, 0, -len(weight) % panel)
        words = (pad(weight, padding) if any(padding) else weight).contiguous().view(torch.int32)
        panels = words.unflatten(0, (-1, panel)).transpose(1, 2).contiguous().numpy()
        self.arrays = PRECISIONS[weight.dtype], self._shaping, panels, self._columns, self._width

    def _run(self, inputs: np.ndarray, ending: int, outputs: np.ndarray) -> None:
        self._kernels.linear(self.arrays, inputs, ending, outputs, torch.get_num_threads())


class AroundOneDnn(_Fused):
    """In int8 with oneDNN's product, for a CPU on which that has faster instructions than ours."""

    def __init__(self, kernels: ModuleType, layer: int8.Quantised) -> None:
        super().__init__(kernels, layer)
        self._weight, self._ones = int8.prepack(layer.weight), torch.ones(self._width)

    def _run(self, inputs: np.ndarray, ending: int, outputs: np.ndarray) -> None:
        rows, scales = torch.empty(inputs.shape, dtype=torch.uint8), torch.empty(len(inputs), 2)
        threads = torch.get_num_threads()
        self._kernels.quantise(inputs, self._shaping, rows.numpy(), scales.numpy(), threads)
        products = int8.product(rows, self._weight, self._ones).numpy()
        self._kernels.finish(products, scales.numpy(), self._columns, ending, outputs, threads)


def norm(kernels: ModuleType, hidden: Tensor, part: Affine, eps: float, rms: bool) -> Tensor:
    if hidden.dim() > 2:
        return norm(kernels, hidden.flatten(0, -2).contiguous(), part, eps, rms).view(hidden.shape)
    outputs, arrays = torch.empty_like(hidden), norm_arrays(part, eps, rms)
    kernels.norm(arrays, hidden.numpy(), outputs.numpy(), torch.get_num_threads())
    return outputs


def norm_arrays(part: Affine, eps: float, rms: bool) -> tuple[object, ...]:
    bias = None if part.bias is None else _aligned(part.bias)
    return _aligned(part.weight), bias, eps, not rms


def _aligned(tensor: Tensor) -> np.ndarray:
    """A tensor that is mapped from a checkpoint may start at any byte."""
    array = tensor.detach().numpy()
    return array if array.flags.aligned else array.copy()


def attention(kernels: ModuleType, dtype: torch.dtype) -> Attention:
    """Attention whose two products are in `dtype`."""

    def for_batch(batch: Batch, device: torch.device, bias: Tensor | None) -> Attend:
        table = None if bias is None else bias.contiguous().numpy()

        def attend(q: Tensor, k: Tensor, v: Tensor, reach: Reach) -> Tensor:
            outputs, settings = (
                torch.empty(q.shape),
                (PRECISIONS[dtype], batch.bounds, reach, table),
            )
            threads = torch.get_num_threads()
            kernels.attend(settings, q.numpy(), k.numpy(), v.numpy(), outputs.numpy(), threads)
            return outputs

        return attend

    return for_batch
