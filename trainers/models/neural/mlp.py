"""Ridge or logistic regression on the summary features, plus an MLP that corrects it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from trainers.dataset import Dataset
from trainers.features.extraction import prefixed, unprefixed
from trainers.matrix import Matrix
from trainers.models import base
from trainers.models.base import FeatureSettings
from trainers.models.linear import fit_linear
from trainers.models.neural import loop
from trainers.models.neural.losses import loss_for

_SLOW_SEARCH = {"learning_rate": [3e-5, 1e-4, 5e-4], "dropout": [0.1, 0.3, 0.5]}


@dataclass(frozen=True)
class MLPSettings(loop.Schedule, FeatureSettings):
    features: tuple[str, ...] = (*FeatureSettings.features, "diff", "product")
    layers: tuple[int, ...] = (256, 64)  # The hidden layers' widths.
    dropout: float = 0.3  # The dropout rate after each hidden layer.
    residual: bool = True  # Whether the MLP corrects a linear model, or stands alone.
    epochs: int = 4
    learning_rate: float = 1e-4


class MLP(loop.Network):
    defaults = MLPSettings()
    other_defaults = {
        base.CLASSED_PAIRS: {
            "features": (*base.PAIR_SUMMARIES, "diff", "product"),
            "directed": None,
            "layers": (256,),
            "learning_rate": 3e-4,  # The summaries already say much, and a faster rate overfits.
        },
        base.SCORED_TEXTS: {"features": ("topic", "vector")},
        base.CLASSED_TEXTS: {
            "features": ("vector",),
            "layers": (256,),
            "epochs": 10,
            "learning_rate": 2e-3,
        },
    }
    search = {"learning_rate": [5e-4, 2e-3, 6e-3], "dropout": [0.1, 0.3, 0.5]}
    other_searches = {base.SCORED_PAIRS: _SLOW_SEARCH, base.SCORED_TEXTS: _SLOW_SEARCH}
    _net: nn.Module | None = None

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

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        features, shape, scale = train.features, train.targets.shape[1:], 1.0
        line, intercept = np.zeros((features.narrow, *shape)), np.zeros(shape or 1)
        if self.settings.residual:
            line, intercept = fit_linear(
                train, features.x[:, : features.narrow].astype(float), 10.0
            )
            scale = 1.0 if self.task.classes else float(train.targets.std()) or 1.0
        self.arrays = {"line": line, "intercept": intercept, "scale": np.array([scale])}

        def tensors(data: Dataset) -> list[Tensor]:
            linear, targets = self._linear(data.features) / scale, data.targets / scale
            columns = data.features.x, linear, targets, data.weights
            return [torch.from_numpy(column).float() for column in columns]

        own, held, criterion = tensors(train), valid and tensors(valid), loss_for(self.task)
        with loop.seeded(self.resources.seed):
            net = self._net = self.network(features.x.shape[1])

            def loss(x: Tensor, linear: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
                return criterion(linear + net(x), targets, weights)

            def loss_of(batch: np.ndarray) -> Tensor:
                rows = torch.from_numpy(batch)
                return loss(*(column.index_select(0, rows) for column in own))

            watch = (lambda: loss(*held).item()) if held else None
            curves = loop.run(net, len(train), loss_of, watch, self.settings, self.resources.seed)
        self.curves = {name: [loss * scale**2 for loss in curve] for name, curve in curves.items()}
        self.arrays |= prefixed("net", loop.to_arrays(net))

    def _linear(self, features: Matrix) -> np.ndarray:
        return features.x[:, : features.narrow] @ self.arrays["line"] + self.arrays["intercept"]

    @torch.no_grad()
    def decision_function(self, data: Dataset) -> np.ndarray:
        if self._net is None:
            with loop.seeded(0):
                net = self.network(data.features.x.shape[1])
            self._net = loop.from_arrays(net, unprefixed("net", self.arrays))
        rest = self._net(torch.from_numpy(data.features.x)).numpy()
        return self._linear(data.features) + rest * self.arrays["scale"]
