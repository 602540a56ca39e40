"""A pair's vectors and texts to features. All but `concat` ignore the pair's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from embedcache import UsageError
from trainers import lexical
from trainers.data.pairs import Pairs
from trainers.data.splits import folds
from trainers.geometry import PairedVectors, moments, unit
from trainers.inputs import Inputs
from trainers.ridge import Sums

NARROW = ("cosine", "standard", "learned", "overlap", "length")
WIDE = ("diff", "product", "concat")
OF_TEXTS = ("overlap", "length")
_INNER_FOLDS = 4
_LEARNED_PENALTY = 2.0  # times the total weight; the products have about unit variance


def pair_weights(pairs: Pairs) -> np.ndarray:
    """Groups count equally, as they do in the score, and a large block less than its size."""
    blocks = [
        f"{row.group} {row.block}" if row.block else str(n) for n, row in enumerate(pairs.rows)
    ]
    _, block, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    weights = sizes[block] ** -0.5
    group = np.unique(pairs.groups, return_inverse=True)[1]
    weights /= np.bincount(group, weights)[group]
    return weights / weights.mean()


@dataclass(frozen=True)
class Sample:
    """Pairs as a matrix, whose first `narrow` columns are the summaries, standardised."""

    x: np.ndarray
    narrow: int
    groups: np.ndarray  # numbered as in training; an unknown group has the next number
    pairs: Pairs

    def take(self, indexes: Any) -> Sample:
        return Sample(self.x[indexes], self.narrow, self.groups[indexes], self.pairs.take(indexes))


@dataclass
class Features:
    names: Sequence[str]
    groups: list[str] = field(default_factory=list)
    rarity: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.names or not set(self.names) <= {*NARROW, *WIDE}:
            raise UsageError(
                f"the features are {','.join(self.names)!r}; choose from {', '.join(NARROW + WIDE)}."
            )

    def fit(self, inputs: Inputs, seed: int) -> Sample:
        """Fit, and return these pairs' features; `learned` comes from held-out folds."""
        self.groups = np.unique(inputs.pairs.groups).tolist()
        return self._sample(inputs, seed)

    def transform(self, inputs: Inputs) -> Sample:
        return self._sample(inputs, None)

    def _sample(self, inputs: Inputs, seed: int | None) -> Sample:
        """A seed means that this is the training set."""
        known = {name: number for number, name in enumerate(self.groups)}
        groups = np.array([known.get(name, len(known)) for name in inputs.pairs.groups.tolist()])
        teacher = None
        if seed is not None and "learned" in self.names:
            teacher = _Teacher(inputs.pairs, groups, seed)
        narrow = [np.empty((len(inputs), 0), np.float32)]
        wide: list[np.ndarray] = []
        for name, block in self._blocks(inputs, groups, seed is not None, teacher):
            (wide if name in WIDE else narrow).append(block)
        summaries = np.hstack(narrow, dtype=np.float32)
        if seed is not None:
            self.arrays["centre"] = summaries.mean(axis=0)
            spread = summaries.std(axis=0)
            self.arrays["spread"] = np.where(spread > 1e-6, spread, np.inf).astype(np.float32)
        summaries = (summaries - self.arrays["centre"]) / self.arrays["spread"]
        return Sample(np.hstack([summaries, *wide]), summaries.shape[1], groups, inputs.pairs)

    def _blocks(
        self, inputs: Inputs, groups: np.ndarray, fitting: bool, teacher: _Teacher | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        # A text that two groups use is standardised once for each.
        slots = len(self.groups) + 1
        used, sides = np.unique(inputs.sides * slots + groups[:, None], return_inverse=True)
        (numbers, owners), sides = np.divmod(used, slots), sides.reshape(-1, 2)
        for space, table in enumerate(inputs.tables):
            vectors = table[numbers]
            if "cosine" in self.names:
                yield "cosine", PairedVectors(unit(vectors), sides).dots()
            if "concat" in self.names:
                yield "concat", np.hstack(PairedVectors(vectors, sides).whole())
            if {"standard", "learned", "diff", "product"} & {*self.names}:
                if fitting:
                    mean, spread = moments(vectors, owners, len(self.groups))
                    self.arrays |= {f"mean{space}": mean, f"spread{space}": spread}
                vectors -= self.arrays[f"mean{space}"][owners]
                vectors /= self.arrays[f"spread{space}"][owners]
                paired = PairedVectors(unit(vectors) * np.float32(table.shape[1] ** 0.5), sides)
                yield from self._standardised(paired, space, teacher)
        texts = [inputs.texts[number] for number in numbers.tolist()]
        if "overlap" in self.names:
            self.rarity = lexical.rarity(texts) if fitting else self.rarity
            yield "overlap", lexical.overlaps(texts, sides, self.rarity)
        if "length" in self.names:
            yield "length", lexical.lengths(texts, sides)

    def _standardised(
        self, paired: PairedVectors, space: int, teacher: _Teacher | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        if "standard" in self.names:
            yield "standard", paired.dots() / paired.vectors.shape[1]
        if teacher is not None:
            self.arrays[f"learned{space}"], held_out = teacher.learn(paired)
            yield "learned", held_out
        elif "learned" in self.names:
            yield "learned", paired.dots(self.arrays[f"learned{space}"])
        if "diff" in self.names:
            yield "diff", np.abs(np.subtract(*paired.whole()))
        if "product" in self.names:
            yield "product", np.multiply(*paired.whole())


class _Teacher:
    """Learns how much each dimension's u * v counts, beyond what the plain cosine says."""

    def __init__(self, pairs: Pairs, groups: np.ndarray, seed: int) -> None:
        # Disagreement peaks in the middle of the scale, so similarity is learnt from the votes.
        rated = pairs.target == "disagreement"
        target = np.array(list(map(np.mean, pairs.votes))) if rated else pairs.labels
        self._weights = pair_weights(pairs)
        means = np.bincount(groups, target * self._weights) / np.bincount(groups, self._weights)
        self._target = (target - means[groups]) / (target.std() or 1)
        self._folds = folds(pairs, _INNER_FOLDS, seed)

    def learn(self, paired: PairedVectors) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and each pair's value under weights that never saw its fold."""
        cosines = paired.dots()[:, 0]
        slope = Sums.of(cosines[:, None].astype(float), self._target[:, None], self._weights).solve(
            1e-6
        )[0]
        rest = (self._target - slope[0, 0] * cosines)[:, None]
        parts = [np.flatnonzero(self._folds == fold) for fold in range(self._folds.max() + 1)]
        sums = [
            reduce(
                add,
                (Sums.of(u * v, rest[at], self._weights[at]) for at, u, v in paired.blocks(rows)),
            )
            for rows in parts
        ]
        total = reduce(add, sums)
        held_out, fitted = np.empty((len(cosines), 1), np.float32), []
        for rows, own in zip(parts, sums, strict=True):
            others = total - own
            fitted.append(others.solve(_LEARNED_PENALTY * others.weight + len(total.x))[0])
            held_out[rows] = paired.dots(fitted[-1], rows)
        return np.mean(fitted, axis=0), held_out
