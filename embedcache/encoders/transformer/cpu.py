"""What the CPU can do."""

from __future__ import annotations

import os
import platform
from functools import cache

import torch


def has_onednn() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available()


def has_bf16() -> bool:
    """Every CPU with AMX has these instructions too."""
    return has_onednn() and "avx512_bf16" in features()


@cache
def features() -> frozenset[str]:
    """The x86 extensions that matter here, within any limit set on torch or oneDNN."""
    level = torch.backends.cpu.get_cpu_capability()  # It obeys ATEN_CPU_CAPABILITY.
    if level not in ("AVX2", "AVX512"):
        return frozenset()
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() == "AVX2":
        return frozenset({"avx2"})
    if hasattr(torch.cpu, "get_capabilities"):
        has = dict(torch.cpu.get_capabilities())
    else:
        has = {
            "avx512_vnni": torch.cpu._is_vnni_supported(),
            "avx512_bf16": torch.cpu._is_avx512_bf16_supported(),
            "amx_tile": torch.cpu._is_amx_tile_supported(),
        }
    wide = ("avx512_vnni", "avx512_bf16", "amx_tile") if level == "AVX512" else ()
    return frozenset({"avx2", level.lower(), *filter(has.get, ("avx_vnni", *wide))})
