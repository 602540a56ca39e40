"""A transformer being fine-tuned. Frozen layers see each text once, and texts are packed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from embedcache import UsageError

Tokens = tuple[int, ...]

_PASS_TOKENS = {"cpu": 2048}
_DEFAULT_PASS_TOKENS = 16384
_ROW_TOKENS = 48  # Longer rows leave less padding, but attention costs their square.
_PROBES = ["A short text.", "Another one, which is a good deal longer than that.", "One"]


class _Given(nn.Module):
    """Stands in for the embeddings, and hands over states that were computed before."""

    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.states = states

    def forward(self, *_: Any, **__: Any) -> Tensor:
        return self.states


class Tower:
    def __init__(self, transformer: Any, tokenizer: Any, max_tokens: int, device: str) -> None:
        self.transformer = transformer.to(device).eval()
        self._tokenizer, self._max_tokens, self._device = tokenizer, max_tokens, device
        self._stack: Any = getattr(transformer, "encoder", None) or getattr(
            transformer, "transformer", None
        )
        self._frozen = 0
        self._lower: dict[Tokens, Tensor] = {}
        self.packs = self._packs_exactly()

    def tokenise(self, texts: list[str]) -> list[Tokens]:
        found = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)
        return list(map(tuple, found["input_ids"]))

    def freeze(self, layers: int) -> None:
        """Freeze the embeddings and this many layers; below 0, all but that many."""
        model = self.transformer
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
    def precompute(self, texts: Sequence[Tokens]) -> Iterator[int]:
        """Run the frozen layers over the texts, yielding how many each step has done."""
        if not self._frozen or not self.packs:
            return
        self.transformer.eval()
        for batch in self._batches(texts):
            states = self._packed(self._embed(batch), slice(self._frozen))
            self._lower.update((ids, own.cpu()) for ids, own in zip(batch, states, strict=True))
            yield len(batch)

    def forget(self) -> None:
        self._lower.clear()

    def states(self, texts: Sequence[Tokens]) -> list[Tensor]:
        """Each text's last states, as (tokens, width)."""
        found: dict[Tokens, Tensor] = {}
        for batch in self._batches(texts):
            if self._lower:
                lower = [self._lower[ids].to(self._device) for ids in batch]
                states = self._packed(lower, slice(self._frozen, None))
            elif self.packs:
                states = self._packed(self._embed(batch), slice(None))
            else:
                states = self._padded(batch)
            found.update(zip(batch, states, strict=True))
        return [found[ids] for ids in texts]

    def _batches(self, texts: Sequence[Tokens]) -> Iterator[list[Tokens]]:
        """The distinct texts, longest first."""
        budget, used = _PASS_TOKENS.get(self._device, _DEFAULT_PASS_TOKENS), 0
        batch: list[Tokens] = []
        for ids in sorted(dict.fromkeys(texts), key=len, reverse=True):
            if batch and used + len(ids) > budget:
                yield batch
                batch, used = [], 0
            batch.append(ids)
            used += len(ids if self.packs else batch[0])
        if batch:
            yield batch

    def _pad(self, batch: list[Tokens]) -> tuple[Tensor, Tensor]:
        ids = pad_sequence(list(map(torch.tensor, batch)), True, self._tokenizer.pad_token_id or 0)
        mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, batch)))[:, None]
        return ids.to(self._device), mask.to(self._device)

    def _padded(self, batch: list[Tokens]) -> Sequence[Tensor]:
        ids, mask = self._pad(batch)
        states: Tensor = self.transformer(input_ids=ids, attention_mask=mask.long())[0]
        return states[mask].split(list(map(len, batch)))

    def _embed(self, batch: list[Tokens]) -> Sequence[Tensor]:
        ids, mask = self._pad(batch)
        states: Tensor = self.transformer.embeddings(input_ids=ids)
        return states[mask].split(list(map(len, batch)))

    def _packed(self, texts: Sequence[Tensor], layers: slice) -> Sequence[Tensor]:
        """Run some layers over rows that hold several texts, each masked from the others."""
        lengths = list(map(len, texts))
        places, owners = (part.to(self._device) for part in _lay_out(lengths))
        flat = torch.cat(list(texts))
        given = flat.new_zeros(owners.numel(), flat.shape[1]).index_copy(0, places, flat)
        apart = owners[:, None, :, None] != owners[:, None, None, :]
        with (
            _swapped(self.transformer, "embeddings", _Given(given.view(*owners.shape, -1))),
            _swapped(self._stack, "layer", self._stack.layer[layers]),
        ):
            mask = apart.to(flat) * torch.finfo(flat.dtype).min
            rows: Tensor = self.transformer(input_ids=owners.clamp(0, 0), attention_mask=mask)[0]
        return rows.flatten(0, 1).index_select(0, places).split(lengths)

    @torch.no_grad()
    def _packs_exactly(self) -> bool:
        """Whether packed rows, run in two parts, give what the model's own forward pass gives."""
        probes = self.tokenise(_PROBES)
        try:
            found = self._packed(self._packed(self._embed(probes), slice(1)), slice(1, None))
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return False
        true = torch.cat(list(self._padded(probes)))
        return torch.allclose(torch.cat(list(found)), true, rtol=1e-3, atol=1e-3)


def _lay_out(lengths: list[int]) -> tuple[Tensor, Tensor]:
    """Assign each text to the emptiest row.

    Return every token's place in the flattened rows, and (rows, width) of the text in each place.
    """
    fills, spots = [0] * max(1, sum(lengths) // max(_ROW_TOKENS, *lengths)), []
    for length in lengths:
        row = fills.index(min(fills))
        spots.append((row, fills[row]))
        fills[row] += length
    width = max(fills)
    starts = [row * width + column for row, column in spots]
    places = torch.tensor([s + i for s, n in zip(starts, lengths, strict=True) for i in range(n)])
    owners = torch.full((len(fills) * width,), -1)
    owners[places] = torch.repeat_interleave(torch.tensor(lengths))
    return places, owners.view(-1, width)


@contextmanager
def _swapped(owner: nn.Module, name: str, module: nn.Module) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, module)
    try:
        yield
    finally:
        setattr(owner, name, original)
