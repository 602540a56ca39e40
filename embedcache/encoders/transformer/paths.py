"""The ways to run a model, behind one interface: packed, static, or by sentence-transformers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from embedcache.encoders.transformer import cpu, kernels, on_cpu, probes
from embedcache.encoders.transformer.batch import Backend, Batch, Layered, View
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.on_cpu import CPU
from embedcache.encoders.transformer.packed import Head, Packed
from embedcache.encoders.transformer.passes import Planner
from embedcache.encoders.transformer.reference import Reference
from embedcache.encoders.transformer.static import Static
from embedcache.encoders.transformer.weights import Weights
from embedcache.encoders.transformer.windows import Tokeniser
from embedcache.spec import Origin, Spec

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# The spaces of other architectures were begun on the reference path, and keep its chunks.
_CHUNKED_BY_TOKENS = ("BertModel", "RobertaModel", "XLMRobertaModel", "MPNetModel")
_PROVED_TOKENS = 301  # Past several of the kernels' blocks and a local window, with a ragged end.


@dataclass(frozen=True)
class PackedPath:
    origin: Origin
    tokeniser: Tokeniser
    architecture: str
    read: Callable[[torch.device, torch.dtype], Weights]
    pooling: str
    head: Head

    @cached_property
    def weights(self) -> Weights:
        """In fp32 on the CPU. A process that encodes on a GPU seldom needs them."""
        return self.read(CPU, torch.float32)

    def drop_weights(self) -> None:
        vars(self).pop("weights", None)

    @cached_property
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

    def backend(self, device: torch.device, precision: str, compiled: bool = True) -> Backend:
        on_host = device == CPU or precision == "int8"
        weights = self.weights if on_host else self.read(device, DTYPES[precision])
        positions = self.origin.positions
        return packed_backend(
            weights, self.head, self.tokeniser, positions, device, precision, compiled
        )


@default_numerics()
@torch.no_grad()
def packed_backend(
    weights: Weights,
    head: Head,
    tokeniser: Tokeniser,
    positions: int | None,
    device: torch.device,
    precision: str,
    compiled: bool = True,
) -> Layered:
    """Without `compiled`, or if the kernels fail their proof, a CPU runs torch's operators."""
    module = kernels.best() if compiled and (device == CPU or precision == "int8") else None
    if module and not on_cpu.kernels_agree(weights, _long_and_short(tokeniser, positions), module):
        module = None
    if precision == "int8":
        tokens = tokeniser(list(probes.CALIBRATION))
        sample = map(tokens.ids, range(len(probes.CALIBRATION)))
        return on_cpu.in_int8(weights, head, Batch.of([ids[:positions] for ids in sample]), module)
    if device == CPU and (precision == "fp32" or (precision == "bf16" and cpu.has_onednn())):
        return on_cpu.in_float(weights, head, DTYPES[precision], module)
    return Packed(weights, head, device, DTYPES[precision])


def _long_and_short(tokeniser: Tokeniser, positions: int | None) -> Batch:
    most = min(_PROVED_TOKENS, positions or _PROVED_TOKENS)
    return Batch.of([tokeniser.ids(x.text)[:most] for x in (probes.LONG, probes.SENTENCES[0])])


@dataclass(frozen=True)
class StaticPath:
    """A static embedding model: the mean of its tokens' vectors. A GPU would gain it nothing."""

    origin: Origin
    tokeniser: Tokeniser
    table: torch.Tensor
    head: Head

    @property
    def planner(self) -> Planner:
        return Planner(self.tokeniser, lambda _: View("model", None), "mean", by_text=False)

    def exact(self) -> Backend:
        return Static(self.table, self.head)

    def backend(self, device: torch.device, precision: str) -> Backend:
        return self.exact()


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


ModelPath = PackedPath | StaticPath | ReferencePath
