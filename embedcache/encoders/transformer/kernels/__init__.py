"""The compiled kernels, for the best instruction set that this CPU has and that was built.

setup.py builds the C files of this folder into one module for each set. `fused.py` calls them.
"""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from embedcache.encoders.transformer import cpu

# What each module needs of the CPU, fastest first.
NEEDS = {
    "avx512_bf16": {"avx512", "avx512_vnni", "avx512_bf16"},
    "avx512_vnni": {"avx512", "avx512_vnni"},
    "avx512": {"avx512"},
    "avx2_vnni": {"avx2", "avx_vnni"},
    "avx2": {"avx2"},
    "portable": set(),
}


def load(name: str) -> ModuleType | None:
    """One instruction set's module, if it was built and can run here on torch's threads."""
    if not NEEDS[name] <= cpu.features() or (parallel := _torch_openmp()) is None:
        return None
    with suppress(ImportError):
        module = import_module(f"{__name__}._{name}")
        module.share_threads(parallel)
        return module
    return None


@cache
def best() -> ModuleType | None:
    # On x86, 128-bit vectors would be slower than torch's own code.
    names = [name for name in NEEDS if name != "portable" or "avx2" not in cpu.features()]
    return next(filter(None, map(load, names)), None)


def why_missing() -> str:
    if _torch_openmp() is None:
        return (
            "embedcache's compiled kernels cannot run, since this build of torch has no OpenMP "
            "threads that they can share, so encoding is slower than it could be."
        )
    return (
        "embedcache's compiled kernels are missing, so encoding is slower than it could be; "
        "install a C compiler and Python's headers, and then install embedcache again."
    )


@cache
def _torch_openmp() -> int | None:
    """The address of the function that runs a team, in the OpenMP runtime that torch loaded."""
    if function := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        return ctypes.cast(function, ctypes.c_void_p).value
    return None
