"""Fine-tuning one transformer on the labels, as a bi-encoder or as a cross-encoder."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from embedcache import DEFAULT_MODEL, InputError, Span, UsageError
from embedcache.encoders.transformer.tunable import Tokens, Tunable
from embedcache.keys import text_of
from trainers import pacing
from trainers.data.pairs import Pairs
from trainers.dataset import Dataset
from trainers.features.extraction import Arrays, prefixed, unprefixed
from trainers.models import base
from trainers.models.neural import loop
from trainers.models.neural.frozen import FrozenStates
from trainers.models.neural.heads import Head, Readout, mean_states
from trainers.models.neural.losses import loss_for
from trainers.models.neural.tower import Tower
from trainers.solvers.ridge import fit_line
from trainers.tasks.base import ClassSettings

log = logging.getLogger(__name__)

_BLOCK_ROWS = 256
_SAMPLE_ROWS = 500

Windows = list[tuple[Tokens, ...]]  # For each row: one for each text, or one for both.


@dataclass(frozen=True)
class SiameseSettings(loop.Schedule, ClassSettings):
    model: str = DEFAULT_MODEL  # The transformer to fine-tune; `--model` sets it too.
    max_tokens: int = 128  # The token window. It is centred on a target word.
    # What a text's vector is the mean of: all its tokens, or its target word's if all have one.
    pool: Literal["auto", "mean", "span"] = "auto"
    cross: bool = False  # Whether both texts share one window, as in a cross-encoder.
    directed: bool = False  # Whether a pair's order matters.
    depth: int | None = None  # The layers above this one are removed.
    freeze: int = 0  # Lower layers that are not trained; below 0, all but that many.
    # For scores: squared error, the correlation in each batch, or a pairwise rank loss.
    loss: Literal["mse", "pearson", "rank"] = "mse"
    alignment: float = 0.0  # The share of the score that comes from matching tokens.
    dropout: float = 0.1  # The transformer's dropout rate. At 0, a step on a CPU is quicker.
    # `auto` is bf16 where the device has it. `int8` is `auto` with the frozen layers in int8.
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    memory: float = 2.0  # Gigabytes for the frozen layers' states. The rest go to disk.
    epochs: int = 2
    batch_size: int = 32
    learning_rate: float = 5e-5


class _Examples(NamedTuple):
    """Rows as the loss sees them."""

    windows: Windows
    targets: np.ndarray  # Scores run from 0 to 1 within their data set.
    weights: np.ndarray
    sets: np.ndarray  # Each row's data set.

    def take(self, rows: np.ndarray) -> _Examples:
        windows = [self.windows[row] for row in rows.tolist()]
        return _Examples(windows, self.targets[rows], self.weights[rows], self.sets[rows])


class Siamese(loop.Network):
    defaults = SiameseSettings()
    other_defaults = {base.CLASSED_PAIRS: {"directed": True}}
    search = {"learning_rate": [2e-5, 5e-5, 1e-4], "loss": ["mse", "rank"]}

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        return [settings.model]

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        sets = [train.pairs, *self.resources.auxiliary]
        settings, seed = self.settings, self.resources.seed
        self.facts = {"pool": self._choose_pool(sets), "paired": train.pairs.paired}
        with loop.seeded(seed):
            self._open(settings.model, settings.depth)
        own = self._examples(sets, sets)
        own.weights[: len(train)] = train.weights
        held = self._examples([valid.pairs], sets) if valid else None
        tower, generator = self._training_tower(), np.random.default_rng(0)
        # Files are often sorted by label, so the samples are random.
        self._standardise(tower, own.take(generator.permutation(len(own.sets))[:_SAMPLE_ROWS]))
        checkpoint = self._checkpoint(train)
        with pacing.part("Fine-tuning", 1 / 4 if self.encoder.frozen else 0):
            if not (checkpoint and checkpoint.exists()):  # A resumed run may have few steps left.
                rows = own.windows + (held.windows if held else [])
                tower.precompute(window for row in rows for window in row)
        with loop.seeded(seed, str(self.encoder.device)):
            self.curves = loop.run(
                nn.ModuleList([self.encoder.transformer, self.head]),
                len(own.sets),
                lambda batch: self._loss(tower, own.take(batch), settings.dropout),
                (lambda: self._loss(tower, held).item()) if held else None,
                *(settings, seed, checkpoint),
            )
        self.encoder.transformer.requires_grad_(False)
        self.arrays = prefixed("head", loop.to_arrays(self.head))
        if not self.task.classes:
            sample = generator.permutation(len(train))[:_SAMPLE_ROWS]
            scores = self._raw(tower, own.take(sample).windows)
            self.arrays["line"] = fit_line(scores, train.pairs.labels[sample], own.weights[sample])
        if self.encoder.device.type != "cpu":  # The optimiser's memory goes back to the device.
            torch.get_device_module(self.encoder.device).empty_cache()

    def _checkpoint(self, train: Dataset) -> Path | None:
        """Its name stands for all that decides this fit, so that no other resumes from it."""
        digests = [pairs.digest for pairs in (train.pairs, *self.resources.auxiliary)]
        decisive = repr((self.settings, self.task.settings, self.resources.seed, digests))
        folder = self.resources.checkpoints
        return folder and folder / f"{sha256(decisive.encode()).hexdigest()[:16]}.safetensors"

    def _choose_pool(self, sets: list[Pairs]) -> str:
        marked = [isinstance(x, Span) for pairs in sets for row in pairs.rows for x in row.texts]
        pool = self.settings.pool
        if pool == "auto":
            pool = "span" if all(marked) else "mean"
            if any(marked) and not all(marked):
                log.warning("Only some texts have a target word, so none is used.")
        if self.settings.cross and (pool == "span" or not sets[0].paired):
            raise UsageError(
                "a cross-encoder reads pairs of whole texts; drop --set cross"
                + (", or ignore the target words with --set pool=mean." if pool == "span" else ".")
            )
        return str(pool)

    def _open(self, name: str, depth: int | None) -> None:
        settings = self.settings
        self.encoder = model = Tunable(name, settings.max_tokens, depth, self.resources.device)
        if settings.freeze:
            model.freeze(settings.freeze)
        self.precisions = model.precisions(settings.precision)
        sides = 2 if self.facts.get("paired", True) and not settings.cross else 1
        self.head: Head | Readout
        if sides == 2 and not self.task.classes and not settings.directed:
            self.head = Head(model.width, settings.alignment)
        else:
            self.head = Readout(model.width, len(self.task.classes), sides, settings.directed)
        self.head.to(model.device)

    def _training_tower(self) -> Tower:
        """Fits that follow each other, as folds do, share the states of the same frozen layers."""
        shared, model, precision = self.resources.frozen, self.encoder, self.precisions[0]
        if (key := (self.settings.model, model.frozen, precision)) not in shared:
            dtype = torch.float32 if precision == "fp32" else torch.bfloat16
            shared.clear()
            shared[key] = FrozenStates(model.width, dtype, self.settings.memory * 1e9)
        return Tower(model, self.precisions, shared[key])

    def _examples(self, sets: list[Pairs], scales: list[Pairs]) -> _Examples:
        """Each set's scores are brought from the range of its twin among `scales` to 0-1."""
        targets = [self.task.targets(pairs) for pairs in sets]
        if not self.task.classes:
            both = zip(targets, (pairs.labels for pairs in scales), strict=False)
            targets = [(x - y.min()) / (np.ptp(y) or 1) for x, y in both]
        return _Examples(
            [row for pairs in sets for row in self._windows(pairs)],
            np.concatenate(targets),
            np.concatenate(list(map(self.task.weights, sets))),
            np.repeat(np.arange(len(sets)), list(map(len, sets))),
        )

    def _windows(self, pairs: Pairs) -> Windows:
        if self.settings.cross:
            both: list[Any] = [tuple(map(text_of, row.texts)) for row in pairs.rows]
            if not self.settings.directed:  # One order for both, so that the score is the same.
                both = [sorted(texts, key=lambda text: (len(text), text)) for texts in both]
            return [(window,) for window in self.encoder.joined(both)]
        texts: list[Any] = list(dict.fromkeys(text for row in pairs.rows for text in row.texts))
        if self.facts.get("pool") == "span":
            for row in pairs.rows:
                if not all(isinstance(text, Span) for text in row.texts):
                    raise InputError(
                        f"{row.place}: a text has no target word, which this model reads; "
                        "give its offsets, as with --span."
                    )
            windows = self.encoder.targets(texts)
        else:
            windows = self.encoder.windows(list(map(text_of, texts)))
        found = dict(zip(texts, windows, strict=True))
        return [tuple(found[text] for text in row.texts) for row in pairs.rows]

    @torch.no_grad()
    def _standardise(self, tower: Tower, sample: _Examples) -> None:
        """A language model's states all point one way, and undoing that would take many steps."""
        if isinstance(self.head, Head) and self.facts["pool"] != "span":
            return
        vectors = mean_states(tower.states([window for row in sample.windows for window in row]))
        if isinstance(self.head, Readout):
            self.head.standardise(vectors)
        else:
            self.encoder.standardise(vectors)

    def _loss(self, tower: Tower, rows: _Examples, dropout: float = 0) -> Tensor:
        """Scores are compared only within their own data set."""
        outputs = self._outputs(tower, rows.windows, dropout)
        targets, weights = outputs.new_tensor(rows.targets), outputs.new_tensor(rows.weights)
        loss, total = loss_for(self.task, self.settings.loss), outputs.new_zeros(())
        for number in np.unique(rows.sets):
            own = np.flatnonzero(rows.sets == number).tolist()
            total = total + loss(outputs[own], targets[own], weights[own]) * len(own) / len(outputs)
        return total

    def _outputs(self, tower: Tower, rows: Windows, dropout: float = 0) -> Tensor:
        blocks = (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))
        flat = ([window for row in block for window in row] for block in blocks)
        return torch.cat([self.head(tower.states(windows, dropout)) for windows in flat])

    @torch.no_grad()
    def _raw(self, tower: Tower, rows: Windows) -> np.ndarray:
        return self._outputs(tower, rows).cpu().numpy().astype(float)

    def decision_function(self, data: Dataset) -> np.ndarray:
        """Not in bf16, in which a score would depend on the other rows of its batch."""
        frozen_in = "int8" if self.precisions[0] == "int8" else "fp32"
        scores = self._raw(Tower(self.encoder, (frozen_in, "fp32")), self._windows(data.pairs))
        return scores if self.task.classes else np.polyval(self.arrays["line"], scores)

    def state(self, folder: Path) -> tuple[Arrays, dict[str, Any]]:
        """The run's folder is itself a sentence-transformers model."""
        self.encoder.save(folder)
        return super().state(folder)

    def restore(self, folder: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
        super().restore(folder, arrays, facts)
        self._open(str(folder.resolve()), None)
        self.encoder.transformer.requires_grad_(False)
        loop.from_arrays(self.head, unprefixed("head", arrays))
