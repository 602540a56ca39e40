"""Predicting how the raters will vote: one distribution gives the mean, median and disagreement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trainers.data.pairs import Pairs
from trainers.data.scale import MAX_LEVELS
from trainers.dataset import Dataset
from trainers.matrix import Matrix
from trainers.models.base import FeatureSettings, Grid, Model, feature_defaults
from trainers.solvers import logistic, ridge
from trainers.solvers.links import Softmax

_BINS = 5
_TOPIC_PENALTY = 0.3
KNOTS = (-1.5, -0.5, 0.5, 1.5)


@dataclass(frozen=True)
class OrdinalSettings(FeatureSettings):
    features: tuple[str, ...] = (*FeatureSettings.features, "projected")
    # One model for all groups, one for each, or one for each that is shrunk towards the joint one.
    groups: Literal["joint", "separate", "blend"] = "blend"
    penalty: float = 0.01  # The L2 penalty, against the mean cross-entropy.
    group_penalty: float = 10.0  # With `blend`, how strongly each group's model is shrunk.


def vote_shares(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale's steps, and each pair's share of votes on each.

    Without votes the label is the one vote. A vote between two steps is divided between them.
    """
    by_votes = pairs.target not in (None, "weighted")  # The votes would undo the weighting.
    votes = pairs.votes if by_votes else [[label] for label in pairs.labels.tolist()]
    cast = np.array([vote for each in votes for vote in each])
    steps = np.unique(cast)
    if len(steps) > MAX_LEVELS:
        steps = np.linspace(steps[0], steps[-1], _BINS)
    counts = np.array(list(map(len, votes)))
    owners = np.repeat(np.arange(len(votes)), counts)
    shares = [np.bincount(owners, np.interp(cast, steps, peak)) for peak in np.eye(len(steps))]
    return steps, np.stack(shares, axis=1) / counts[:, None]


class Ordinal(Model):
    """Multinomial logistic regression, on the features and on sigmoids of a ridge fit to them."""

    defaults = OrdinalSettings()
    other_defaults = feature_defaults()
    search = {"penalty": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]}
    many_spaces = True
    cuts_targets = ("median", None)

    @classmethod
    def search_for(cls, settings: Any, pairs: Pairs) -> Grid:
        grouped = len(set(pairs.groups.tolist())) > 1
        return cls.search | ({"groups": ["blend", "joint", "separate"]} if grouped else {})

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        pairs, weights, features = train.pairs, train.weights, train.features
        steps, shares = vote_shares(pairs)
        self.facts["target"] = pairs.target
        x = self._vote_features(features).astype(float)
        line, intercept = ridge.fit(x, shares @ steps, weights, 0.01 * len(weights))
        trend = x @ line + intercept
        spread = trend.std() or 1.0
        self.arrays |= {
            "steps": steps,
            "line": line / spread,
            "intercept": (intercept - trend.mean()) / spread,
        }
        self.arrays["logits"] = self._solve(features, shares, weights)
        if pairs.target == "disagreement":
            x = self._disagreement_features(features)
            penalty = np.where(np.arange(x.shape[1]) < 2, 1e-4, _TOPIC_PENALTY) * len(x)
            self.arrays["division"] = np.r_[ridge.fit(x, pairs.labels, weights, penalty)]

    def distribution(self, features: Matrix) -> np.ndarray:
        """Return (pairs, steps): the probability that a rater gives each step."""
        logits, basis = self.arrays["logits"], self._basis(features)
        values = np.empty((len(basis), logits.shape[2]))
        for group in np.unique(features.groups):
            values[features.groups == group] = basis[features.groups == group] @ logits[group]
        return Softmax().probabilities(values)

    def decision_function(self, data: Dataset) -> np.ndarray:
        """The expected vote, or the expected disagreement."""
        features = data.features
        if self.facts["target"] != "disagreement":
            return self.distribution(features) @ self.arrays["steps"]
        line = self.arrays["division"]
        return self._disagreement_features(features) @ line[:-1] + line[-1]

    def _disagreement_features(self, features: Matrix) -> np.ndarray:
        """The expected disagreement, and what corrects it.

        Alone, it counts the model's uncertainty as the raters', and knows nothing of hard topics.
        """
        shares, steps = self.distribution(features), self.arrays["steps"]
        mean = shares @ steps
        middle = (mean - steps[0]) * (steps[-1] - mean) / (np.ptp(steps) or 1)
        topics = features.x[:, is_topic(features)]
        return np.c_[expected_disagreement(shares, steps), middle, topics]

    def _vote_features(self, features: Matrix) -> np.ndarray:
        x = features.x
        return x[:, ~is_topic(features)] if self.facts["target"] == "disagreement" else x

    def _basis(self, features: Matrix) -> np.ndarray:
        x = self._vote_features(features)
        trend = (x @ self.arrays["line"] + self.arrays["intercept"])[:, None]
        sigmoids = np.tanh(trend - KNOTS)
        return np.hstack([np.full_like(trend, 5.0), 3 * trend, 3 * sigmoids, x])

    def _solve(self, features: Matrix, shares: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (groups + 1, basis, steps); the last is for groups that were not seen."""
        count, mode, basis = features.group_count, self.settings.groups, self._basis(features)
        masks = [features.groups == number for number in range(count)]
        zero = np.zeros((basis.shape[1], shares.shape[1]))
        joint = _logistic(basis, shares, weights, zero, self.settings.penalty)
        if mode == "joint" or count == 1:
            return np.stack([joint] * (count + 1))
        prior = joint, self.settings.group_penalty
        prior = prior if mode == "blend" else (zero, self.settings.penalty)
        own = [
            _logistic(basis[x], shares[x], weights[x], *prior) if x.any() else joint for x in masks
        ]
        return np.stack([*own, joint])


def is_topic(features: Matrix) -> np.ndarray:
    wide = features.x.shape[1] - features.narrow
    return np.array([name == "topic" for name in features.summaries] + [False] * wide)


def expected_disagreement(shares: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The sum of p_i p_j |i - j|."""
    return ((shares @ np.abs(steps[:, None] - steps)) * shares).sum(axis=1)


def _logistic(
    basis: np.ndarray, shares: np.ndarray, weights: np.ndarray, centre: np.ndarray, penalty: float
) -> np.ndarray:
    penalty += 1 / len(basis)  # Small samples need more regularisation.
    return logistic.fit(Softmax(), basis, shares, weights, penalty, centre=centre)
