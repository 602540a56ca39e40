"""A row's vectors and texts to features. All but `concat` and the directed ones ignore order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from embedcache import UsageError
from embedcache.keys import Text
from trainers.data.pairs import Pairs
from trainers.features import bags, lexical, projection
from trainers.features.inputs import Inputs
from trainers.features.learned import JOINS, LearnedFeature, project
from trainers.features.sample import Sample
from trainers.features.vectors import PairedVectors, moments

NARROW = (
    *("cosine", "standard", "learned", "projected", "topic"),
    *("overlap", "ngrams", "spelling", "alignment", "length", "direction"),
)
# Per-dimension features of the standardised vectors. `concat` is the raw ones.
_WIDE: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "diff": lambda u, v: np.abs(u - v),
    "product": np.multiply,
    "delta": np.subtract,
    "vector": JOINS["topic"],
}
WIDE = (*_WIDE, "concat")
SPARSE = ("words", "characters", "word_delta")
OF_TEXTS = ("overlap", "ngrams", "spelling", "alignment", "length", *SPARSE)
_OF_SINGLE_TEXTS = ("vector", "concat", "topic", "length", "words", "characters")
# What `directed` adds, each where the undirected feature beside it is in use.
DIRECTED = {"direction": None, "delta": "diff", "word_delta": "words"}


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
        if not self.names or not set(self.names) <= {*NARROW, *WIDE, *SPARSE}:
            raise UsageError(
                f"the features are {','.join(self.names)!r}; "
                f"choose from {', '.join(NARROW + WIDE + SPARSE)}."
            )

    def fit(
        self, inputs: Inputs, weights: np.ndarray, seed: int, targets: np.ndarray | None = None
    ) -> Sample:
        """Fit, and return these rows' features; the learned ones come from held-out folds."""
        pairs = inputs.pairs
        if not pairs.paired and (unfit := [n for n in self.names if n not in _OF_SINGLE_TEXTS]):
            raise UsageError(
                f"the feature {unfit[0]} needs pairs; for single texts, drop --directed and choose "
                f"from {', '.join(_OF_SINGLE_TEXTS)}."
            )
        self.groups = np.unique(pairs.groups).tolist()
        groups, learner = number_groups(pairs, self.groups), None
        if {"projected", *JOINS} & {*self.names}:
            targets = pairs.labels if targets is None else targets
            learner = LearnedFeature(pairs, targets, groups, weights, seed)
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
        # A text that two groups use is standardised once for each.
        slots = len(self.groups) + 1
        used, sides = np.unique(inputs.sides * slots + groups[:, None], return_inverse=True)
        (numbers, owners), sides = np.divmod(used, slots), sides.reshape(inputs.sides.shape)
        raw = [PairedVectors(table, inputs.sides) for table in inputs.tables]
        standardised, narrow = [], []
        for space, vectors in enumerate(raw):
            if "cosine" in self.names:
                narrow.append(("cosine", vectors.cosines()))
            if {"standard", "projected", *JOINS, *_WIDE} & {*self.names}:
                if fitting:
                    mean, spread = moments(vectors.vectors, numbers, owners, len(self.groups))
                    self.arrays |= {f"mean{space}": mean, f"spread{space}": spread}
                scaling = groups, self.arrays[f"mean{space}"], self.arrays[f"spread{space}"]
                standardised.append(PairedVectors(vectors.vectors, inputs.sides, scaling))
                narrow += self._of_vectors(standardised[-1], space, learner)
                if "projected" in self.names:
                    each = PairedVectors(vectors.vectors, numbers[:, None], (owners, *scaling[1:]))
                    narrow.append(self._projected(standardised[-1], each, sides, space, learner))
        texts = [inputs.texts[number] for number in numbers.tolist()]
        narrow += self._of_texts(texts, sides, fitting)

        kinds = tuple(name for name, block in narrow for _ in range(block.shape[1]))
        summaries = np.hstack(
            [np.empty((len(inputs), 0)), *(x for _, x in narrow)], dtype=np.float32
        )
        if fitting:
            self.arrays["centre"] = summaries.mean(axis=0)
            spread = summaries.std(axis=0)
            self.arrays["spread"] = np.where(spread > 1e-6, spread, np.inf).astype(np.float32)
        summaries = (summaries - self.arrays["centre"]) / self.arrays["spread"]
        x, wide = self._with_wide(summaries, raw, standardised)
        sparse = dict(self._bags(texts, sides, fitting))
        return Sample(x, kinds, groups, inputs.pairs, len(self.groups), wide, sparse)

    def _of_vectors(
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

    def _projected(
        self,
        paired: PairedVectors,
        texts: PairedVectors,
        sides: np.ndarray,
        space: int,
        learner: LearnedFeature | None,
    ) -> tuple[str, np.ndarray]:
        if learner is None:
            return "projected", projection.cosines(texts, sides, self.arrays[f"projected{space}"])
        self.arrays[f"projected{space}"], held_out = learner.fit_projection(
            texts, sides, paired.dots()
        )
        return "projected", held_out

    def _of_texts(
        self, texts: list[Text], sides: np.ndarray, fitting: bool
    ) -> Iterator[tuple[str, np.ndarray]]:
        if wanted := [name for name in lexical.OVERLAPS if name in self.names]:
            self.rarity = lexical.rarity(texts) if fitting else self.rarity
            yield from zip(wanted, lexical.overlaps(wanted, texts, sides, self.rarity), strict=True)
        if "length" in self.names:
            yield "length", lexical.lengths(texts, sides)

    def _with_wide(
        self, summaries: np.ndarray, raw: list[PairedVectors], standardised: list[PairedVectors]
    ) -> tuple[np.ndarray, tuple[tuple[str, int, int], ...]]:
        """The whole matrix, filled in place, since the wide blocks can outweigh the vectors."""
        names = [name for name in ("concat", *_WIDE) if name in self.names]
        wide = tuple(
            (
                name,
                space,
                vectors.vectors.shape[1] * (vectors.sides.shape[1] if name == "concat" else 1),
            )
            for space, vectors in enumerate(raw)
            for name in names
        )
        start = summaries.shape[1]
        x = np.empty((len(summaries), start + sum(width for *_, width in wide)), np.float32)
        x[:, :start] = summaries
        for name, space, width in wide:
            for at, u, v in (raw if name == "concat" else standardised)[space].blocks():
                block = np.hstack([u, v])[:, :width] if name == "concat" else _WIDE[name](u, v)
                x[at, start : start + width] = block
            start += width
        return x, wide

    def _bags(
        self, texts: list[Text], sides: np.ndarray, fitting: bool
    ) -> Iterator[tuple[str, Any]]:
        """For a single text its TF-IDF; for a pair, what only one of its texts holds."""
        paired = sides.shape[1] == 2
        for name in [name for name in SPARSE if name in self.names]:
            counts = bags.counts(texts, name == "characters", paired)
            if fitting:
                self.arrays[f"{name}.kept"], self.arrays[f"{name}.idf"] = bags.vocabulary(counts)
            counts = counts[:, self.arrays[f"{name}.kept"]]
            if paired:
                change = counts[sides[:, 0]].sign() - counts[sides[:, 1]].sign()
                yield name, change if name in DIRECTED else abs(change)
            else:
                yield name, bags.tf_idf(counts, self.arrays[f"{name}.idf"])[sides[:, 0]]
