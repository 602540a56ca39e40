"""Kernel ridge regression: exact, or approximated from landmarks (Nyström)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from trainers.features.ridge import Sums
from trainers.features.sample import Sample
from trainers.models import gram
from trainers.models.on_features import PAIR_SUMMARIES, FeatureSettings, OnFeatures
from trainers.tasks import Classes
from trainers.validation import out_of_fold

EXACT_ROWS = 16_000
_MIN_PENALTY = 1e-3  # An exact fit is in float32, and repeated rows would make it singular.
_BEND = 0.1
_SUMMARIES = "summaries"
_CSR = ("data", "indices", "indptr")


@dataclass(frozen=True)
class KernelSettings(FeatureSettings):
    penalty: float | None = 2.0  # The L2 penalty; `auto` cross-validates it.
    gamma: float = 0.25  # The RBF kernel's coefficient, on the features' mean squared difference.
    # The same for the other features, each scaled to a mean distance of 1; `none` joins them all.
    wide_gamma: float | None = None
    bag_weight: float = 0.2  # The weight of a single text's `words` and `characters`.
    exact_rows: int = 1  # Up to this many training rows, the fit is exact: all are landmarks.
    landmarks: int = 400  # The training rows sampled to approximate the kernel.
    group_distance: float = 0.5  # How far apart groups lie; at 0 they are fitted as one.


class Kernel(OnFeatures):
    """Classes are fitted as their shares, by least squares, and then calibrated."""

    defaults = KernelSettings()
    class_features = (*PAIR_SUMMARIES, "diff", "words")
    text_features = ("vector", "words", "characters")
    reads_sparse = True
    penalties = (0.02, 0.06, 0.2, 0.6, 2.0, 6.0, 20.0)
    _terms: dict[str, gram.Term] | None = None

    @classmethod
    def defaults_for(cls, task: str, paired: bool) -> Any:
        defaults = super().defaults_for(task, paired)
        if paired and task == "score":
            return defaults
        return replace(defaults, wide_gamma=1.0, exact_rows=EXACT_ROWS, landmarks=3000)

    def learn(self, train: Sample, dev: Sample | None) -> None:
        weights, targets = self.weights(train.pairs), self.targets(train.pairs)
        if len(weights) <= self.settings.exact_rows:
            kernel = self._whole_kernel(train)
            train.memo.clear()  # The solver overwrites it.
            self.arrays["heights"], self.arrays["intercept"] = self._solve(kernel, targets, weights)
            return
        random = np.random.default_rng(self.context.seed)
        count = min(self.settings.landmarks, len(weights))
        marks = train.take(random.choice(len(weights), count, False, weights / weights.sum()))
        self._keep(marks, train)
        # Nyström's method: ridge regression in this basis is kernel ridge regression.
        values, vectors = np.linalg.eigh(np.vstack([rows for _, rows in self._kernel(marks)]))
        kept = values > max(1e-6, values[-1] * np.finfo(values.dtype).eps)
        basis, linear = vectors[:, kept] / np.sqrt(values[kept]), self._summaries(train)
        centre = np.average(targets, axis=0, weights=weights)
        y = (targets - centre).reshape(len(weights), -1)
        sums = (
            Sums.of(np.hstack([linear[at], rows @ basis]), y[at], weights[at])
            for at, rows in self._kernel(train)
        )
        found, intercept = reduce(Sums.plus, sums).solve(self.settings.penalty)
        found, width = found.reshape(-1, *targets.shape[1:]), linear.shape[1]
        self.arrays |= {"line": found[:width], "heights": basis @ found[width:]}
        self.arrays["intercept"] = intercept + centre

    def cross_validate(
        self, train: Sample, folds: np.ndarray, dev: Sample | None = None
    ) -> np.ndarray:
        """The folds of an exact fit share one kernel matrix."""
        if len(folds) > self.settings.exact_rows:
            # A fold may be small enough for an exact fit, but must be like the final one.
            approximate = Kernel(replace(self.settings, exact_rows=1), self.context)
            return OnFeatures.cross_validate(approximate, train, folds, dev)
        kernel = self._whole_kernel(train)
        weights, targets = self.weights(train.pairs), self.targets(train.pairs)

        def fit_predict(inside: np.ndarray, held: np.ndarray) -> np.ndarray:
            self.context.check_time()
            own, part = np.flatnonzero(inside), np.empty((inside.sum(),) * 2, np.float32)
            for row, source in zip(part, own, strict=True):
                kernel[source].take(own, out=row, mode="clip")
            heights = np.zeros(targets.shape, np.float32)
            heights[own], centre = self._solve(part, targets[own], weights[own])
            return self._raw(kernel[held] @ heights + centre)

        return out_of_fold(folds, fit_predict)

    def apply(self, sample: Sample) -> np.ndarray:
        heights = self.arrays["heights"]
        scores = np.concatenate([rows @ heights for _, rows in self._kernel(sample)], dtype=float)
        if "line" in self.arrays:
            scores += self._summaries(sample) @ self.arrays["line"]
        return self._raw(scores + self.arrays["intercept"])

    def _raw(self, fitted: np.ndarray) -> np.ndarray:
        """A class's fitted share becomes a logit, once it is bent smoothly to stay above 0."""
        if not isinstance(self.task, Classes):
            return fitted
        present, absent = (np.hypot(x, _BEND) + x for x in (fitted, 1 - fitted))
        return np.log(present / absent if self.task.name == "multilabel" else present, dtype=float)

    def _solve(
        self, kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.linalg import cho_factor, cho_solve

        centre = np.atleast_1d(np.average(targets, axis=0, weights=weights))
        kernel[np.diag_indices_from(kernel)] += max(self.settings.penalty, _MIN_PENALTY) / weights
        factor = cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        return cho_solve(factor, (targets - centre).astype(np.float32), check_finite=False), centre

    def _whole_kernel(self, train: Sample) -> np.ndarray:
        """It is remembered with the sample, since every penalty and fold has the same."""
        self._keep(train, train)
        settings = self.settings
        key = settings.gamma, settings.wide_gamma, settings.bag_weight, settings.group_distance
        if key not in train.memo:
            train.memo.clear()
            kernel = np.empty((len(train.x),) * 2, np.float32)
            for at, rows in self._kernel(train):
                kernel[at] = rows
            train.memo[key] = kernel
        return train.memo[key]

    def _keep(self, marks: Sample, train: Sample) -> None:
        """Store the landmarks, and the spread of each block of features."""
        self._terms = None
        self.arrays["landmarks"], self.arrays["owners"] = marks.x, marks.groups
        for name, bag in marks.sparse.items():
            self.arrays |= {f"{name}.{part}": getattr(bag, part) for part in _CSR}
        self.facts["variances"] = {n: gram.variance(x) for n, x in self._blocks(train).items()}

    def _summaries(self, sample: Sample) -> np.ndarray:
        return sample.x if self.settings.wide_gamma is None else sample.x[:, : sample.narrow]

    def _blocks(self, sample: Sample) -> dict[str, Any]:
        dense = {} if self.settings.wide_gamma is None else sample.wide_blocks()
        return {f"{name} {space}": block for (name, space), block in dense.items()} | sample.sparse

    def _kernel(self, sample: Sample) -> Iterator[tuple[slice, np.ndarray]]:
        if self._terms is None:
            self._terms = self._make_terms(sample)
        rows = self._blocks(sample) | {_SUMMARIES: self._summaries(sample)}
        pairs = [(term, rows[name]) for name, term in self._terms.items()]
        return gram.blocks(
            pairs, sample.groups, self.arrays["owners"], self.settings.group_distance
        )

    def _make_terms(self, like: Sample) -> dict[str, gram.Term]:
        """One for each block of the landmarks' features, which are laid out as in `like`."""
        from scipy.sparse import csr_matrix

        settings, x, variances = (
            self.settings,
            self.arrays["landmarks"],
            self.facts.get("variances", {}),
        )
        sparse = {
            name: csr_matrix(
                tuple(self.arrays[f"{name}.{n}"] for n in _CSR), (len(x), bag.shape[1])
            )
            for name, bag in like.sparse.items()
        }
        marks = replace(like, x=x, sparse=sparse)
        blocks, linear = self._blocks(marks), [] if like.pairs.paired else list(sparse)
        weights = dict.fromkeys(linear, settings.bag_weight)
        radial = [name for name in blocks if name not in linear and variances[name]]
        wide_gamma = 1.0 if settings.wide_gamma is None else settings.wide_gamma
        spaces = Counter(name.split()[0] for name in radial)
        for name in radial:  # Each feature counts alike, in however many spaces.
            share = 1 / len(spaces) / spaces[name.split()[0]]
            weights[name] = wide_gamma * share / (2 * variances[name])
        blocks[_SUMMARIES] = self._summaries(marks)
        if width := blocks[_SUMMARIES].shape[1]:
            weights[_SUMMARIES] = settings.gamma / width
        dtype = np.float64 if settings.wide_gamma is None else np.float32
        return {
            name: gram.Term(blocks[name].astype(dtype, copy=False), weight, name in linear)
            for name, weight in weights.items()
        }
