"""Choosing the hardware. Torch is imported only when a choice has to be made."""

from __future__ import annotations

import logging

from embedcache.errors import UsageError, first_line

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = (
    *("out of memory", "not enough memory", "can't allocate memory", "failed to allocate"),
    *("invalid buffer size", "_alloc_failed", "bad_alloc"),
)


def pick_device(device: str = "auto") -> str:
    """Resolve `auto` to CUDA, else MPS, else the CPU, and check that any other choice works."""
    if device == "cpu":
        return device
    if device != "auto":
        if fault := _fault(device):
            raise UsageError(f"the device {device} cannot be used ({fault}); try --device auto.")
        return device
    import torch

    for card in cards():
        if _works(card):
            return "cuda" if card == "cuda:0" else card
    return "mps" if torch.backends.mps.is_available() else "cpu"


def cards() -> list[str]:
    """The CUDA devices, whether they work or not. This opens none of them."""
    import torch

    return [f"cuda:{number}" for number in range(torch.cuda.device_count())]


def card_has_bf16(card: str) -> bool:
    """Cards before Ampere, such as the T4, only emulate it, more slowly than they run fp32."""
    import torch

    return torch.cuda.get_device_capability(card) >= (8, 0)


def usable(devices: list[str]) -> list[str]:
    return [device for device in devices if _works(device)]


def _works(card: str) -> bool:
    if fault := _fault(card):
        log.warning("Torch cannot use %s (%s), so it is passed over.", card, fault)
    return fault is None


def _fault(device: str) -> str | None:
    """A driver that is too old fails on opening, and a card that is too old on its first kernel."""
    import torch

    try:
        torch.zeros(1, device=device).add_(1)
    except (RuntimeError, AssertionError, ImportError) as error:
        return first_line(error)
    return None


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or any(words in text for words in _OUT_OF_MEMORY)
