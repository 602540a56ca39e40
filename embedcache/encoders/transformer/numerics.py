"""Keeping the caller's torch settings away from our vectors."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from embedcache.forks import one_thread_in_children

one_thread_in_children(torch.set_num_threads)

_lock = threading.Lock()
_users = 0
_restore = ExitStack()


@contextmanager
def default_numerics(device: str = "cpu") -> Iterator[None]:
    """Turn off autocast, TF32, cuDNN's attention and a changed default type or device, for now."""
    global _users
    with ExitStack() as stack:
        for kind in {"cpu", device}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.empty(0).device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        # The rest is shared by all threads, so the first to come sets it and the last restores it.
        with _lock:
            if not _users:
                _set_shared()
            _users += 1
        try:
            yield
        finally:
            with _lock:
                _users -= 1
                if not _users:
                    _restore.close()


def _set_shared() -> None:
    if (dtype := torch.get_default_dtype()) != torch.float32:
        _restore.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
    if torch.__version__ >= "2.9":
        for products in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            if (precision := products.fp32_precision) not in ("none", "ieee"):
                _restore.callback(setattr, products, "fp32_precision", precision)
                products.fp32_precision = "ieee"
    elif (precision := torch.get_float32_matmul_precision()) != "highest":
        _restore.callback(torch.set_float32_matmul_precision, precision)
        torch.set_float32_matmul_precision("highest")
    # cuDNN plans anew for each shape, and all ours differ.
    if torch.backends.cuda.cudnn_sdp_enabled():
        _restore.callback(torch.backends.cuda.enable_cudnn_sdp, True)
        torch.backends.cuda.enable_cudnn_sdp(False)
