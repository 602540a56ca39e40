"""The torch models' losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

_RANK_SCALE = 20.0
_CROSS_ENTROPIES: dict[str, Any] = {
    "class": functional.cross_entropy,
    "multilabel": functional.binary_cross_entropy_with_logits,
}


def cross_entropy(task: str, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    entropy: Tensor = _CROSS_ENTROPIES[task](logits, targets, reduction="none")
    return weights @ entropy.reshape(len(logits), -1).sum(dim=1) / len(logits)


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
