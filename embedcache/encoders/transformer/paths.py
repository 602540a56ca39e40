"""The two ways to run a model, behind one interface: packed, or through sentence-transformers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from embedcache.encoders.transformer import int8, linear, probes
from embedcache.encoders.transformer.batch import Backend, Batch, View
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import Head, Packed
from embedcache.encoders.transformer.passes import Planner
from embedcache.encoders.transformer.reference import Reference
from embedcache.encoders.transformer.weights import Weights
from embedcache.encoders.transformer.windows import Tokeniser
from embedcache.spec import Origin, Spec

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# The spaces of other architectures were begun on the reference path, and keep its chunks.
_CHUNKED_BY_TOKENS = ("BertModel", "RobertaModel", "XLMRobertaModel", "MPNetModel")


@dataclass(frozen=True)
class PackedPath:
    origin: Origin
    tokeniser: Tokeniser
    architecture: str
    weights: Weights
    pooling: str
    head: Head

    @property
    def planner(self) -> Planner:
        return Planner(
            self.tokeniser,
            lambda spec: View(spec.pool, spec.layer),
            self.pooling,
            by_text=False,
            chunks_by_text=self.architecture not in _CHUNKED_BY_TOKENS,
        )

    def exact(self) -> Backend:
        """fp32 on the CPU, with no copy of the weights."""
        return Packed(self.weights, self.head, CPU, torch.float32)

    def backend(self, device: torch.device, precision: str) -> Backend:
        positions = self.origin.positions
        return packed_backend(self.weights, self.head, self.tokeniser, positions, device, precision)


@default_numerics()
def packed_backend(
    weights: Weights,
    head: Head,
    tokeniser: Tokeniser,
    positions: int | None,
    device: torch.device,
    precision: str,
) -> Packed:
    if precision == "int8":
        tokens = tokeniser(list(probes.CALIBRATION))
        sample = map(tokens.ids, range(len(probes.CALIBRATION)))
        return _in_int8(weights, head, Batch.of([ids[:positions] for ids in sample]))
    if device == CPU and precision != "fp16" and linear.has_onednn():
        prepacked = partial(linear.Prepacked, dtype=DTYPES[precision])
        return Packed(weights, head, CPU, torch.float32, prepacked)
    return Packed(weights, head, device, DTYPES[precision])


@torch.inference_mode()
def _in_int8(weights: Weights, head: Head, sample: Batch) -> Packed:
    dtype = torch.bfloat16 if linear.has_bf16() else torch.float32
    calibrating = partial(int8.Calibrating, in_float=partial(linear.Prepacked, dtype=dtype))
    packed: Any = Packed(weights, head, CPU, torch.float32, calibrating)
    list(packed.states(sample))
    packed.linears = [[each.converted for each in layer] for layer in packed.linears]
    return packed


@dataclass(frozen=True)
class ReferencePath:
    origin: Origin
    tokeniser: Tokeniser
    model: Any
    pooling: str | None
    pads: bool = True  # False where padding would change a vector.

    @property
    def planner(self) -> Planner:
        return Planner(self.tokeniser, self._view, self.pooling, by_text=True)

    def exact(self) -> Backend:
        return self.backend(CPU, "fp32")

    @default_numerics()
    def backend(self, device: torch.device, precision: str) -> Backend:
        return Reference(self.model, self.origin, device, DTYPES[precision], self.pads)

    def _view(self, spec: Spec) -> View:
        """A spec that asks for just what the model gives is left to the model's own modules."""
        origin = self.origin
        as_it_comes = spec.pool == origin.pooling and spec.layer == origin.layers
        if as_it_comes and spec.long != "chunk" and (spec.normalize or not origin.normalizes):
            return View("model", spec.layer)
        return View(spec.pool, spec.layer, spec.route)
