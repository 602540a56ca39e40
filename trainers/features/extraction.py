"""A pair's vectors and texts to features. All but `concat` ignore the pair's order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from embedcache import UsageError
from trainers.data.pairs import Pairs
from trainers.features import lexical
from trainers.features.inputs import Inputs
from trainers.features.learned import JOINS, LearnedFeature, project
from trainers.features.vectors import PairedVectors, moments, standardise

NARROW = ("cosine", "standard", "learned", "topic", "overlap", "length")
WIDE = ("diff", "product", "concat")
OF_TEXTS = ("overlap", "length")


@dataclass(frozen=True)
class Sample:
    """Pairs as a matrix, whose first columns are the summaries, standardised."""

    x: np.ndarray
    summaries: tuple[str, ...]  # the feature that each of those columns belongs to
    groups: np.ndarray  # numbered as in training; an unknown group has the next number
    pairs: Pairs
    group_count: int = 1

    @property
    def narrow(self) -> int:
        return len(self.summaries)

    def take(self, indexes: Any) -> Sample:
        pairs = self.pairs.take(indexes)
        return replace(self, x=self.x[indexes], groups=self.groups[indexes], pairs=pairs)


def number_groups(pairs: Pairs, known: Sequence[str]) -> np.ndarray:
    """Each pair's position in `known`, forgiving case and spacing; `len(known)` if it has none."""

    def folded(name: str) -> str:
        return "".join(name.casefold().split())

    exact = {name: number for number, name in enumerate(known)}
    loose = {folded(name): number for name, number in exact.items()}
    other = len(known) if len(known) > 1 else 0  # With one group, its name does not matter.
    names, inverse = np.unique(pairs.groups, return_inverse=True)
    return np.array([exact.get(n, loose.get(folded(n), other)) for n in names.tolist()])[inverse]


@dataclass
class Features:
    names: Sequence[str]
    groups: list[str] = field(default_factory=list)
    rarity: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.names or not set(self.names) <= {*NARROW, *WIDE}:
            raise UsageError(
                f"the features are {','.join(self.names)!r}; "
                f"choose from {', '.join(NARROW + WIDE)}."
            )

    def fit(self, inputs: Inputs, weights: np.ndarray, seed: int) -> Sample:
        """Fit, and return these pairs' features; `learned` comes from held-out folds."""
        self.groups = np.unique(inputs.pairs.groups).tolist()
        groups, learner = number_groups(inputs.pairs, self.groups), None
        if {*JOINS} & {*self.names}:
            learner = LearnedFeature(inputs.pairs, groups, weights, seed)
        return self._sample(inputs, groups, fitting=True, learner=learner)

    def transform(self, inputs: Inputs) -> Sample:
        return self._sample(inputs, number_groups(inputs.pairs, self.groups), fitting=False)

    def _sample(
        self,
        inputs: Inputs,
        groups: np.ndarray,
        fitting: bool,
        learner: LearnedFeature | None = None,
    ) -> Sample:
        narrow = [np.empty((len(inputs), 0), np.float32)]
        wide: list[np.ndarray] = []
        kinds: tuple[str, ...] = ()
        for name, block in self._blocks(inputs, groups, fitting, learner):
            (wide if name in WIDE else narrow).append(block)
            kinds += () if name in WIDE else (name,) * block.shape[1]
        summaries = np.hstack(narrow, dtype=np.float32)
        if fitting:
            self.arrays["centre"] = summaries.mean(axis=0)
            spread = summaries.std(axis=0)
            self.arrays["spread"] = np.where(spread > 1e-6, spread, np.inf).astype(np.float32)
        summaries = (summaries - self.arrays["centre"]) / self.arrays["spread"]
        return Sample(np.hstack([summaries, *wide]), kinds, groups, inputs.pairs, len(self.groups))

    def _blocks(
        self, inputs: Inputs, groups: np.ndarray, fitting: bool, learner: LearnedFeature | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        # A text that two groups use is standardised once for each.
        slots = len(self.groups) + 1
        used, sides = np.unique(inputs.sides * slots + groups[:, None], return_inverse=True)
        (numbers, owners), sides = np.divmod(used, slots), sides.reshape(-1, 2)
        for space, table in enumerate(inputs.tables):
            vectors = table[numbers]
            if "cosine" in self.names:
                yield "cosine", PairedVectors(vectors, sides).cosines()
            if "concat" in self.names:
                yield "concat", np.hstack(PairedVectors(vectors, sides).whole())
            if {"standard", *JOINS, "diff", "product"} & {*self.names}:
                if fitting:
                    mean, spread = moments(vectors, owners, len(self.groups))
                    self.arrays |= {f"mean{space}": mean, f"spread{space}": spread}
                mean, spread = self.arrays[f"mean{space}"], self.arrays[f"spread{space}"]
                standardise(vectors, owners, mean, spread)
                yield from self._standardised(PairedVectors(vectors, sides), space, learner)
        texts = [inputs.texts[number] for number in numbers.tolist()]
        if "overlap" in self.names:
            tokens = lexical.tokenise(texts)
            self.rarity = lexical.rarity(tokens) if fitting else self.rarity
            yield "overlap", lexical.overlaps(texts, tokens, sides, self.rarity)
        if "length" in self.names:
            yield "length", lexical.lengths(texts, sides)

    def _standardised(
        self, paired: PairedVectors, space: int, learner: LearnedFeature | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        cosines = paired.dots() / paired.vectors.shape[1]
        if "standard" in self.names:
            yield "standard", cosines
        for name in [name for name in JOINS if name in self.names]:
            if learner is None:
                yield name, project(name, paired, self.arrays[f"{name}{space}"])
            else:
                self.arrays[f"{name}{space}"], held_out = learner.fit(name, paired, cosines)
                yield name, held_out
        if "diff" in self.names:
            yield "diff", np.abs(np.subtract(*paired.whole()))
        if "product" in self.names:
            yield "product", np.multiply(*paired.whole())
