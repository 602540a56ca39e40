"""What fine-tuning makes of a row's token states: a score, or each class's logit."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_WEIGHER_GAIN = 10.0  # It starts from nothing, so it must learn faster than the transformer.
_READOUT_GAIN = 100.0  # Likewise.
_SCORE_SPREAD = 0.1  # Scores run from 0 to 1, about a tenth as far as logits.


class Head(nn.Module):
    """The cosine of the mean states, mixed with how well each token finds a match."""

    def __init__(self, width: int, alignment: float) -> None:
        super().__init__()
        self._alignment = alignment
        self.weigher = nn.Parameter(torch.zeros(width))

    def forward(self, texts: Sequence[Tensor]) -> Tensor:
        """Each text is (tokens, width), and every two in a row are a pair. Return (pairs,)."""
        flat = torch.cat(list(texts))
        lengths = torch.tensor(list(map(len, texts)), device=flat.device)
        real = torch.arange(int(lengths.max()), device=flat.device) < lengths[:, None]
        states = flat.new_zeros(*real.shape, flat.shape[1]).index_put((real,), flat)
        return self.of_padded(states, real)

    def of_padded(self, states: Tensor, real: Tensor) -> Tensor:
        """The states are (texts, tokens, width), and zero where a token is not `real`."""
        sums = states.sum(dim=1)
        cosines = functional.cosine_similarity(sums[::2], sums[1::2])
        if not self._alignment:
            return cosines
        return torch.lerp(cosines, self._aligned(states, real), self._alignment)

    def _aligned(self, states: Tensor, real: Tensor) -> Tensor:
        """The weighted mean of each token's highest cosine to a token of the other text."""
        norms = states.norm(dim=2).clamp(min=1e-6)
        units = states / norms[..., None]
        cosines = units[::2] @ units[1::2].mT  # (pairs, first's tokens, second's tokens)
        cosines = cosines.masked_fill(~(real[::2, :, None] & real[1::2, None, :]), -1)
        logits = norms.log() + _WEIGHER_GAIN * (states @ self.weigher)
        weights = logits.masked_fill(~real, -1e9).softmax(dim=1)
        both = cosines.amax(dim=2) * weights[::2] + cosines.amax(dim=1) * weights[1::2]
        return both.sum(dim=1) / 2


class Readout(nn.Module):
    """A linear layer over a window's mean state, or over how those of a pair's two compare."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, classes: int, sides: int, directed: bool) -> None:
        """With no classes, it gives one score."""
        super().__init__()
        self._classes, self._sides, self._directed = classes, sides, directed
        inputs = width if sides == 1 else (2 + directed) * width
        self.weight = nn.Parameter(torch.zeros(classes or 1, inputs))
        self.bias = nn.Parameter(torch.zeros(classes or 1))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(1))

    def standardise(self, vectors: Tensor) -> None:
        self.centre.copy_(vectors.mean(dim=0))
        self.spread.fill_((vectors - self.centre).square().mean().sqrt().item() or 1.0)

    def forward(self, texts: Sequence[Tensor]) -> Tensor:
        """Return (rows, classes), or (rows,) for a score."""
        return self.of_means(mean_states(texts))

    def of_means(self, means: Tensor) -> Tensor:
        x = (means - self.centre) / self.spread
        if self._sides == 2:
            u, v = x[::2], x[1::2]
            # Less its mean for unrelated texts, so that it does not act as a large bias.
            parts = [(u - v).abs() - 1, u * v]
            x = torch.cat([*parts, u - v] if self._directed else parts, dim=1)
        outputs = _READOUT_GAIN * functional.linear(x / x.shape[1] ** 0.5, self.weight, self.bias)
        return outputs if self._classes else 0.5 + _SCORE_SPREAD * outputs[:, 0]


def mean_states(texts: Sequence[Tensor]) -> Tensor:
    """Return (texts, width). A text with no tokens gives zeros."""
    return torch.stack([states.sum(dim=0) / max(1, len(states)) for states in texts])
