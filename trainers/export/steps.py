"""The torch twins of the steps around a model: the classes' names, and "none of these"."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from trainers.export.features import Sides, constant
from trainers.steps.names import NamePrior
from trainers.steps.scope import EXAMPLE_MARGIN, EXAMPLE_WEIGHT, Scope


def with_names(names: NamePrior, raw: Tensor, spaces: Sequence[Sides]) -> Tensor:
    """As `NamePrior.added_to`."""
    arrays = names.arrays
    raw = raw @ constant(arrays["mixing"]) if "mixing" in arrays else raw
    for number, sides in enumerate(spaces):
        raw = raw + normalize(sides[0]) @ constant(arrays[f"weights{number}"])
    return raw + constant(arrays["bias"])


def in_scope(scope: Scope, spaces: Sequence[Sides]) -> Tensor:
    """As `Scope.in_scope`."""
    x = torch.cat([normalize(sides[0]) for sides in spaces], dim=1) / len(spaces) ** 0.5
    row, centre, other = (_nearest(x, scope.arrays[name]) for name in ("rows", "centres", "others"))
    nearness = row + centre - EXAMPLE_WEIGHT * (other - row + EXAMPLE_MARGIN).clamp(min=0)
    return (scope.arrays["slope"].item() * (nearness - scope.arrays["cut"].item())).sigmoid()


def _nearest(x: Tensor, rows: np.ndarray) -> Tensor:
    """Rows that the run keeps in fp16 stay so in the file."""
    if not len(rows):
        return torch.full_like(x[:, 0], -1)
    return (x @ constant(rows.T, rows.dtype).float()).amax(dim=1)
