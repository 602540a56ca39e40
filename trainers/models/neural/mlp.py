"""Ridge or logistic regression on the summary features, plus an MLP that corrects it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainers.features import ridge
from trainers.features.sample import Sample
from trainers.models import logistic
from trainers.models.base import prefixed, unprefixed
from trainers.models.neural import loop
from trainers.models.neural.losses import cross_entropy, squared_error
from trainers.models.on_features import PAIR_SUMMARIES, FeatureSettings, OnFeatures
from trainers.tasks import Classes


@dataclass(frozen=True)
class MLPSettings(loop.Schedule, FeatureSettings):
    features: tuple[str, ...] = (*FeatureSettings.features, "diff", "product")
    layers: tuple[int, ...] = (256, 64)  # The hidden layers' widths.
    dropout: float = 0.3  # The dropout rate after each hidden layer.
    residual: bool = True  # Whether the MLP corrects a linear model, or stands alone.
    epochs: int = 4
    learning_rate: float = 1e-4


class MLP(OnFeatures):
    defaults = MLPSettings()
    class_features = (*PAIR_SUMMARIES, "diff", "product")
    text_features = ("topic", "vector")
    watches_dev = True
    _net: nn.Module | None = None

    @classmethod
    def defaults_for(cls, task: str, paired: bool) -> Any:
        defaults = super().defaults_for(task, paired)
        if task == "score":
            return defaults
        if paired:  # The summaries already say much, and a longer schedule overfits.
            return replace(defaults, layers=(256,), learning_rate=3e-4)
        return replace(defaults, features=("vector",), layers=(256,), epochs=10, learning_rate=2e-3)

    def network(self, width: int) -> nn.Sequential:
        sizes, blocks = (width, *self.settings.layers), []
        for inputs, outputs in pairwise(sizes):
            blocks += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
            blocks.append(nn.Dropout(self.settings.dropout))
        last = nn.Linear(sizes[-1], len(self.task.classes) or 1)
        if self.settings.residual:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        return nn.Sequential(*blocks, last, nn.Identity() if self.task.classes else nn.Flatten(0))

    def learn(self, train: Sample, dev: Sample | None) -> None:
        task, labels, weights = self.task, self.targets(train.pairs), self.weights(train.pairs)
        summaries, scale = train.x[:, : train.narrow].astype(float), 1.0
        line = np.zeros((train.narrow, *labels.shape[1:]))
        intercept = np.zeros(labels.shape[1:] or 1)
        if self.settings.residual and isinstance(task, Classes):
            line, intercept = logistic.regression(task, summaries, labels, weights, 10.0)
        elif self.settings.residual:
            line, intercept = ridge.fit(summaries, labels, weights, 10.0)
            scale = float(labels.std()) or 1.0
        self.arrays |= {"line": line, "intercept": intercept, "scale": np.array([scale])}

        def tensors(sample: Sample) -> list[Tensor]:
            base, targets = self._base(sample) / scale, self.targets(sample.pairs) / scale
            columns = sample.x, base, targets, self.weights(sample.pairs)
            return [torch.from_numpy(column).float() for column in columns]

        own, held = tensors(train), dev and tensors(dev)
        with loop.seeded(self.context.seed):
            net = self._net = self.network(train.x.shape[1])

            def loss(x: Tensor, base: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
                if not task.classes:
                    return squared_error(net(x), targets - base, weights)
                return cross_entropy(task.name, base + net(x), targets, weights)

            def loss_of(batch: np.ndarray) -> Tensor:
                rows = torch.from_numpy(batch)
                return loss(*(column.index_select(0, rows) for column in own))

            validate = (lambda: loss(*held).item()) if held else None
            curves = loop.run(net, len(labels), loss_of, validate, self.settings, self.context)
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
