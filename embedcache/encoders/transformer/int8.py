"""The int8 recipe.

Plain dynamic quantisation ruins models such as XLM-R, where a few channels hold huge values.
So each linear layer's input is centred and smoothed channel by channel (SmoothQuant), and then
quantised token by token, which also keeps a vector independent of its batch. A layer that is still
too far off on the calibration texts stays in floating point.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from embedcache.encoders.transformer.cpu import has_onednn
from embedcache.encoders.transformer.linear import Linear, Plain
from embedcache.encoders.transformer.weights import Affine

_SMOOTHING = 0.5
_MAX_ERROR = 0.05
_ROW_TAIL = 8  # A quantised row ends with its step and its minimum, as two float32.
_NO_ZERO_POINT = torch.zeros(1, dtype=torch.long, device="cpu")


def is_available() -> bool:
    return (
        has_onednn()
        and hasattr(torch.ops.onednn, "qlinear_pointwise")
        and hasattr(torch.ops.quantized, "embedding_bag_byte_prepack")
    )


def is_fast() -> bool:
    """Whether the CPU has VNNI or AMX."""
    return is_available() and weight_levels() == 127


@cache
def weight_levels() -> int:
    """Without VNNI, x86 adds pairs of products in 16 bits, and eight-bit weights would saturate."""
    weight = prepack(torch.full((64, 64), 127, dtype=torch.int8))
    products = product(torch.full((64, 64), 255, dtype=torch.uint8), weight, torch.ones(64))
    return 127 if (products == 64 * 255 * 127).all() else 63


def prepack(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, None)


def product(rows: Tensor, weight: Tensor, steps: Tensor) -> Tensor:
    """uint8 rows by prepacked int8 weights, in float32. Signed rows would take a slow kernel."""
    return torch.ops.onednn.qlinear_pointwise(
        *(rows, 1.0, 0),
        *(weight, steps, _NO_ZERO_POINT, None),
        *(1.0, 0, torch.float32),
        *("none", [], ""),
    )


class Quantised(NamedTuple):
    """A linear layer in int8. A row of `inputs * gain + shift` is `bytes * step + minimum`."""

    gain: Tensor  # (in,)
    shift: Tensor  # (in,)
    weight: Tensor  # int8 (out, in)
    steps: Tensor  # (out,): what one level of each row of the weight stands for.
    offsets: Tensor  # (2, out): the bias, and what a row's minimum adds.


def quantise(part: Affine, sample: Tensor, levels: int, by_fours: bool = False) -> Quantised:
    """`sample` is (tokens, in): typical inputs. The weights come to lie within ±`levels`.

    With `by_fours`, so do the sums that the AVX2 kernel makes in 16 bits.
    """
    centre = sample.mean(dim=0)
    spread = (sample - centre).abs_().amax(dim=0)
    spread = spread.clamp(min=spread.median() + 1e-6)  # A quiet channel may wake elsewhere.
    size = part.weight.square().mean(dim=0).sqrt()
    size = size.clamp(min=size.median() / 16 + 1e-9)
    factor = spread**_SMOOTHING / size ** (1 - _SMOOTHING)

    weight = part.weight * factor
    steps = (_largest_sums(weight) if by_fours else weight.abs().amax(dim=1)) / levels + 1e-12
    weight.div_(steps[:, None]).round_()
    bias = part.weight @ centre + (0 if part.bias is None else part.bias)
    offsets = torch.stack([bias, weight.sum(dim=1) * steps])
    return Quantised(1 / factor, -centre / factor, weight.to(torch.int8), steps, offsets)


def _largest_sums(weight: Tensor) -> Tensor:
    """For each row, the largest sum of one sign among weights 0, 1, 4, 5 or 2, 3, 6, 7 of eight."""
    padded = pad(weight, (0, -weight.shape[1] % 8))

    def sums(values: Tensor) -> Tensor:
        pairs = (values[:, 0::2] + values[:, 1::2]).view(len(values), -1, 2, 2)
        return (pairs[:, :, 0] + pairs[:, :, 1]).flatten(1)

    return (sums(padded.abs()) + sums(padded).abs()).amax(dim=1) / 2


class Int8:
    """In torch's own operators."""

    def __init__(self, layer: Quantised) -> None:
        self._gain, self._shift, _, self._steps, self._offsets = layer
        # Zero weights meet each row's tail, so the rows are multiplied as they lie.
        self._weight = prepack(pad(layer.weight, (0, _ROW_TAIL)))

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        products, steps, minima = self._multiply(torch.addcmul(self._shift, inputs, self._gain))
        outputs = products.mul_(steps).addmm_(minima, self._offsets)
        return torch.ops.aten.gelu_(outputs) if gelu else outputs

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        inputs = inputs.float()
        torch.addcmul(self._shift, inputs, self._gain, out=inputs)
        products, steps, minima = self._multiply(inputs)
        return residual.addcmul_(products, steps).addmm_(minima, self._offsets)

    def _multiply(self, shaped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output is `products * steps + minima @ offsets`; a row of minima is (1, min)."""
        # Made for embedding tables, this is torch's one fused row-by-row quantiser.
        rows = torch.ops.quantized.embedding_bag_byte_prepack(shaped)
        products = product(rows, self._weight, self._steps)
        tail = rows[:, -_ROW_TAIL:].clone(memory_format=torch.contiguous_format).view(torch.float32)
        steps = tail[:, :1].clone()
        tail[:, 0] = 1
        return products, steps, tail


class Calibrating:
    """An exact linear layer that converts itself on the first inputs that it is given."""

    def __init__(
        self,
        part: Affine,
        in_int8: Callable[[Affine, Tensor], Linear],
        in_float: Callable[[Affine], Linear],
    ) -> None:
        self._part, self._in_int8, self._in_float = part, in_int8, in_float
        self.converted: Linear

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        exact = Plain(self._part, inputs.device, inputs.dtype)(inputs, gelu)
        self.converted = self._in_int8(self._part, inputs)
        error = (self.converted(inputs, gelu) - exact).norm(dim=1)
        # Token by token and around the median, so that a few huge values hide nothing.
        size = (exact - exact.median(dim=0).values).norm(dim=1)
        if not (error / (size + 1e-12)).mean() <= _MAX_ERROR:
            self.converted = self._in_float(self._part)
        return exact

    def add_to(self, residual: Tensor, inputs: Tensor) -> Tensor:
        return residual.add_(self(inputs))
