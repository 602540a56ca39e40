"""A batch of windows laid end to end, and the ways to pool its tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

_BATCHES_BEFORE_GROWING = 16


class View(NamedTuple):
    """What is read from a pass. Specs that differ only in width or normalisation share one."""

    pool: str
    layer: int | None
    route: str | None = None


# For each view: the windows' positions in the batch, and the tokens [start, end) to average.
Picks = Mapping[View, np.ndarray]


@dataclass(frozen=True)
class Batch:
    ids: np.ndarray  # int64 (tokens,)
    bounds: np.ndarray  # (windows + 1,): where each window starts, and where the last ends.
    # The rest is for a model that tokenises for itself.
    texts: Sequence[str] = ()
    prompt: str = ""
    limit: int | None = None

    @staticmethod
    def of(windows: Sequence[Any], ids: Callable[[Any], Iterable[int]] = iter) -> Batch:
        bounds = np.zeros(len(windows) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, windows), np.int64, len(windows)), out=bounds[1:])
        joined = chain.from_iterable(map(ids, windows))
        return Batch(np.fromiter(joined, np.int64, bounds[-1]), bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def take(self, windows: np.ndarray) -> Batch:
        lengths = self.lengths[windows]
        ids = self.ids[runs(self.bounds[windows], lengths)]
        texts = [self.texts[window] for window in windows.tolist()] if self.texts else ()
        return Batch(ids, np.concatenate([[0], np.cumsum(lengths)]), texts, self.prompt, self.limit)

    def rounded_up(self) -> Batch:
        """Add one-token windows, up to one of 16 sizes between two powers of two."""
        count = len(self.ids)
        extra = -count % max(8, 1 << max(0, count.bit_length() - 5))
        ids = np.concatenate([self.ids, self.ids[:1].repeat(extra)])
        return Batch(ids, np.concatenate([self.bounds, count + 1 + np.arange(extra)]))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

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


class Budget:
    """The tokens in a batch. It is halved when memory runs out, and grows back slowly."""

    def __init__(self, tokens: int) -> None:
        self.tokens = self._most = tokens
        self._fitted = 0

    def halve(self, tokens: int) -> None:
        self.tokens, self._fitted = tokens // 2, 0

    def fitted(self) -> None:
        self._fitted += 1
        if self._fitted % _BATCHES_BEFORE_GROWING == 0:
            self.tokens = min(self._most, self.tokens * 5 // 4 + 1)


class Backend(Protocol):
    """One way to run a model: packed, or through sentence-transformers."""

    device: torch.device
    budget: Budget
    padded: bool  # Whether padding counts against the budget.
    same_length: bool  # Whether padding would change a vector, so that there must be none.

    def __call__(self, batch: Batch, picks: Picks) -> dict[View, Tensor]:
        """Return float32 (len(picks[view]), width) for each view; a GPU may still be at work.

        The caller's torch settings must have no effect on it.
        """


@runtime_checkable
class Layered(Backend, Protocol):
    """A backend of the packed path."""

    few_sizes: bool  # Whether its batches should be `rounded_up`.

    def states(self, batch: Batch) -> Iterator[Tensor]:
        """Yield (tokens, width) for layer 0, the embeddings, and up. Each is then overwritten."""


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


def positions_of(batch: Batch, pad_id: int | None) -> np.ndarray:
    """Each token's position. With `pad_id`, they count from it and pass over it, as in RoBERTa."""
    starts = batch.bounds[:-1]
    if pad_id is None:
        counting = np.arange(len(batch.ids))
        return counting if len(starts) == 1 else counting - np.repeat(starts, batch.lengths)
    real = batch.ids != pad_id
    seen = np.concatenate([[0], np.cumsum(real)])
    return (seen[1:] - np.repeat(seen[starts], batch.lengths)) * real + pad_id


def average(hidden: Tensor, batch: Batch, picks: np.ndarray) -> Tensor:
    """Average runs of rows of `hidden` (tokens, width), in fp32."""
    counts = picks[:, 2] - picks[:, 1]
    rows = send(runs(batch.bounds[picks[:, 0]] + picks[:, 1], counts), hidden.device)
    offsets = send(np.cumsum(counts) - counts, hidden.device)
    return torch.nn.functional.embedding_bag(rows, hidden.float(), offsets, mode="mean")


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each start and count, joined."""
    joined = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return joined + np.arange(len(joined))
