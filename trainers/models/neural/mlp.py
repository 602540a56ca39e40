"""Ridge regression on the summary features, plus an MLP trained on its residuals."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from trainers.features import ridge
from trainers.features.extraction import Sample
from trainers.models.base import FeatureSettings, OnFeatures, prefixed, unprefixed
from trainers.models.neural import loop
from trainers.models.neural.heads import squared_error


@dataclass(frozen=True)
class MLPSettings(loop.Schedule):
    # The model's inputs; `--features` sets it too.
    features: tuple[str, ...] = (*FeatureSettings.features, "diff", "product")
    layers: tuple[int, ...] = (256, 64)  # The hidden layers' widths.
    dropout: float = 0.3  # The dropout rate after each hidden layer.
    residual: bool = True  # Whether the MLP fits a ridge regression's residuals, or the labels.
    epochs: int = 4
    learning_rate: float = 1e-4


class MLP(OnFeatures):
    defaults = MLPSettings()
    watches_dev = True
    _net: nn.Module | None = None

    def network(self, width: int) -> nn.Sequential:
        sizes, blocks = (width, *self.settings.layers), []
        for inputs, outputs in pairwise(sizes):
            blocks += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
            blocks.append(nn.Dropout(self.settings.dropout))
        last = nn.Linear(sizes[-1], 1)
        if self.settings.residual:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        return nn.Sequential(*blocks, last, nn.Flatten(0))

    def learn(self, train: Sample, dev: Sample | None) -> None:
        labels = train.pairs.labels
        line, intercept, scale = np.zeros(train.narrow), np.zeros(1), 1.0
        if self.settings.residual:
            summaries = train.x[:, : train.narrow].astype(float)
            line, intercept = ridge.fit(summaries, labels, self.weights(train.pairs), 10.0)
            scale = float(labels.std()) or 1.0
        self.arrays |= {"line": line, "intercept": intercept, "scale": np.array([scale])}

        def tensors(sample: Sample) -> list[Tensor]:
            rest = (sample.pairs.labels - self._base(sample)) / scale
            columns = sample.x, rest, self.weights(sample.pairs)
            return [torch.from_numpy(column).float() for column in columns]

        (x, y, weights), held = tensors(train), dev and tensors(dev)
        with loop.seeded(self.context.seed):
            net = self._net = self.network(x.shape[1])

            def loss_of(batch: np.ndarray) -> Tensor:
                rows = torch.from_numpy(batch)
                return squared_error(net(x.index_select(0, rows)), y[rows], weights[rows])

            validate = (lambda: squared_error(net(held[0]), *held[1:]).item()) if held else None
            curves = loop.run(net, len(x), loss_of, validate, self.settings, self.context)
        self.curves = {name: [loss * scale**2 for loss in curve] for name, curve in curves.items()}
        self.arrays |= prefixed("net", loop.to_arrays(net))

    def _base(self, sample: Sample) -> np.ndarray:
        return sample.x[:, : sample.narrow] @ self.arrays["line"] + self.arrays["intercept"]

    @torch.no_grad()
    def apply(self, sample: Sample) -> np.ndarray:
        if self._net is None:
            with loop.seeded(0):
                net = self.network(sample.x.shape[1])
            self._net = loop.from_arrays(net, unprefixed("net", self.arrays))
        rest = self._net(torch.from_numpy(sample.x)).numpy()
        return self._base(sample) + rest * self.arrays["scale"]
