"""Predicting how the raters will vote: one distribution gives the mean, median and disagreement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainers.data.pairs import Pairs
from trainers.data.scale import MAX_LEVELS, Scale
from trainers.features import ridge
from trainers.features.extraction import Sample
from trainers.models import thresholds
from trainers.models.base import FeatureSettings, OnFeatures

_BINS = 5
_TOPIC_PENALTY = 0.3
_KNOTS = (-1.5, -0.5, 0.5, 1.5)


@dataclass(frozen=True)
class OrdinalSettings(FeatureSettings):
    # Where there are groups: one model, one for each, or one that each may bend a little.
    groups: Literal["joint", "separate", "blend"] = "blend"
    penalty: float = 0.03
    group_penalty: float = 1.0


def vote_shares(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale's steps, and each pair's share of votes on each.

    Without votes the label is the one vote. A vote between two steps is divided between them.
    """
    votes = pairs.votes if pairs.target else [[label] for label in pairs.labels.tolist()]
    cast = np.array([vote for each in votes for vote in each])
    steps = np.unique(cast)
    if len(steps) > MAX_LEVELS:
        steps = np.linspace(steps[0], steps[-1], _BINS)
    counts = np.array(list(map(len, votes)))
    owners = np.repeat(np.arange(len(votes)), counts)
    shares = [np.bincount(owners, np.interp(cast, steps, peak)) for peak in np.eye(len(steps))]
    return steps, np.stack(shares, axis=1) / counts[:, None]


class Ordinal(OnFeatures):
    """Multinomial logistic regression, on the features and on a bent line through them."""

    defaults = OrdinalSettings()
    many_spaces = True

    def learn(self, train: Sample, dev: Sample | None) -> None:
        pairs, weights = train.pairs, self.weights(train.pairs)
        steps, shares = vote_shares(pairs)
        self.facts["target"] = pairs.target
        x = self._voting_columns(train).astype(float)
        line, intercept = ridge.fit(x, shares @ steps, weights, 0.01 * len(weights))
        trend = x @ line + intercept
        spread = trend.std() or 1.0
        self.arrays |= {
            "steps": steps,
            "line": line / spread,
            "intercept": (intercept - trend.mean()) / spread,
        }
        self.arrays["logits"] = self._solve(self._basis(train), shares, train)
        if pairs.target == "disagreement":
            signs = self._signs_of_division(train)
            penalty = np.where(np.arange(signs.shape[1]) < 2, 1e-4, _TOPIC_PENALTY) * len(signs)
            self.arrays["division"] = np.r_[ridge.fit(signs, pairs.labels, weights, penalty)]
        elif pairs.target in ("median", None) and (levels := Scale.of(pairs).levels) is not None:
            self.arrays["levels"] = levels
            self.arrays["cuts"] = thresholds.fit(self.expected(train), train, levels)

    def distribution(self, sample: Sample) -> np.ndarray:
        """Return (pairs, steps): the chance that a rater gives each step."""
        logits, basis = self.arrays["logits"], self._basis(sample)
        values = np.empty((len(basis), logits.shape[2]))
        for group in np.unique(sample.groups):
            values[sample.groups == group] = basis[sample.groups == group] @ logits[group]
        return _softmax(values)

    def expected(self, sample: Sample) -> np.ndarray:
        """The target before any cutting into steps."""
        if self.facts["target"] != "disagreement":
            return self.distribution(sample) @ self.arrays["steps"]
        line = self.arrays["division"]
        return self._signs_of_division(sample) @ line[:-1] + line[-1]

    def _signs_of_division(self, sample: Sample) -> np.ndarray:
        """The expected disagreement, and what corrects it.

        Alone, it counts the model's own doubt as the raters', and knows nothing of hard topics.
        """
        shares, steps = self.distribution(sample), self.arrays["steps"]
        mean = shares @ steps
        middle = (mean - steps[0]) * (steps[-1] - mean) / (np.ptp(steps) or 1)
        return np.c_[expected_disagreement(shares, steps), middle, sample.x[:, _is_topic(sample)]]

    def _voting_columns(self, sample: Sample) -> np.ndarray:
        return (
            sample.x[:, ~_is_topic(sample)] if self.facts["target"] == "disagreement" else sample.x
        )

    def apply(self, sample: Sample) -> np.ndarray:
        if "cuts" not in self.arrays:
            return self.expected(sample)
        return thresholds.apply(
            self.expected(sample), sample.groups, self.arrays["cuts"], self.arrays["levels"]
        )

    def _basis(self, sample: Sample) -> np.ndarray:
        x = self._voting_columns(sample)
        trend = (x @ self.arrays["line"] + self.arrays["intercept"])[:, None]
        bends = np.tanh(trend - _KNOTS)
        return np.hstack([np.full_like(trend, 5.0), 3 * trend, 3 * bends, x])

    def _solve(self, basis: np.ndarray, shares: np.ndarray, train: Sample) -> np.ndarray:
        """Return (groups + 1, basis, steps); the last is for groups that were not seen."""
        count, mode, weights = train.group_count, self.settings.groups, self.weights(train.pairs)
        masks = [train.groups == number for number in range(count)]
        zero = np.zeros((basis.shape[1], shares.shape[1]))
        joint = _logistic(basis, shares, weights, zero, self.settings.penalty)
        if mode == "joint" or count == 1:
            return np.stack([joint] * (count + 1))
        centre, penalty = (
            (joint, self.settings.group_penalty)
            if mode == "blend"
            else (zero, self.settings.penalty)
        )
        own = [
            _logistic(basis[mask], shares[mask], weights[mask], centre, penalty)
            if mask.any()
            else joint
            for mask in masks
        ]
        return np.stack([*own, joint])


def _is_topic(sample: Sample) -> np.ndarray:
    wide = sample.x.shape[1] - sample.narrow
    return np.array([name == "topic" for name in sample.summaries] + [False] * wide)


def expected_disagreement(shares: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The sum of p_i p_j |i - j|."""
    return ((shares @ np.abs(steps[:, None] - steps)) * shares).sum(axis=1)


def _softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values - values.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _logistic(
    basis: np.ndarray, shares: np.ndarray, weights: np.ndarray, centre: np.ndarray, penalty: float
) -> np.ndarray:
    """Minimise the mean cross-entropy, plus a penalty on the distance from `centre`."""
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    weights = weights[:, None] / weights.sum()
    penalty += 1 / len(basis)  # Few pairs need more restraint.
    # In these coordinates the problem is nearly round, and needs ten times fewer steps.
    values, vectors = np.linalg.eigh(
        basis.T @ (basis * weights) / 4 + penalty * np.eye(len(centre))
    )
    turn = vectors / np.sqrt(values)
    turned, start = basis @ turn, basis @ centre

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        move = flat.reshape(centre.shape)
        predicted, pull = _softmax(start + turned @ move), penalty * move / values[:, None]
        loss = -(weights * shares * np.log(predicted + 1e-12)).sum() + (pull * move).sum() / 2
        return loss, (turned.T @ (weights * (predicted - shares)) + pull).ravel()

    with threadpool_limits(1):  # NumPy's and SciPy's threads fight over such small products.
        found = minimize(cost, np.zeros(centre.size), jac=True, method="L-BFGS-B", tol=1e-7)
    return centre + turn @ found.x.reshape(centre.shape)
