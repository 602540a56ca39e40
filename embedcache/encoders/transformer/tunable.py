"""A transformer that is being fine-tuned, on the packed path where its family has one."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from embedcache.encoders.devices import card_has_bf16, pick_device
from embedcache.encoders.hub import locate
from embedcache.encoders.transformer import attention, cpu, int8, linear, probes
from embedcache.encoders.transformer.batch import Batch, Layered, runs, send
from embedcache.encoders.transformer.families import FAMILIES
from embedcache.encoders.transformer.packed import Packed
from embedcache.encoders.transformer.paths import CPU, DTYPES, packed_backend
from embedcache.encoders.transformer.reference import (
    Stack,
    has_family,
    load_model,
    position_limit,
    quiet_transformers,
)
from embedcache.encoders.transformer.weights import LiveParameters, Weights
from embedcache.encoders.transformer.windows import Cutter, Ids, Tokeniser
from embedcache.errors import ModelError, UsageError
from embedcache.keys import Span
from embedcache.spec import Spec

log = logging.getLogger(__name__)

__all__ = ["Tokens", "Tunable"]


class Tokens(NamedTuple):
    """A window, and the tokens [start, end) of it whose last states are wanted."""

    ids: Ids
    start: int
    end: int


class Tunable:
    def __init__(self, name: str, max_tokens: int, depth: int | None, device: str) -> None:
        """With `depth`, the layers above that one are removed."""
        model = load_model(locate(name))
        self._name, self._module, stack = name, model[0], Stack(model)
        if stack.transformer is None:
            raise ModelError(
                f"{name} is no transformer, so it cannot be fine-tuned; choose another."
            )
        self.device = torch.device(pick_device(device))
        self.transformer = stack.transformer
        self.width: int = self._module.get_embedding_dimension()
        self.frozen = 0  # The layers that `lower` runs.
        self.tokenizer = self._module.tokenizer
        self._tokeniser = Tokeniser(stack.tokenizer)
        self.limit = min(max_tokens, position_limit(self.transformer) or max_tokens)
        if depth is not None:
            self._cut(depth)
        self.transformer.to(self.device)
        self._parameters = LiveParameters(self.transformer)
        self._backends: dict[str, Layered] = {}
        self.packed = has_family(self.transformer) and self._packs_exactly()

    def windows(self, texts: list[str]) -> list[Tokens]:
        return self._whole(texts)

    def joined(self, pairs: Sequence[tuple[str, str]]) -> list[Tokens]:
        """One window for both texts, as a cross-encoder reads them."""
        return self._whole([first for first, _ in pairs], [second for _, second in pairs])

    def _whole(self, *texts: list[str]) -> list[Tokens]:
        found = self.tokenizer(*texts, truncation=True, max_length=self.limit)
        return [Tokens(tuple(ids), 0, len(ids)) for ids in found["input_ids"]]

    def targets(self, spans: Sequence[Span]) -> list[Tokens]:
        """The very windows and tokens that `--pool span` reads."""
        if not self._tokeniser.has_offsets:
            raise ModelError(f"{self._name} has no fast tokenizer; use --set pool=mean.")
        spec = Spec("", "span", None, "", self.limit, "truncate", False, 0, "fp32", "fp32")
        cutter = Cutter(self._tokeniser, [span.text for span in spans], [spec])
        rows = np.arange(len(spans))
        cut = cutter.cut(spec, spans, rows, rows, alone=False)
        batch = cutter.batch(with_texts=False).take(cut.numbers)
        windows = zip(np.split(batch.ids, batch.bounds[1:-1]), cut.targets.tolist(), strict=True)
        return [Tokens(tuple(ids.tolist()), start, end) for ids, (start, end) in windows]

    def freeze(self, layers: int) -> None:
        """Freeze the embeddings and this many layers; below 0, all but that many."""
        stack = self._layers("be frozen in part; use --set freeze=0")
        if layers >= len(stack):
            raise UsageError(f"the model has {len(stack)} layers; freeze fewer than {layers}.")
        frozen = layers if layers > 0 else max(0, len(stack) + layers)
        self.transformer.requires_grad_(False)
        stack[frozen:].requires_grad_(True)
        for name in ("final_norm", "norm"):  # It follows the layers, where each begins with one.
            getattr(self.transformer, name, nn.Identity()).requires_grad_(True)
        self.frozen = frozen if self.packed else 0

    def precisions(self, asked: str) -> tuple[str, str]:
        """Those of the frozen layers and of the trained ones, as this device can have them."""
        if self.device.type == "cuda":
            has_bf16 = card_has_bf16(str(self.device))
        else:
            has_bf16 = self.device == CPU and cpu.has_bf16()
        trained = "bf16" if has_bf16 and asked != "fp32" else "fp32"
        if asked == "int8" and self.frozen and self.device == CPU and int8.is_available():
            return "int8", trained
        if asked not in ("auto", trained):
            log.info("%s cannot use %s here, so %s is used.", self._name, asked, trained)
        return trained, trained

    @torch.no_grad()
    def lower(self, windows: Sequence[Ids], precision: str) -> Tensor:
        """The states after the frozen layers, end to end. It is quickest on sorted windows."""
        if precision not in self._backends:
            weights = self._weights()
            # One more layer is kept, lest a final norm be applied to the last frozen one.
            weights = replace(weights, layers=weights.layers[: self.frozen + 1])
            self._backends[precision] = packed_backend(
                weights,
                (),
                self._tokeniser,
                position_limit(self.transformer),
                self.device,
                precision,
            )
        backend, batch = self._backends[precision], Batch.of(windows)
        states = backend.states(batch.rounded_up() if backend.few_sizes else batch)
        return next(islice(states, self.frozen, None))[: len(batch.ids)]

    def upper(
        self, windows: Sequence[Tokens], lower: Tensor | None, precision: str, dropout: float
    ) -> Sequence[Tensor]:
        """Each window's wanted states, with gradients. With frozen layers, `lower` is theirs."""
        batch = Batch.of([window.ids for window in windows])
        starts, ends = np.array([window[1:] for window in windows]).T
        wanted = send(runs(batch.bounds[:-1] + starts, ends - starts), self.device)
        if self.packed:
            states = self._packed(batch, lower, wanted, precision, dropout)
        else:
            states = self._padded(batch, precision, dropout).index_select(0, wanted)
        return states.split((ends - starts).tolist())

    def _packed(
        self, batch: Batch, lower: Tensor | None, wanted: Tensor, precision: str, dropout: float
    ) -> Tensor:
        make_linear: Any = partial(linear.Differentiable, dtype=DTYPES[precision], dropout=dropout)
        scoring = lower is not None and precision == "fp32" and not torch.is_grad_enabled()
        if scoring and self.device == CPU and cpu.has_onednn():  # MKL is slow on AMD's CPUs.
            make_linear = partial(linear.Prepacked, dtype=torch.float32)
        weights = self._weights()
        # A CPU's attention is no faster in bf16, once it has dropout.
        dtype = DTYPES[precision] if self.device.type != "cpu" else torch.float32
        attend = partial(attention.with_dropout(weights, self.device, dtype), dropout=dropout)
        packed = Packed(
            weights, (), self.device, torch.float32, make_linear, attend, attention_dtype=dtype
        )
        if lower is None:
            lower = nn.functional.dropout(next(packed.states(batch)), dropout)
        *_, last = packed.layers(batch, lower.float(), self.frozen, wanted)
        return last

    def _padded(self, batch: Batch, precision: str = "fp32", dropout: float = 0) -> Tensor:
        for module in self.transformer.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout
        mask = send(batch.mask, self.device)
        ids = send(batch.ids[batch.spread], self.device)
        ids = ids.masked_fill(~mask, self.tokenizer.pad_token_id or 0)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bf16"):
            states: Tensor = self.transformer(input_ids=ids, attention_mask=mask.long())[0]
        return states[mask].float()

    @torch.no_grad()
    def standardise(self, vectors: Tensor) -> None:
        """Fold these vectors' mean and spread into the last norm, so that they become 0 and 1."""
        if self.packed:
            weights = self._weights()
            norm = weights.final_norm or weights.layers[-1].feed_forward_norm
            spread = vectors.std(dim=0, correction=0)
            spread = spread.clamp(min=spread.mean() / 100) if spread.any() else spread + 1
            norm.weight.div_(spread)
            if norm.bias is not None:
                norm.bias.sub_(vectors.mean(dim=0)).div_(spread)

    def save(self, folder: Path) -> None:
        """Save it as a sentence-transformers model with mean pooling."""
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Pooling

        self._module.max_seq_length = self.limit
        with quiet_transformers():
            modules = [self._module, Pooling(self.width, "mean")]
            model = SentenceTransformer(modules=modules, device=str(self.device))
            model.save(str(folder), create_model_card=False)

    def _weights(self) -> Weights:
        family = FAMILIES[type(self.transformer).__name__]
        weights: Weights = family.read(self.transformer.config.to_dict(), self._parameters)
        return weights

    def _layers(self, otherwise: str) -> Any:
        count = getattr(self.transformer.config, "num_hidden_layers", None)
        for module in self.transformer.modules():
            if isinstance(module, nn.ModuleList) and len(module) == count:
                return module
        raise UsageError(f"{type(self.transformer).__name__} cannot {otherwise}.")

    def _cut(self, depth: int) -> None:
        stack, config = self._layers("be cut short; drop --set depth"), self.transformer.config
        if depth > len(stack):
            raise UsageError(f"the model has {len(stack)} layers; set depth to at most that.")
        del stack[depth:]
        config.num_hidden_layers = depth
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:depth]

    @torch.no_grad()
    def _packs_exactly(self) -> bool:
        batch = Batch.of([window.ids[:32] for window in self.windows([*probes.AWKWARD])])
        every = torch.arange(len(batch.ids), device=self.device)
        found, true = self._packed(batch, None, every, "fp32", 0), self._padded(batch)
        if not (alike := bool((found - true).abs().max() <= 1e-3 * true.abs().max().clamp(1))):
            log.warning("The packed path differs on %s, so a slower one is used.", self._name)
        return alike
