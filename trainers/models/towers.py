"""A transformer that is being fine-tuned, whose frozen lower layers see each text only once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from embedcache import UsageError

_BUCKET_TOKENS = {"cpu": 512}  # Texts of like length run together, so that little is padding.
_DEFAULT_BUCKET_TOKENS = 16384


class _Given(nn.Module):
    """Stands in for the embeddings, and hands over states that were computed before."""

    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.states = states

    def forward(self, *_: Any, **__: Any) -> Tensor:
        return self.states


class Tower:
    def __init__(self, transformer: Any, tokenizer: Any, max_tokens: int, device: str) -> None:
        self.transformer = transformer.to(device)
        self._tokenizer, self._max_tokens, self._device = tokenizer, max_tokens, device
        self._frozen = 0
        self._stack: Any = None
        self._lower: dict[tuple[int, ...], Tensor] = {}

    def tokenise(self, texts: list[str]) -> list[tuple[int, ...]]:
        found = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)
        return list(map(tuple, found["input_ids"]))

    def freeze(self, layers: int) -> None:
        """Freeze the embeddings and this many layers; below 0, all but that many."""
        model = self.transformer
        self._stack = getattr(model, "encoder", None) or getattr(model, "transformer", None)
        if not hasattr(model, "embeddings") or not hasattr(self._stack, "layer"):
            raise UsageError(
                f"{type(model).__name__} cannot be frozen in part; use --set freeze=0."
            )
        count = len(self._stack.layer)
        if layers >= count:
            raise UsageError(f"the model has {count} layers; freeze fewer than {layers}.")
        self._frozen = layers if layers > 0 else max(0, count + layers)
        model.requires_grad_(False)
        self._stack.layer[self._frozen :].requires_grad_(True)

    @torch.no_grad()
    def precompute(self, texts: Sequence[tuple[int, ...]]) -> Iterator[int]:
        """Run the frozen layers over the texts, yielding how many each step has done."""
        if not self._frozen:
            return
        self.transformer.eval()
        with self._swapped(self._stack, "layer", self._stack.layer[: self._frozen]):
            for bucket in self._buckets(list(dict.fromkeys(texts))):
                for ids, states in zip(bucket, self._run(bucket)[0].cpu(), strict=True):
                    self._lower[ids] = states[: len(ids)].clone()
                yield len(bucket)

    def forget(self) -> None:
        self._lower.clear()

    def vectors(self, texts: Sequence[tuple[int, ...]]) -> Tensor:
        """The mean of each text's last states."""
        found: dict[tuple[int, ...], Tensor] = {}
        for bucket in self._buckets(list(dict.fromkeys(texts))):
            states, mask = self._upper(bucket) if self._lower else self._run(bucket)
            means = (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
            found.update(zip(bucket, means, strict=True))
        return torch.stack([found[ids] for ids in texts])

    def _upper(self, bucket: list[tuple[int, ...]]) -> tuple[Tensor, Tensor]:
        lower = pad_sequence([self._lower[ids] for ids in bucket], batch_first=True)
        with (
            self._swapped(self.transformer, "embeddings", _Given(lower.to(self._device))),
            self._swapped(self._stack, "layer", self._stack.layer[self._frozen :]),
        ):
            return self._run(bucket)

    def _run(self, bucket: list[tuple[int, ...]]) -> tuple[Tensor, Tensor]:
        pad = self._tokenizer.pad_token_id or 0
        ids = pad_sequence(list(map(torch.tensor, bucket)), True, pad).to(self._device)
        lengths = torch.tensor(list(map(len, bucket)), device=self._device)
        mask = (torch.arange(ids.shape[1], device=self._device) < lengths[:, None]).long()
        return self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state, mask

    def _buckets(self, texts: list[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
        budget = _BUCKET_TOKENS.get(self._device, _DEFAULT_BUCKET_TOKENS)
        ordered = [texts[i] for i in np.argsort([-len(ids) for ids in texts], kind="stable")]
        start = 0
        while start < len(ordered):
            size = max(1, budget // len(ordered[start]))
            yield ordered[start : start + size]
            start += size

    @staticmethod
    @contextmanager
    def _swapped(owner: nn.Module, name: str, module: nn.Module) -> Iterator[None]:
        original = getattr(owner, name)
        setattr(owner, name, module)
        try:
            yield
        finally:
            setattr(owner, name, original)
