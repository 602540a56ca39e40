"""Giving the memory of earlier transformers and fits back to the system."""

from __future__ import annotations

import ctypes
import gc
import platform


def release() -> None:
    """A transformer has cycles, and glibc keeps the gigabytes that training has freed."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
