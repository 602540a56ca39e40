"""The torch models' losses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from trainers.tasks import Classes, Task

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
_RANK_SCALE = 20.0


def loss_for(task: Task, for_scores: str = "mse") -> Loss:
    if not isinstance(task, Classes):
        return LOSSES[for_scores]
    return partial(_cross_entropy, task.exclusive)


def _cross_entropy(exclusive: bool, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    of: Any = functional.cross_entropy if exclusive else functional.binary_cross_entropy_with_logits
    entropy: Tensor = of(logits, targets, reduction="none")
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


LOSSES: dict[str, Loss] = {"mse": squared_error, "pearson": _pearson, "rank": _rank}
