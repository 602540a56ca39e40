"""The states that frozen layers gave, kept so that each window passes through them once."""

from __future__ import annotations

import logging
import os
import tempfile
import weakref
from collections.abc import Hashable
from typing import IO

import torch
from torch import Tensor

log = logging.getLogger(__name__)


class FrozenStates:
    """In memory up to a limit, and beyond it in a temporary file that has no name."""

    def __init__(self, width: int, dtype: torch.dtype, memory_bytes: float) -> None:
        self._width, self._dtype, self._room = width, dtype, memory_bytes
        self._held: dict[Hashable, Tensor] = {}
        self._spilled: dict[Hashable, tuple[int, int]] = {}  # The offset, and the tokens.
        self._file: IO[bytes] | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._spilled

    def __setitem__(self, key: Hashable, states: Tensor) -> None:
        states = states.to("cpu", self._dtype, copy=True)
        if states.nbytes <= self._room:
            self._held[key], self._room = states, self._room - states.nbytes
            return
        if self._file is None:
            log.info(
                "The frozen states outgrow `memory`; the rest go to %s.", tempfile.gettempdir()
            )
            self._file = tempfile.TemporaryFile(prefix="embedcache-states-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._spilled[key] = self._file.seek(0, os.SEEK_END), len(states)
        self._file.write(states.view(torch.uint8).numpy().data)

    def __getitem__(self, key: Hashable) -> Tensor:
        if key in self._held:
            return self._held[key]
        offset, tokens = self._spilled[key]
        states = torch.empty(tokens, self._width, dtype=self._dtype)
        assert self._file is not None
        self._file.seek(offset)
        self._file.readinto(states.view(torch.uint8).numpy().data)  # type: ignore[attr-defined]
        return states
