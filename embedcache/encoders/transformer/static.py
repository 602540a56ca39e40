"""Static embedding models, such as Model2Vec's, which average a table's rows."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from embedcache.encoders.transformer.batch import Batch, Budget, Picks, View
from embedcache.encoders.transformer.packed import Head, head_on

_BUDGET = 1 << 16


class Static:
    device, padded, same_length = torch.device("cpu"), False, False

    def __init__(self, table: Tensor, head: Head) -> None:
        self._table, self._head = table, head_on(head, self.device)
        self.budget = Budget(_BUDGET)

    @torch.inference_mode()
    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        ids, starts = torch.from_numpy(batch.ids), torch.from_numpy(batch.bounds[:-1])
        vectors = self._head(embedding_bag(ids, self._table, starts, mode="mean"))
        return {view: vectors[torch.from_numpy(rows[:, 0])] for view, rows in picks.items()}
