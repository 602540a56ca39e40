"""Predicting how the raters will vote: one distribution gives the mean, median and disagreement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from trainers.data.pairs import Pairs
from trainers.data.scale import MAX_LEVELS
from trainers.features import ridge
from trainers.features.sample import Sample
from trainers.models import logistic, thresholds
from trainers.models.on_features import FeatureSettings, OnFeatures
from trainers.tasks import Classes

_BINS = 5
_TOPIC_PENALTY = 0.3
_KNOTS = (-1.5, -0.5, 0.5, 1.5)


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


class Ordinal(OnFeatures):
    """Multinomial logistic regression, on the features and on sigmoids of a ridge fit to them."""

    defaults = OrdinalSettings()
    many_spaces = True

    def learn(self, train: Sample, dev: Sample | None) -> None:
        pairs, weights = train.pairs, self.weights(train.pairs)
        steps, shares = vote_shares(pairs)
        self.facts["target"] = pairs.target
        x = self._vote_features(train).astype(float)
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
            features = self._disagreement_features(train)
            penalty = np.where(np.arange(features.shape[1]) < 2, 1e-4, _TOPIC_PENALTY) * len(
                features
            )
            self.arrays["division"] = np.r_[ridge.fit(features, pairs.labels, weights, penalty)]
        elif pairs.target in ("median", None) and (levels := self.levels) is not None:
            self.arrays["levels"] = levels
            self.arrays["cuts"] = thresholds.fit(self.apply(train), train, levels)

    def distribution(self, sample: Sample) -> np.ndarray:
        """Return (pairs, steps): the probability that a rater gives each step."""
        logits, basis = self.arrays["logits"], self._basis(sample)
        values = np.empty((len(basis), logits.shape[2]))
        for group in np.unique(sample.groups):
            values[sample.groups == group] = basis[sample.groups == group] @ logits[group]
        return softmax(values, axis=1)

    def apply(self, sample: Sample) -> np.ndarray:
        """The expected vote, or the expected disagreement."""
        if self.facts["target"] != "disagreement":
            return self.distribution(sample) @ self.arrays["steps"]
        line = self.arrays["division"]
        return self._disagreement_features(sample) @ line[:-1] + line[-1]

    def _disagreement_features(self, sample: Sample) -> np.ndarray:
        """The expected disagreement, and what corrects it.

        Alone, it counts the model's uncertainty as the raters', and knows nothing of hard topics.
        """
        shares, steps = self.distribution(sample), self.arrays["steps"]
        mean = shares @ steps
        middle = (mean - steps[0]) * (steps[-1] - mean) / (np.ptp(steps) or 1)
        return np.c_[expected_disagreement(shares, steps), middle, sample.x[:, _is_topic(sample)]]

    def _vote_features(self, sample: Sample) -> np.ndarray:
        return (
            sample.x[:, ~_is_topic(sample)] if self.facts["target"] == "disagreement" else sample.x
        )

    def _basis(self, sample: Sample) -> np.ndarray:
        x = self._vote_features(sample)
        trend = (x @ self.arrays["line"] + self.arrays["intercept"])[:, None]
        sigmoids = np.tanh(trend - _KNOTS)
        return np.hstack([np.full_like(trend, 5.0), 3 * trend, 3 * sigmoids, x])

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


def _logistic(
    basis: np.ndarray, shares: np.ndarray, weights: np.ndarray, centre: np.ndarray, penalty: float
) -> np.ndarray:
    penalty += 1 / len(basis)  # Small samples need more regularisation.
    return logistic.fit(Classes(()), basis, shares, weights, penalty, centre=centre)
