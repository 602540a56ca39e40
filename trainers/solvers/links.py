"""How logits become probabilities: of one class among several, or of each class on its own."""

from __future__ import annotations

import numpy as np

TINY = 1e-15  # The least probability that a log loss counts.
BEND = 0.1


class Softmax:
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def logits(self, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
        return np.log(present, dtype=float)

    def losses(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's log loss. A row whose class has no column gets the least probability."""
        logs, unseen = np.log(np.maximum(probabilities, TINY)), (1 - truth.sum(axis=1)).round(6)
        return -(truth * logs).sum(axis=1) - unseen * np.log(TINY)

    def from_least_squares(self, shares: np.ndarray) -> np.ndarray:
        """A class's fitted share becomes a logit, once it is bent smoothly to stay above 0."""
        return self.logits(*(np.hypot(x, BEND) + x for x in (shares, 1 - shares)))


class Sigmoid(Softmax):
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-logits.clip(-60, 60)))

    def logits(self, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
        return np.log(present / absent, dtype=float)

    def losses(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Summed over the classes."""
        present, absent = (np.log(np.maximum(x, TINY)) for x in (probabilities, 1 - probabilities))
        return -(truth * present + (1 - truth) * absent).sum(axis=1)


Link = Softmax
