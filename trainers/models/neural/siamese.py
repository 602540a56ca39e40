"""Fine-tuning one transformer on the labels, as a bi-encoder or as a cross-encoder."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from embedcache import DEFAULT_MODEL, Span, UsageError
from embedcache.encoders.transformer.tunable import Tunable
from trainers import pacing
from trainers.data.pairs import Pairs
from trainers.dataset import Dataset
from trainers.features.extraction import Arrays, prefixed, unprefixed
from trainers.models import base
from trainers.models.neural import loop, memory
from trainers.models.neural.examples import (
    Examples,
    Windows,
    joined_windows,
    linked_rows,
    separate_windows,
)
from trainers.models.neural.frozen import FrozenStates
from trainers.models.neural.heads import Head, Readout, mean_states
from trainers.models.neural.losses import loss_for
from trainers.models.neural.tower import Tower
from trainers.solvers.ridge import apply_line, fit_line
from trainers.tasks.base import ClassSettings

log = logging.getLogger(__name__)

_BLOCK_ROWS = 256
_SPAN_BLOCK_ROWS = 8192  # Target words have few tokens, and a text is often in several pairs.
_SAMPLE_ROWS = 500
_LATER_RATE = 0.25  # At the full rate, the main rows undo what the auxiliary ones taught.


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
    # The trained layers see only so many tokens on each side of a target word, which is quicker.
    focus: int | None = None
    # Draw pairs in sets among up to so many texts. An epoch then covers each text, not each pair.
    linked: int | None = None
    # Whether auxiliary sets are mixed with the main rows, or are learned before them.
    auxiliary: Literal["mixed", "first"] = "mixed"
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


class Siamese(loop.Network):
    defaults = SiameseSettings()
    other_defaults = {base.CLASSED_PAIRS: {"directed": True}}
    search = {"learning_rate": [2e-5, 5e-5, 1e-4], "loss": ["mse", "rank"]}

    @classmethod
    def fine_tunes(cls, settings: Any) -> list[str]:
        return [settings.model]

    def fit(self, train: Dataset, valid: Dataset | None = None) -> None:
        settings, sets = self.settings, [train.pairs, *self.resources.auxiliary]
        own, tower = self.start(train)
        held = self._examples([valid.pairs], sets) if valid else None
        generator, main = np.random.default_rng(0), own.sets == 0
        if settings.auxiliary == "first" and not main.all():
            others = own.take(np.flatnonzero(~main))
            with pacing.part("Fine-tuning", self.first_share(train.pairs)):
                self._learn_auxiliary(tower, others)
            own = own.take(np.flatnonzero(main))
            settings = replace(settings, learning_rate=settings.learning_rate * _LATER_RATE)
        else:
            self._standardise(tower, own, generator)
        self.curves = self._learn(tower, own, held, settings, self._checkpoint(sets))
        self.encoder.transformer.requires_grad_(False)
        self.arrays = prefixed("head", loop.to_arrays(self.head))
        if not self.task.classes:
            sample = generator.permutation(len(train))[:_SAMPLE_ROWS]
            scores = self._raw(tower, own.take(sample).windows)
            self.arrays["line"] = fit_line(scores, train.pairs.labels[sample], own.weights[sample])
        if self.encoder.device.type != "cpu":  # The optimiser's memory goes back to the device.
            torch.get_device_module(self.encoder.device).empty_cache()

    def start(self, train: Dataset) -> tuple[Examples, Tower]:
        """Load the model, and return these rows, followed by the auxiliary ones, and its tower."""
        settings, sets = self.settings, [train.pairs, *self.resources.auxiliary]
        self.facts = {"pool": self._choose_pool(sets), "paired": train.pairs.paired}
        with loop.seeded(self.resources.seed):
            self._open(settings.model, settings.depth)
        if settings.focus and not (self.facts["pool"] == "span" and self.encoder.frozen):
            raise UsageError("focus needs target words, and layers frozen by freeze; drop it.")
        if settings.linked and (settings.linked < 2 or not isinstance(self.head, Head)):
            raise UsageError("linked takes 2 or more, for scores of a bi-encoder's pairs; drop it.")
        self._net = nn.ModuleList([self.encoder.transformer, self.head])
        self._trained = [name for name, x in self._net.named_parameters() if x.requires_grad]
        own = self._examples(sets, sets)
        # Drawing by text already evens out the blocks and groups that have many pairs a text.
        own.weights[: len(train)] = train.row_weights if settings.linked else train.weights
        return own, self._training_tower()

    def first_share(self, main: Pairs) -> float:
        """Roughly the share of the work that goes to auxiliary sets that are yet to be learned."""
        if self.settings.auxiliary != "first" or self.settings in self.resources.pretrained:
            return 0
        sets = main, *self.resources.auxiliary
        counts = [len({text for row in each.rows for text in row.texts}) for each in sets]
        return 1 - counts[0] / sum(counts)

    def _learn_auxiliary(self, tower: Tower, rows: Examples) -> None:
        """These rows are the same in every fold, so the fits that follow start from the result."""
        shared = self.resources.pretrained
        if self.settings not in shared:
            self._standardise(tower, rows, np.random.default_rng(0))
            checkpoint = self._checkpoint(self.resources.auxiliary)
            self._learn(tower, rows, None, self.settings, checkpoint)
            shared.clear()
            shared[self.settings] = self.learned()
        self.adopt(shared[self.settings])

    def _learn(
        self, tower: Tower, own: Examples, held: Examples | None, schedule: Any, saved: Path | None
    ) -> dict[str, list[float]]:
        seed, linked = self.resources.seed, self.settings.linked
        with pacing.part("Fine-tuning", 1 / 4 if self.encoder.frozen else 0):
            if not (saved and saved.exists()):  # A resumed run may have few steps left.
                rows = own.windows + (held.windows if held else [])
                tower.precompute(window for row in rows for window in row)
        with loop.seeded(seed, str(self.encoder.device)):
            return loop.run(
                self._net,
                len({x for row in own.windows for x in row}) // 2 if linked else len(own.sets),
                lambda batch: self.loss(tower, own.take(batch), self.settings.dropout),
                (lambda: self.loss(tower, held).item()) if held else None,
                *(schedule, seed, saved),
                partial(linked_rows, own.windows, linked) if linked else None,
            )

    def learned(self) -> dict[str, Tensor]:
        """A copy of all that fitting changes."""
        state = self._net.state_dict()
        names = [*self._trained, *(f"1.{name}" for name in self.head.state_dict())]
        return {name: state[name].to("cpu", copy=True) for name in names}

    def adopt(self, learned: dict[str, Tensor]) -> None:
        self._net.load_state_dict(learned, strict=False)
        self.arrays |= prefixed("head", loop.to_arrays(self.head))

    def _checkpoint(self, sets: Sequence[Pairs]) -> Path | None:
        """Its name stands for all that decides this fit, so that no other resumes from it."""
        digests = [pairs.digest for pairs in sets]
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
        memory.release()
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
        return Tower(model, self.precisions, shared[key], self.settings.focus)

    def _examples(self, sets: list[Pairs], scales: list[Pairs]) -> Examples:
        return Examples.of(sets, scales, self.task, self._windows)

    def _windows(self, pairs: Pairs) -> Windows:
        if self.settings.cross:
            return joined_windows(self.encoder, pairs, self.settings.directed)
        return separate_windows(self.encoder, pairs, spans=self.facts.get("pool") == "span")

    @torch.no_grad()
    def _standardise(self, tower: Tower, rows: Examples, random: np.random.Generator) -> None:
        """A language model's states all point one way, and undoing that would take many steps."""
        # Files are often sorted by label, so the sample is random.
        sample = rows.take(random.permutation(len(rows.sets))[:_SAMPLE_ROWS])
        if isinstance(self.head, Head) and self.facts["pool"] != "span":
            return
        vectors = mean_states(tower.states([window for row in sample.windows for window in row]))
        if isinstance(self.head, Readout):
            self.head.standardise(vectors)
        else:
            self.encoder.standardise(vectors)

    def loss(self, tower: Tower, rows: Examples, dropout: float = 0) -> Tensor:
        """Scores are compared only within their own data set."""
        outputs = self._outputs(tower, rows.windows, dropout)
        targets, weights = outputs.new_tensor(rows.targets), outputs.new_tensor(rows.weights)
        loss, total = loss_for(self.task, self.settings.loss), outputs.new_zeros(())
        for number in np.unique(rows.sets):
            own = np.flatnonzero(rows.sets == number).tolist()
            total = total + loss(outputs[own], targets[own], weights[own]) * len(own) / len(outputs)
        return total

    def _outputs(self, tower: Tower, rows: Windows, dropout: float = 0) -> Tensor:
        size = _SPAN_BLOCK_ROWS if self.facts.get("pool") == "span" else _BLOCK_ROWS
        outputs, step = list[Tensor](), _BLOCK_ROWS * len(rows[0])
        for start in range(0, len(rows), size):
            states = tower.states([x for row in rows[start : start + size] for x in row], dropout)
            outputs += (self.head(states[at : at + step]) for at in range(0, len(states), step))
        return torch.cat(outputs)

    @torch.no_grad()
    def _raw(self, tower: Tower, rows: Windows) -> np.ndarray:
        return self._outputs(tower, rows).cpu().numpy().astype(float)

    def decision_function(self, data: Dataset) -> np.ndarray:
        """Not in bf16, in which a score would depend on the other rows of its batch."""
        frozen_in = "int8" if self.precisions[0] == "int8" else "fp32"
        return self._scores(
            Tower(self.encoder, (frozen_in, "fp32"), None, self.settings.focus), data
        )

    def quick_scores(self, data: Dataset) -> np.ndarray:
        """As in training: in its precision, and from the frozen states that the folds share."""
        return self._scores(self._training_tower(), data)

    def _scores(self, tower: Tower, data: Dataset) -> np.ndarray:
        raw = self._raw(tower, self._windows(data.pairs))
        return apply_line(self.arrays["line"], raw) if "line" in self.arrays else raw

    def state(self, folder: Path) -> tuple[Arrays, dict[str, Any]]:
        """The run's folder is itself a sentence-transformers model."""
        memory.release()  # Saving reads all the weights, of which many were only mapped.
        self.encoder.save(folder)
        return super().state(folder)

    def restore(self, folder: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
        super().restore(folder, arrays, facts)
        self._open(str(folder.resolve()), None)
        self.encoder.transformer.requires_grad_(False)
        loop.from_arrays(self.head, unprefixed("head", arrays))
