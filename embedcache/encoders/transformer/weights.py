"""A transformer's weights in one plain form, whatever its family."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# How many tokens to its left and to its right a token attends to; -1 is all of them.
Reach = tuple[int, int]
EVERYWHERE: Reach = (-1, -1)
CAUSAL: Reach = (-1, 0)


class Affine(NamedTuple):
    weight: Tensor  # (out, in) for a linear layer, (width,) for a norm
    bias: Tensor | None


class Layer(NamedTuple):
    qkv: Affine
    attention_out: Affine
    up: Affine  # In a gated layer: the rows that are activated, then those that multiply them.
    down: Affine
    attention_norm: Affine | None
    feed_forward_norm: Affine
    query_norm: Affine | None = None
    key_norm: Affine | None = None
    rope_theta: float | None = None
    reach: Reach = EVERYWHERE

    @property
    def linears(self) -> tuple[Affine, Affine, Affine, Affine]:
        return self.qkv, self.attention_out, self.up, self.down


@dataclass(frozen=True)
class Weights:
    words: Tensor
    layers: list[Layer]
    heads: int
    key_heads: int
    eps: float
    positions: Tensor | None = None  # With the first token type's vector added.
    pad_id: int | None = None  # Set where positions count from it and pass over it, as in RoBERTa.
    relative_bias: Tensor | None = None  # (heads, longest, longest)
    embedding_norm: Affine | None = None
    final_norm: Affine | None = None  # Set where a norm precedes each block instead of following.
    rms_norm: bool = False
    gate: Callable[[Tensor], Tensor] | None = None  # A gated layer's activation; else plain GELU.

    @property
    def head_width(self) -> int:
        return self.layers[0].attention_out.weight.shape[1] // self.heads


class Parameters:
    """Reads a model's parameters onto a device, one at a time, and remembers which were read."""

    def __init__(
        self,
        names: set[str],
        read: Callable[[str], Tensor],
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._names, self._read, self._device, self._dtype = names, read, device, dtype
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        self.used.add(name)
        return self._read(name).detach().to(self._device).to(self._dtype)

    def affine(self, *modules: str) -> Affine:
        """One module's weight and bias, or those of several, stacked."""

        def stacked(kind: str) -> Tensor:
            parts = [self[f"{module}.{kind}"] for module in modules]
            return parts[0] if len(parts) == 1 else torch.cat(parts)

        has_bias = f"{modules[0]}.bias" in self._names
        return Affine(stacked("weight"), stacked("bias") if has_bias else None)


class LiveParameters(Parameters):
    """A module's own parameters, with their gradients. Frozen ones are stacked only once."""

    def __init__(self, module: torch.nn.Module) -> None:
        own = dict(module.named_parameters())
        super().__init__({*own}, own.__getitem__)
        self._frozen: dict[tuple[str, ...], Affine] = {}

    def __getitem__(self, name: str) -> Tensor:
        return self._read(name)

    def affine(self, *modules: str) -> Affine:
        if self[f"{modules[0]}.weight"].requires_grad:
            return super().affine(*modules)
        if modules not in self._frozen:
            self._frozen[modules] = super().affine(*modules)
        return self._frozen[modules]
