"""Choosing the hardware. Torch is imported only when a choice has to be made."""

from __future__ import annotations

from embedcache.errors import UsageError, first_line


def pick_device(device: str = "auto") -> str:
    """Resolve `auto` to CUDA, else MPS, else the CPU, and check that any other choice exists."""
    if device == "cpu":
        return device
    import torch

    if device == "auto":
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"the device {device} cannot be used ({first_line(error)}); try --device auto."
        ) from error
    return device


def all_devices(device: str) -> list[str]:
    """The devices of a build: those listed with commas, or for `auto` every CUDA device."""
    if device == "auto" and pick_device(device) == "cuda":
        import torch

        return [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [pick_device(name.strip()) for name in device.split(",")]


def default_precision(device: str) -> str:
    return "fp16" if pick_device(device).startswith("cuda") else "fp32"


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "failed to allocate")
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)
