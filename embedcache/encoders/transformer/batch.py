"""A batch of windows laid end to end, and the ways to pool its tokens."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from embedcache.encoders.transformer.windows import Window


class View(NamedTuple):
    """What is read from a pass. Specs that differ only in width or normalisation share one."""

    pool: str
    layer: int | None
    route: str | None = None


# For each view: the windows' positions in the batch, and the tokens [start, end) to average.
Picks = Mapping[View, np.ndarray]


@dataclass(frozen=True)
class Batch:
    windows: Sequence[Window]
    prompt: str
    limit: int | None = None  # In tokens, for a model that tokenises for itself.

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(window.ids) for window in self.windows])

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.lengths)]

    @cached_property
    def ids(self) -> np.ndarray:
        return np.fromiter(chain.from_iterable(window.ids for window in self.windows), np.int64)

    @cached_property
    def mask(self) -> np.ndarray:
        """bool (windows, longest): where a padded copy of the batch holds real tokens."""
        return np.arange(self.lengths.max()) < self.lengths[:, None]

    @cached_property
    def spread(self) -> np.ndarray:
        """(windows, longest): the packed token for each place of a padded copy.

        Padding repeats a window's own last token, so a non-finite row cannot leak into another.
        """
        within = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return self.bounds[:-1, None] + within


class Backend(Protocol):
    """One way to run a model: packed, through sentence-transformers, or in int8."""

    device: torch.device
    budget: int  # Tokens in a batch.
    padded: bool  # Whether padding counts against the budget.
    same_length: bool  # Whether padding would change a vector, so that there must be none.

    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        """Return float32 (len(picks[view]), width) for each view; a GPU may still be at work."""


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def fetch(tensors: dict[View, Tensor]) -> Callable[[], dict[View, np.ndarray]]:
    """Start copying results to the host, and return the function that waits for them."""
    device = next(iter(tensors.values())).device
    event = torch.cuda.Event() if device.type == "cuda" else None
    # A non-blocking copy from CUDA lands in pinned memory.
    copies = {view: t.to("cpu", non_blocking=event is not None) for view, t in tensors.items()}
    if event is not None:
        event.record(torch.cuda.current_stream(device))

    def wait() -> dict[View, np.ndarray]:
        if event is not None:
            event.synchronize()
        return {view: tensor.numpy() for view, tensor in copies.items()}

    return wait


def average(hidden: Tensor, batch: Batch, picks: np.ndarray) -> Tensor:
    """Average runs of rows of `hidden` (tokens, width), in fp32."""
    counts = picks[:, 2] - picks[:, 1]
    offsets = np.cumsum(counts) - counts
    rows = np.repeat(batch.bounds[picks[:, 0]] + picks[:, 1] - offsets, counts)
    rows += np.arange(len(rows))
    return torch.nn.functional.embedding_bag(
        send(rows, hidden.device), hidden.float(), send(offsets, hidden.device), mode="mean"
    )
