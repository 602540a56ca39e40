"""The twin of `siamese`: its own transformer and head, over padded token ids."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from embedcache.encoders.transformer.portable import (
    NotPortable,
    masked_mean,
    standalone_tokenizer,
)
from trainers.export.models import line
from trainers.models.neural.heads import Head
from trainers.models.neural.siamese import Siamese


class FineTuned(nn.Module):
    def __init__(self, model: Siamese, weight: float) -> None:
        super().__init__()
        if model.facts.get("pool") == "span":
            raise NotPortable("it pools each text's target word, which token ids do not mark")
        if model.settings.cross and not model.settings.directed:
            raise NotPortable("its cross-encoder orders a pair by the texts' characters")
        self.transformer, self.head = model.encoder.transformer, model.head
        self._line, self._limit = model.arrays.get("line"), model.encoder.limit
        own, self._joints = model.encoder.tokenizer, None
        self.tokenizer, self._weight = standalone_tokenizer(own, self._limit), weight
        if model.settings.cross:  # The graph joins the two texts, and only then truncates.
            self.tokenizer = standalone_tokenizer(own, None, special=False)
            pair = own("a", "a")
            self._joints = _joints(pair["input_ids"], pair.sequence_ids())
        self.requires_grad_(False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return weighted raw scores. Of pairs, every two texts in a row belong together."""
        if self._joints:
            ids, mask = self._joined(self._joints, ids, mask)
        states = self.transformer(input_ids=ids, attention_mask=mask)[0]
        if isinstance(self.head, Head):
            raw = self.head.of_padded(states * mask[:, :, None], mask.bool())
        else:
            raw = self.head.of_means(masked_mean(states, mask))
        if self._line is not None:
            raw = line(raw.flatten(), self._line).view_as(raw)
        return raw * self._weight

    def _joined(self, joints: list[list[int]], ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """One window for each pair, under the tokenizer's rule that cuts the longer text first."""
        room = self._limit - sum(map(len, joints))
        first, second = mask[::2].sum(dim=1, keepdim=True), mask[1::2].sum(dim=1, keepdim=True)
        half = room // 2 + (first > second) * (room % 2)
        first = torch.minimum(first, torch.maximum(room - second, half))
        second = torch.minimum(second, room - first)
        places = torch.arange(ids.shape[1])
        head, middle, tail = (ids.new_tensor(each).expand(first.shape[0], -1) for each in joints)
        tokens = torch.cat([head, ids[::2], middle, ids[1::2], tail], dim=1)
        kept = torch.cat([head >= 0, places < first, middle >= 0, places < second, tail >= 0], 1)
        ranks = torch.where(kept, kept.cumsum(dim=1), self._limit + 1)
        order = ranks.topk(torch.sym_min(self._limit, tokens.shape[1]), largest=False).indices
        return tokens.gather(1, order), kept.long().gather(1, order)


def _joints(ids: list[int], texts: list[int | None]) -> list[list[int]]:
    """The special tokens before, between and after a pair's two texts."""
    joints: list[list[int]] = [[], [], []]
    passed = 0
    for number, text in zip(ids, texts, strict=True):
        if text is None:
            joints[passed].append(number)
        else:
            passed = text + 1
    return joints
