"""The torch twins of the features that need only vectors, as `features/extraction.py` has them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from trainers.features.extraction import Arrays
from trainers.matrix import Matrix

_WIDE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "diff": lambda u, v: (u - v).abs(),
    "product": torch.mul,
    "delta": torch.sub,
    "vector": lambda u, v: (u + v) / 2,
}
_LEARNED = {"learned": torch.mul, "topic": _WIDE["vector"]}
_SUMMARIES = ("cosine", "standard", *_LEARNED, "projected")
OF_VECTORS = (*_SUMMARIES, *_WIDE, "concat")

Sides = Sequence[Tensor]  # A space's vectors (rows, dim), for each of a row's texts.


def constant(array: Any, dtype: Any = np.float32) -> Tensor:
    return torch.from_numpy(np.array(array, dtype, order="C"))


class Features:
    """Makes the columns that a model reads, and no others, so unused word features do no harm."""

    def __init__(self, arrays: Arrays, layout: Matrix) -> None:
        """`layout` has all the columns that the `arrays` were fitted to."""
        self._arrays, self._layout = arrays, layout

    def matrix(self, view: Matrix, spaces: Sequence[Sides]) -> Tensor:
        """Return the `x` of a matrix that is laid out as `view`."""
        blocks = [
            block
            for space, sides in enumerate(spaces)
            for block in self._summaries(view.summaries, space, sides)
        ]
        if blocks:
            kept = np.isin(self._layout.summaries, view.summaries)
            centre, spread = (self._arrays[name][kept] for name in ("centre", "spread"))
            blocks = [(torch.cat(blocks, dim=1) - constant(centre)) * constant(1 / spread)]
        for name, space, _ in view.wide:
            if name == "concat":
                blocks += spaces[space]
            else:
                blocks.append(_WIDE[name](*self._standardised(space, spaces[space])))
        return torch.cat(blocks, dim=1)

    def _summaries(self, names: Sequence[str], space: int, sides: Sides) -> Iterator[Tensor]:
        if "cosine" in names:
            yield _cosines(sides[0], sides[-1])
        if not {*names} - {"cosine"}:
            return
        u, v = self._standardised(space, sides)
        if "standard" in names:
            yield (u * v).mean(dim=1, keepdim=True)
        for name in [name for name in _LEARNED if name in names]:
            yield _LEARNED[name](u, v) @ constant(self._arrays[f"{name}{space}"])
        if "projected" in names:
            projections = list(map(constant, self._arrays[f"projected{space}"]))
            cosines = [_cosines(u @ each, v @ each) for each in projections]
            yield torch.cat(cosines, dim=1).mean(dim=1, keepdim=True)

    def _standardised(self, space: int, sides: Sides) -> tuple[Tensor, Tensor]:
        """A single text is paired with itself."""
        mean, spread = (constant(self._arrays[f"{x}{space}"][0]) for x in ("mean", "spread"))
        scaled = [normalize((each - mean) / spread) * len(mean) ** 0.5 for each in sides]
        return scaled[0], scaled[-1]


def _cosines(u: Tensor, v: Tensor) -> Tensor:
    return (normalize(u) * normalize(v)).sum(dim=1, keepdim=True)
