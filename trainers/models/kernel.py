"""Kernel ridge regression: exact, or approximated from landmarks (Nyström)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from trainers.dataset import Dataset
from trainers.features import bags
from trainers.matrix import Matrix
from trainers.models import base, gram
from trainers.solvers.ridge import Sums
from trainers.tasks import Classes

EXACT_ROWS = 16_000
_MIN_PENALTY = 1e-3  # An exact fit is in float32, and repeated rows would make it singular.
_SUMMARIES = "summaries"
_SIDES, _SIDES_WEIGHT = "sides", 0.5
_CSR = ("data", "indices", "indptr")


@dataclass(frozen=True)
class KernelSettings(base.FeatureSettings):
    penalty: float | None = 2.0  # The L2 penalty; `auto` cross-validates it.
    gamma: float = 0.25  # The RBF kernel's coefficient, on the features' mean squared difference.
    # The same for the other features, each scaled to a mean distance of 1; `none` joins them all.
    wide_gamma: float | None = None
    bag_weight: float = 0.2  # The weight of a single text's `words` and `characters`.
    # A single text's words and n-grams are weighted by their χ² with the labels, to this power.
    chi2_power: float = 0.0
    exact_rows: int = 1  # Up to this many training rows, the fit is exact: all are landmarks.
    landmarks: int = 400  # The training rows sampled to approximate the kernel.
    group_distance: float = 0.5  # How far apart groups lie; at 0 they are fitted as one.


class Kernel(base.Model):
    """Classes are fitted as their shares, by least squares.

    The arrays `heights` and `owners` are the landmarks' dual coefficients and their groups.
    """

    defaults = KernelSettings()
    other_defaults = base.feature_defaults(
        (*base.PAIR_SUMMARIES, "diff", "words"),
        ("vector", "words", "characters"),
        penalty=None,
        wide_gamma=1.0,
        exact_rows=EXACT_ROWS,
        landmarks=3000,
    )
    search = {"penalty": [0.06, 0.2, 0.6, 2.0], "wide_gamma": [0.3, 1.0, 3.0]}
    other_searches = {
        base.SCORED_PAIRS: {"penalty": [0.6, 2.0, 6.0, 20.0], "gamma": [0.08, 0.25, 0.75]}
    }
    reads_sparse = True
    penalties = (0.02, 0.06, 0.2, 0.6, 2.0, 6.0, 20.0)
    _terms: dict[str, gram.Term] | None = None
    _relevance: Mapping[str, np.ndarray] = {}
    _whole: Matrix | None = None  # What a fold's exact fit shares its kernel matrix with.

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        """A fold is fitted as all the rows will be, though it may be small enough to be exact."""
        whole, rows = train.features.source or (train.features, None)
        self._relevance = dict(self._weigh_words(train))
        if len(whole.x) > self.settings.exact_rows:
            return self._fit_landmarks(train)
        if self._relevance:  # This kernel knows the labels, so no other fit may share it.
            whole, rows = replace(train.features), None
        kernel = self._whole_kernel(whole)
        if rows is None:
            whole.memo.clear()  # The solver overwrites it.
            part = kernel
        else:
            self._whole, part = whole, np.empty((len(rows),) * 2, np.float32)
            for row, source in zip(part, rows, strict=True):
                kernel[source].take(rows, out=row, mode="clip")
        dual = np.zeros((len(kernel), *train.targets.shape[1:]), np.float32)
        at = slice(None) if rows is None else rows
        dual[at], self.arrays["intercept"] = self._solve(part, train.targets, train.weights)
        self.arrays["heights"] = dual

    def _weigh_words(self, train: Dataset) -> Iterator[tuple[str, np.ndarray]]:
        """For each bag, its columns' weights, which leave its rows as long on average."""
        features, power = train.features, self.settings.chi2_power
        for name, bag in features.sparse.items() if power and not features.paired else ():
            chi2 = bags.chi_squared(bag, train.targets, train.weights)
            relevance = (chi2 / (chi2.max(initial=0) or 1.0)) ** power
            squares = np.asarray(bag.multiply(bag).sum(axis=0)).ravel()
            yield name, relevance * squares.sum() / (relevance @ squares or 1.0)

    def _fit_landmarks(self, train: Dataset) -> None:
        """Nyström's method: ridge regression in the landmarks' basis is kernel ridge regression."""
        features, weights, targets = train.features, train.weights, train.targets
        random = np.random.default_rng(self.resources.seed)
        count = min(self.settings.landmarks, len(weights))
        landmarks = features.take(
            random.choice(len(weights), count, False, weights / weights.sum())
        )
        self._keep(landmarks, features)
        values, vectors = np.linalg.eigh(np.vstack([rows for _, rows in self._kernel(landmarks)]))
        kept = values > max(1e-6, values[-1] * np.finfo(values.dtype).eps)
        basis, linear = vectors[:, kept] / np.sqrt(values[kept]), self.summaries(features)
        centre = np.average(targets, axis=0, weights=weights)
        y = (targets - centre).reshape(len(weights), -1)
        sums = (
            Sums.of(np.hstack([linear[at], rows @ basis]), y[at], weights[at])
            for at, rows in self._kernel(features)
        )
        found, intercept = reduce(Sums.plus, sums).solve(self.settings.penalty)
        found, width = found.reshape(-1, *targets.shape[1:]), linear.shape[1]
        self.arrays |= {"line": found[:width], "heights": basis @ found[width:]}
        self.arrays["intercept"] = intercept + centre

    def decision_function(self, data: Dataset) -> np.ndarray:
        features, task = data.features, self.task
        whole, rows = features.source or (None, None)
        blocks: Iterable[tuple[Any, np.ndarray]]
        if isinstance(whole, Matrix) and whole is self._whole:
            blocks = [(rows, self._whole_kernel(whole)[rows])]
        else:
            blocks = self._kernel(features)
        fitted = np.concatenate(
            [block @ self.arrays["heights"] for _, block in blocks], dtype=float
        )
        if "line" in self.arrays:
            fitted += self.summaries(features) @ self.arrays["line"]
        fitted += self.arrays["intercept"]
        return task.link.from_least_squares(fitted) if isinstance(task, Classes) else fitted

    def _solve(
        self, kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.linalg import cho_factor, cho_solve

        centre = np.atleast_1d(np.average(targets, axis=0, weights=weights))
        kernel[np.diag_indices_from(kernel)] += max(self.settings.penalty, _MIN_PENALTY) / weights
        factor = cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        return cho_solve(factor, (targets - centre).astype(np.float32), check_finite=False), centre

    def _whole_kernel(self, whole: Matrix) -> np.ndarray:
        """It is remembered with the features, since every penalty and fold has the same."""
        settings = self.settings
        key = settings.gamma, settings.wide_gamma, settings.bag_weight, settings.group_distance
        if key not in whole.memo:
            whole.memo.clear()
            self._keep(whole, whole)
            kernel = np.empty((len(whole.x),) * 2, np.float32)
            for at, rows in self._kernel(whole):
                kernel[at] = rows
            whole.memo[key] = kernel, dict(self.arrays), dict(self.facts)
        kernel, arrays, facts = whole.memo[key]
        self.arrays, self.facts = arrays | self.arrays, facts | self.facts
        return np.asarray(kernel)

    def _keep(self, landmarks: Matrix, train: Matrix) -> None:
        """Store the landmarks, and the spread of each block of features."""
        self._terms, self.arrays = None, {"landmarks": landmarks.x, "owners": landmarks.groups}
        for name, bag in landmarks.sparse.items():
            self.arrays |= {f"{name}.{part}": getattr(bag, part) for part in _CSR}
            if name in self._relevance:  # On one side of a dot product, it counts for both.
                weighted = bag.data * self._relevance[name][bag.indices]
                self.arrays[f"{name}.data"] = weighted.astype(np.float32)
        self.facts["variances"] = {n: gram.variance(x) for n, x in self._blocks(train).items()}

    def summaries(self, features: Matrix) -> np.ndarray:
        return features.x if self.settings.wide_gamma is None else features.x[:, : features.narrow]

    def _blocks(self, features: Matrix) -> dict[str, Any]:
        dense = {} if self.settings.wide_gamma is None else features.wide_blocks()
        return {
            f"{name} {space}": block for (name, space), block in dense.items()
        } | features.sparse

    def terms(self, features: Matrix) -> list[tuple[gram.Term, Any]]:
        """Each of the kernel's terms, with the block of these features that it reads."""
        if self._terms is None:
            self._terms = self._make_terms(features)
        rows = self._blocks(features) | {_SUMMARIES: self.summaries(features)}
        return [(term, rows[name]) for name, term in self._terms.items()]

    def _kernel(self, features: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
        owners, distance = self.arrays["owners"], self.settings.group_distance
        return gram.blocks(self.terms(features), features.groups, owners, distance)

    def _make_terms(self, like: Matrix) -> dict[str, gram.Term]:
        """One for each block of the landmarks' features, which are laid out as in `like`."""
        from scipy.sparse import csr_matrix

        settings, arrays, variances = self.settings, self.arrays, self.facts.get("variances", {})
        x = arrays["landmarks"]
        sparse = {
            name: csr_matrix(tuple(arrays[f"{name}.{n}"] for n in _CSR), (len(x), bag.shape[1]))
            for name, bag in like.sparse.items()
        }
        landmarks = replace(like, x=x, sparse=sparse)
        blocks, linear = self._blocks(landmarks), [] if like.paired else list(sparse)
        weights = dict.fromkeys(linear, settings.bag_weight)
        if _SIDES in blocks:
            linear, weights[_SIDES] = [_SIDES], _SIDES_WEIGHT
        radial = [name for name in blocks if name not in linear and variances[name]]
        wide_gamma = 1.0 if settings.wide_gamma is None else settings.wide_gamma
        spaces = Counter(name.split()[0] for name in radial)
        for name in radial:  # Each feature counts alike, in however many spaces.
            share = 1 / len(spaces) / spaces[name.split()[0]]
            weights[name] = wide_gamma * share / (2 * variances[name])
        blocks[_SUMMARIES] = self.summaries(landmarks)
        if width := blocks[_SUMMARIES].shape[1]:
            weights[_SUMMARIES] = settings.gamma / width
        dtype = np.float64 if settings.wide_gamma is None else np.float32
        return {
            name: (gram.PairTerm if name == _SIDES else gram.Term)(
                blocks[name].astype(dtype, copy=False), weight, name in linear
            )
            for name, weight in weights.items()
        }
