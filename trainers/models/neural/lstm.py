"""Two LSTM layers over word vectors, shared by a pair's texts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from embedcache.keys import text_of
from trainers.dataset import Dataset
from trainers.features.extraction import prefixed, unprefixed
from trainers.models.base import Needs
from trainers.models.neural import loop
from trainers.models.neural.losses import squared_error
from trainers.solvers.ridge import apply_line

_PREDICTION_BATCH = 256


@dataclass(frozen=True)
class LSTMSettings(loop.Schedule):
    layers: tuple[int, ...] = (100, 50)  # Each layer's hidden size.
    dropout: float = 0.1  # The dropout rate before each layer.
    max_words: int = 64  # Texts are cut after this many words.
    epochs: int = 5
    batch_size: int = 32
    learning_rate: float = 2e-3


class _Network(nn.Module):
    def __init__(self, width: int, settings: LSTMSettings, directions: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for cells in settings.layers:
            each = (nn.LSTM(width, cells, batch_first=True) for _ in range(directions))
            self.layers.append(nn.ModuleList(each))
            width = cells * directions
        self.dropout = nn.Dropout(settings.dropout)
        self.head = nn.Linear(2 * width + 1, 1)
        with torch.no_grad():  # Start as a plain cosine, which already orders pairs.
            self.head.weight.zero_()[0, -1] = 3.0
            self.head.bias.fill_(-1.0)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """`words` is (2 * pairs, longest, width), with a pair's texts next to each other."""
        places = torch.arange(words.shape[1])
        real = (places < lengths[:, None])[..., None]
        # Reversing each text within its own length is much faster than packed sequences.
        reverse = (lengths[:, None] - 1 - places).clamp(min=0)[..., None]
        states = words
        layers: Any = self.layers
        for forward, *backward in layers:
            states = self.dropout(states)
            outputs = [forward(states)[0]]
            for lstm in backward:
                outputs.append(
                    lstm(states.take_along_dim(reverse, 1))[0].take_along_dim(reverse, 1)
                )
            states = torch.cat(outputs, dim=2)
        u, v = ((states * real).sum(dim=1) / lengths[:, None]).unflatten(0, (-1, 2)).unbind(1)
        cosine = nn.functional.cosine_similarity(u, v)[:, None]
        return self.head(torch.cat([(u - v).abs(), u * v, cosine], dim=1))[:, 0]


class LSTM(loop.Network):
    defaults = LSTMSettings()
    search = {"learning_rate": [5e-4, 2e-3, 6e-3], "dropout": [0.1, 0.3]}
    directions: ClassVar[int] = 1
    _net: nn.Module | None = None

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "words"

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        labels, words = train.pairs.labels, self._look_up(train)
        seen = np.concatenate(list(words.values()))
        self.arrays = {
            "mean": seen.mean(axis=0),
            "spread": seen.std(axis=0) + np.float32(1e-6),
            "line": np.array([labels.std() or 1.0, labels.mean()]),
        }
        targets = torch.from_numpy((labels - labels.mean()) / self.arrays["line"][0]).float()
        weights = torch.from_numpy(train.weights).float()
        held = valid and self._look_up(valid)
        with loop.seeded(self.resources.seed):
            net = self._net = _Network(seen.shape[1], self.settings, self.directions)

            def loss_of(batch: np.ndarray) -> Tensor:
                scores = net(*self._batch(words, train.sides[batch]))
                return squared_error(scores, targets[batch], weights[batch])

            def validate() -> float:
                assert valid and held
                errors = self._scores(held, valid.sides) - valid.pairs.labels
                return float(np.mean(valid.weights * errors**2))

            watch, seed = validate if valid else None, self.resources.seed
            self.curves = loop.run(net, len(train), loss_of, watch, self.settings, seed)
        self.curves["train"] = [loss * self.arrays["line"][0] ** 2 for loss in self.curves["train"]]
        self.arrays |= prefixed("net", loop.to_arrays(net))

    def decision_function(self, data: Dataset) -> np.ndarray:
        if self._net is None:
            with loop.seeded(0):
                net = _Network(len(self.arrays["mean"]), self.settings, self.directions)
            self._net = loop.from_arrays(net, unprefixed("net", self.arrays))
        return self._scores(self._look_up(data), data.sides)

    def _look_up(self, data: Dataset) -> dict[int, np.ndarray]:
        """A text with no known word becomes one zero vector."""
        vectors = self.resources.words
        assert vectors is not None
        found = {
            n: vectors.sequence(text_of(data.texts[n])) for n in np.unique(data.sides).tolist()
        }
        none = np.zeros((1, vectors.dim), np.float32)
        return {
            n: rows[: self.settings.max_words] if len(rows) else none for n, rows in found.items()
        }

    def _batch(self, words: dict[int, np.ndarray], sides: np.ndarray) -> tuple[Tensor, Tensor]:
        texts = [
            (words[n] - self.arrays["mean"]) / self.arrays["spread"] for n in sides.ravel().tolist()
        ]
        padded = nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, texts)), batch_first=True)
        return padded, torch.tensor(list(map(len, texts)))

    @torch.no_grad()
    def _scores(self, words: dict[int, np.ndarray], sides: np.ndarray) -> np.ndarray:
        assert self._net is not None
        blocks = np.split(sides, range(_PREDICTION_BATCH, len(sides), _PREDICTION_BATCH))
        values = torch.cat([self._net(*self._batch(words, block)) for block in blocks])
        return apply_line(self.arrays["line"], values.numpy().astype(float))


class BiLSTM(LSTM):
    directions = 2
