"""Fine-tuning one shared transformer, so that the cosine of its mean vectors is the score."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from embedcache import DEFAULT_MODEL, ModelError
from embedcache.encoders import model_files
from embedcache.keys import text_of
from trainers.features.inputs import Inputs
from trainers.models.base import Needs, Trainer, fit_line, prefixed, unprefixed
from trainers.models.neural import loop
from trainers.models.neural.heads import LOSSES, Head
from trainers.models.neural.towers import Tokens, Tower

_BLOCK_PAIRS = 256
_SCALE_PAIRS = 500


@dataclass(frozen=True)
class SiameseSettings(loop.Schedule):
    model: str = DEFAULT_MODEL  # The transformer to fine-tune; `--model` sets it too.
    max_tokens: int = 128  # Texts are cut after this many tokens.
    freeze: int = 0  # Lower layers that are not trained; below 0, all but that many.
    # Squared error on labels scaled to 0-1, the correlation in each batch, or a pairwise rank loss.
    loss: Literal["mse", "pearson", "rank"] = "mse"
    alignment: float = 0.0  # The share of the score that comes from matching tokens.
    dropout: float = 0.1  # The transformer's dropout rate. At 0, a step on a CPU is quicker.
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
        model = model_files.load_sentence_transformer(name)
        self._module = model[0]
        self._lock = threading.Lock()  # A packed pass swaps parts of the transformer in and out.
        if not hasattr(self._module, "auto_model"):
            raise ModelError(
                f"{name} is no transformer, so it cannot be fine-tuned; choose another."
            )
        self._limit = model_files.token_limit(self._module.auto_model, self.settings.max_tokens)
        device = model_files.pick_device(self.context.device)
        self._tower = Tower(self._module.auto_model, self._module.tokenizer, self._limit, device)
        width = self._module.get_embedding_dimension()
        self._head = Head(width, self.settings.alignment).to(device)

    def fit(self, train: Inputs, dev: Inputs | None) -> None:
        with loop.seeded(self.context.seed, model_files.pick_device(self.context.device)):
            self._open(self.settings.model)
            tower, labels, weights = self._tower, train.pairs.labels, self.weights(train.pairs)
            texts, held = self._tokens(train), self._tokens(dev) if dev else []
            if self.settings.freeze:
                tower.freeze(self.settings.freeze)
                hide = None if self.context.progress else True
                with tqdm(total=len({*texts, *held}), unit="text", disable=hide) as bar:
                    for count in tower.precompute(texts + held):
                        bar.update(count)
            net = nn.ModuleList([tower.transformer, self._head])
            for module in net.modules():
                if isinstance(module, nn.Dropout):
                    module.p = self.settings.dropout
            low, span = labels.min(), np.ptp(labels) or 1.0

            def loss(texts: list[Tokens], labels: np.ndarray, weights: np.ndarray) -> Tensor:
                scores = self._scores(texts)
                targets = scores.new_tensor((labels - low) / span)
                return LOSSES[self.settings.loss](scores, targets, scores.new_tensor(weights))

            self.curves = loop.run(
                net,
                len(train),
                lambda batch: loss(_of_pairs(texts, batch), labels[batch], weights[batch]),
                (lambda: loss(held, dev.pairs.labels, self.weights(dev.pairs)).item())
                if dev
                else None,
                self.settings,
                self.context,
                resumable=True,
            )
            # Files are often sorted by label, so the scale is fitted on a random sample.
            sample = np.random.default_rng(0).permutation(len(train))[:_SCALE_PAIRS]
            self.arrays["line"] = fit_line(
                self._raw(_of_pairs(texts, sample)), labels[sample], weights[sample]
            )
            self.arrays |= prefixed("head", loop.to_arrays(self._head))
            tower.forget()

    def raw_scores(self, inputs: Inputs) -> np.ndarray:
        with self._lock:
            return np.polyval(self.arrays["line"], self._raw(self._tokens(inputs)))

    def _tokens(self, inputs: Inputs) -> list[Tokens]:
        return self._tower.tokenise(
            [text_of(text) for row in inputs.pairs.rows for text in row.texts]
        )

    def _scores(self, texts: list[Tokens]) -> Tensor:
        size = 2 * _BLOCK_PAIRS
        blocks = (texts[start : start + size] for start in range(0, len(texts), size))
        return torch.cat([self._head(self._tower.states(block)) for block in blocks])

    @torch.no_grad()
    def _raw(self, texts: list[Tokens]) -> np.ndarray:
        return self._scores(texts).cpu().numpy().astype(float)

    def save(self, folder: Path) -> None:
        """The run's folder is itself a sentence-transformers model."""
        super().save(folder)
        model_files.save_mean_pooled(self._module, self._limit, folder)

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._open(str(folder.resolve()))
        loop.from_arrays(self._head, unprefixed("head", self.arrays))


def _of_pairs(texts: list[Tokens], pairs: np.ndarray) -> list[Tokens]:
    return [texts[2 * pair + side] for pair in pairs for side in (0, 1)]
