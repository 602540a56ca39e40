"""What fine-tuning makes of a pair's token states: one score, and its loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_RANK_SCALE = 20.0
_WEIGHER_GAIN = 10.0  # It starts from nothing, so it must learn faster than the transformer.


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


def squared_error(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """In every loss, the weights have a mean of 1 over the data set."""
    return (weights * (scores - labels).square()).mean()


def _pearson(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    x, y = (weights.sqrt() * (each - each @ weights / weights.sum()) for each in (scores, labels))
    return 1 - functional.cosine_similarity(x, y, dim=0)


def _rank(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Every two pairs whose scores are in the wrong order cost in proportion to their gap."""
    gaps = (labels[:, None] - labels).clamp(min=0) * weights[:, None] * weights
    wrong = functional.softplus(_RANK_SCALE * (scores - scores[:, None]))
    return (gaps * wrong).sum() / gaps.sum().clamp(min=1e-9)


LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "mse": squared_error,
    "pearson": _pearson,
    "rank": _rank,
}
