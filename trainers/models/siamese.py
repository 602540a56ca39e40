"""Fine-tuning one shared transformer, so that the cosine of its mean vectors is the score."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from embedcache import ModelError, models
from embedcache.keys import text_of
from embedcache.spec import DEFAULT_MODEL
from trainers.inputs import Inputs
from trainers.models import loop
from trainers.models.base import Needs, Trainer, fit_line
from trainers.models.towers import Tower

_RANK_SCALE = 20.0
_SCALE_PAIRS = 500


@dataclass(frozen=True)
class SiameseSettings(loop.Schedule):
    model: str = DEFAULT_MODEL
    max_tokens: int = 128
    freeze: int = 0  # Lower layers that are not trained; below 0, all but that many.
    loss: Literal["mse", "rank"] = "mse"
    epochs: int = 2
    batch_size: int = 32
    learning_rate: float = 5e-5


class Siamese(Trainer):
    defaults = SiameseSettings()
    watches_dev = True

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return "text"

    def _open(self, name: str) -> None:
        model = models.load_sentence_transformer(name)
        self._module = model[0]
        if not hasattr(self._module, "auto_model"):
            raise ModelError(
                f"{name} is no transformer, so it cannot be fine-tuned; choose another."
            )
        self._limit = models.token_limit(self._module.auto_model, self.settings.max_tokens)
        device = models.pick_device(self.context.device)
        self._tower = Tower(self._module.auto_model, self._module.tokenizer, self._limit, device)

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        with loop.seeded(self.context.seed):
            self._open(self.settings.model)
            tower, labels = self._tower, train.pairs.labels
            texts, held = self._tokens(train), self._tokens(dev) if dev else []
            if self.settings.freeze:
                tower.freeze(self.settings.freeze)
                hide = None if self.context.progress else True
                with tqdm(total=len({*texts, *held}), unit="text", disable=hide) as bar:
                    for count in tower.precompute(texts + held):
                        bar.update(count)
            low, span = labels.min(), np.ptp(labels) or 1.0

            def loss_of(batch: np.ndarray) -> Tensor:
                cosines = self._cosines([texts[2 * i + side] for i in batch for side in (0, 1)])
                return self._loss(cosines, (labels[batch] - low) / span)

            def validate() -> float:
                assert dev is not None
                return self._loss(self._cosines(held), (dev.pairs.labels - low) / span).item()

            self.curves = loop.run(
                tower.transformer,
                len(train),
                loss_of,
                validate if dev else None,
                self.settings,
                self.context,
                True,
            )
            # Files are often sorted by label, so the scale is fitted on a random sample.
            sample = np.random.default_rng(0).permutation(len(train))[:_SCALE_PAIRS]
            with torch.no_grad():
                cosines = self._cosines([texts[2 * i + side] for i in sample for side in (0, 1)])
            self.arrays["line"] = fit_line(cosines.cpu().numpy().astype(float), labels[sample])
            tower.forget()

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> np.ndarray:
        cosines = self._cosines(self._tokens(inputs)).cpu().numpy().astype(float)
        return np.polyval(self.arrays["line"], cosines)

    def _tokens(self, inputs: Inputs) -> list[tuple[int, ...]]:
        return self._tower.tokenise(
            [text_of(text) for row in inputs.pairs.rows for text in row.texts]
        )

    def _cosines(self, texts: list[tuple[int, ...]]) -> Tensor:
        vectors = self._tower.vectors(texts)
        return nn.functional.cosine_similarity(vectors[::2], vectors[1::2])

    def _loss(self, cosines: Tensor, labels: np.ndarray) -> Tensor:
        targets = torch.from_numpy(labels).to(cosines)
        if self.settings.loss == "mse":
            return nn.functional.mse_loss(cosines, targets)
        # Every two pairs whose cosines are in the wrong order cost in proportion to their gap.
        gaps = (targets[:, None] - targets).clamp(min=0)
        wrong = nn.functional.softplus(_RANK_SCALE * (cosines - cosines[:, None]))
        return (gaps * wrong).sum() / gaps.sum().clamp(min=1e-9)

    def save(self, folder: Path) -> None:
        """The run's folder is itself a sentence-transformers model."""
        super().save(folder)
        models.save_mean_pooled(self._module, self._limit, folder)

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._open(str(folder.resolve()))
