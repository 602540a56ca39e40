"""Running a transformer that is being fine-tuned over many windows, each distinct one once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from embedcache.encoders.transformer.tunable import Tokens, Tunable
from trainers import pacing
from trainers.models.neural.frozen import FrozenStates

_PASS_TOKENS = {"cpu": 2048}
_DEFAULT_PASS_TOKENS = 16384


class Tower:
    """A model in the precisions of its frozen and trained layers, with any states that are kept."""

    def __init__(
        self,
        model: Tunable,
        precisions: tuple[str, str],
        kept: FrozenStates | None = None,
        focus: int | None = None,
    ) -> None:
        """With `focus`, the trained layers see only so many tokens on each side of those wanted."""
        self._model, self._kept, self._focus = model, kept, focus
        self._frozen_in, self._trained_in = precisions

    def precompute(self, windows: Iterable[Tokens]) -> None:
        """Keep the frozen layers' states of those windows that have none yet."""
        if self._kept is None or not self._model.frozen:
            return
        missing = {window.ids: window for window in windows if window.ids not in self._kept}
        for batch in pacing.steps(list(self._batches(missing.values())), "Frozen layers"):
            self._keep(batch)

    def _keep(self, batch: list[Tokens]) -> None:
        if self._kept is not None and (ids := list(dict.fromkeys(each.ids for each in batch))):
            # One copy from the device for the batch, since each waits for the device.
            states = self._model.lower(ids, self._frozen_in).cpu().split(list(map(len, ids)))
            for key, own in zip(ids, states, strict=True):
                self._kept[key] = own

    def states(self, windows: Sequence[Tokens], dropout: float = 0) -> list[Tensor]:
        """Each window's last states, as (wanted tokens, width)."""
        found: dict[Tokens, Tensor] = {}
        for batch in self._batches(windows):
            seen, lower = self._focused(batch, self._lower(batch))
            states = self._model.upper(seen, lower, self._trained_in, dropout)
            found.update(zip(batch, states, strict=True))
        return [found[window] for window in windows]

    def _focused(
        self, batch: list[Tokens], lower: Tensor | None
    ) -> tuple[list[Tokens], Tensor | None]:
        """The first token stays, since attention rests on it."""
        if self._focus is None or lower is None:
            return batch, lower
        narrowed, rows, offset = [], list[int](), 0
        for ids, start, end in batch:
            first, last = max(1, start - self._focus), min(len(ids), end + self._focus)
            narrowed.append(Tokens(ids[:1] + ids[first:last], start - first + 1, end - first + 1))
            rows += [offset, *range(offset + first, offset + last)]
            offset += len(ids)
        return narrowed, lower[rows]

    def _lower(self, batch: list[Tokens]) -> Tensor | None:
        if not self._model.frozen:
            return None
        if self._kept is None:
            return self._model.lower([window.ids for window in batch], self._frozen_in)
        self._keep([window for window in batch if window.ids not in self._kept])
        return torch.cat([self._kept[window.ids] for window in batch]).to(self._model.device)

    def _batches(self, windows: Iterable[Tokens]) -> Iterator[list[Tokens]]:
        """The distinct windows, longest first."""
        budget, used = _PASS_TOKENS.get(self._model.device.type, _DEFAULT_PASS_TOKENS), 0
        batch: list[Tokens] = []
        for window in sorted(dict.fromkeys(windows), key=lambda each: -len(each.ids)):
            if batch and used + len(window.ids) > budget:
                yield batch
                batch, used = [], 0
            batch.append(window)
            used += len((window if self._model.packed else batch[0]).ids)
        if batch:
            yield batch
