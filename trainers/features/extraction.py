"""A row's vectors and texts to features. All but `concat` and the directed ones ignore order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from embedcache import UsageError
from embedcache.keys import Text
from trainers.data.pairs import number_groups
from trainers.dataset import Dataset
from trainers.features import bags, columns, lexical, projection
from trainers.features.learned import JOINS, LearnedFeature, project
from trainers.features.vectors import PairedVectors, moments
from trainers.matrix import Matrix

Arrays = dict[str, np.ndarray]
NARROW = (
    *("cosine", "standard", "learned", "projected", "topic"),
    *("overlap", "ngrams", "spelling", "alignment", "codes", "length", "direction"),
)
# Per-dimension features of the standardised vectors. `concat` is the raw ones.
_WIDE: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "diff": lambda u, v: np.abs(u - v),
    "product": np.multiply,
    "delta": np.subtract,
    "vector": JOINS["topic"],
}
WIDE = (*_WIDE, "concat")
SPARSE = ("words", "characters", "opening", "word_delta", "sides")
OF_TEXTS = ("overlap", "ngrams", "spelling", "alignment", "codes", "length", *SPARSE)
_OF_SINGLE_TEXTS = ("vector", "concat", "topic", "length", "words", "characters", "opening")
# What `directed` adds, each where the undirected feature beside it is in use.
DIRECTED = {"direction": None, "delta": "diff", "word_delta": "words"}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    start = prefix + "."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


class Features:
    """All that it learns goes into `arrays`."""

    def __init__(self, names: Sequence[str], spaces: Sequence[str], arrays: Arrays) -> None:
        if not names or not set(names) <= {*NARROW, *WIDE, *SPARSE}:
            raise UsageError(
                f"the features are {','.join(names)!r}; "
                f"choose from {', '.join(NARROW + WIDE + SPARSE)}."
            )
        self.names, self.arrays, self._spaces = names, arrays, spaces

    def fit(self, data: Dataset, seed: int) -> Matrix:
        """Fit, and return these rows' features; the learned ones come from held-out folds."""
        if not data.pairs.paired and (
            unfit := [n for n in self.names if n not in _OF_SINGLE_TEXTS]
        ):
            raise UsageError(
                f"the feature {unfit[0]} needs pairs; for single texts, drop --directed and choose "
                f"from {', '.join(_OF_SINGLE_TEXTS)}."
            )
        learned = {"projected", *JOINS} & {*self.names}
        learner = LearnedFeature(data, seed) if learned or data.task.fields else None
        return self._with_text_fields(data, True, learner)

    def transform(self, data: Dataset) -> Matrix:
        return self._with_text_fields(data, False, None)

    def _with_text_fields(
        self, data: Dataset, fitting: bool, learner: LearnedFeature | None
    ) -> Matrix:
        """Each has the features of a single text that are most like these, as `vector/2`."""
        wide, vectors = {*self.names} & {*WIDE}, {*self.names} - {*OF_TEXTS}
        names = [
            name for name in ("words", "characters", "opening", "length") if name in self.names
        ]
        names += ["vector"] * bool(wide) + ["topic"] * bool(
            "topic" in vectors or (vectors and not wide)
        )
        matrix = self._matrix(data, fitting, learner)
        for number in [n for n, each in enumerate(data.task.fields) if each.kind == "text"]:
            own = Features(
                names or ["length"], self._spaces, unprefixed(f"text{number}", self.arrays)
            )
            more = own._matrix(data.text_field(number), fitting, learner)
            self.arrays |= prefixed(f"text{number}", own.arrays) if fitting else {}
            matrix = matrix.beside(more, f"/{number + 1}")
        return matrix

    @cached_property
    def _mass(self) -> lexical.Mass:
        return lexical.mass_of(self.arrays)

    def _matrix(self, data: Dataset, fitting: bool, learner: LearnedFeature | None) -> Matrix:
        groups, count = number_groups(data.pairs, data.task.groups), len(data.task.groups)
        # A text that two groups use is standardised once for each.
        slots = count + 1
        used, sides = np.unique(data.sides * slots + groups[:, None], return_inverse=True)
        (numbers, owners), sides = np.divmod(used, slots), sides.reshape(data.sides.shape)
        raw = [PairedVectors(data.tables[space], data.sides) for space in self._spaces]
        standardised, narrow = [], []
        for space, vectors in enumerate(raw):
            if "cosine" in self.names:
                narrow.append(("cosine", vectors.cosines()))
            if {"standard", "projected", *JOINS, *_WIDE} & {*self.names}:
                if fitting:
                    mean, spread = moments(vectors.vectors, numbers, owners, count)
                    self.arrays |= {f"mean{space}": mean, f"spread{space}": spread}
                scaling = groups, self.arrays[f"mean{space}"], self.arrays[f"spread{space}"]
                standardised.append(PairedVectors(vectors.vectors, data.sides, scaling))
                narrow += self._of_vectors(standardised[-1], space, learner)
                if "projected" in self.names:
                    each = PairedVectors(vectors.vectors, numbers[:, None], (owners, *scaling[1:]))
                    narrow.append(self._projected(standardised[-1], each, sides, space, learner))
        texts = [data.texts[number] for number in numbers.tolist()]
        narrow += self._of_texts(texts, sides, fitting)
        split = learner.split if learner else None
        narrow += [("fields", x) for x in columns.of_fields(data, self.arrays, split)]

        kinds = tuple(name for name, block in narrow for _ in range(block.shape[1]))
        summaries: np.ndarray = np.hstack(
            [np.empty((len(data), 0)), *(x for _, x in narrow)], dtype=np.float32
        )
        if fitting:
            self.arrays["centre"] = summaries.mean(axis=0)
            spread = summaries.std(axis=0)
            self.arrays["spread"] = np.where(spread > 1e-6, spread, np.inf).astype(np.float32)
        summaries = (summaries - self.arrays["centre"]) / self.arrays["spread"]
        x, wide = self._with_wide(summaries, raw, standardised)
        sparse = dict(self._bags(data, numbers, sides, fitting))
        return Matrix(x, kinds, groups, count, data.paired, wide, sparse)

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
            self.arrays |= lexical.rarity(texts) if fitting else {}
            yield from zip(wanted, lexical.overlaps(wanted, texts, sides, self._mass), strict=True)
        if "length" in self.names:
            yield "length", lexical.lengths(texts, sides)

    def _with_wide(
        self, summaries: np.ndarray, raw: list[PairedVectors], standardised: list[PairedVectors]
    ) -> tuple[np.ndarray, tuple[tuple[str, int, int], ...]]:
        """The whole matrix, filled in place, since the wide blocks can outweigh the vectors."""
        names = [name for name in ("concat", *_WIDE) if name in self.names]
        wide = tuple(
            (name, space, each.vectors.shape[1] * (each.sides.shape[1] if name == "concat" else 1))
            for space, each in enumerate(raw)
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
        self, data: Dataset, numbers: np.ndarray, sides: np.ndarray, fitting: bool
    ) -> Iterator[tuple[str, Any]]:
        """For a single text its TF-IDF; for a pair, what only one of its texts holds.

        `sides` is the TF-IDF of a pair's first text, beside that of its second.
        """
        for name in [name for name in SPARSE if name in self.names]:
            counts = bags.counts(data, numbers, "characters" if name == "sides" else name)
            if fitting:
                self.arrays[f"{name}.kept"], self.arrays[f"{name}.idf"] = bags.vocabulary(counts)
            counts = counts[:, self.arrays[f"{name}.kept"]]
            if name == "sides":
                yield (
                    name,
                    bags.side_by_side(bags.tf_idf(counts, self.arrays[f"{name}.idf"]), sides),
                )
            elif data.paired:
                change = counts[sides[:, 0]].sign() - counts[sides[:, 1]].sign()
                yield name, change if name in DIRECTED else abs(change)
            else:
                yield name, bags.tf_idf(counts, self.arrays[f"{name}.idf"])[sides[:, 0]]
