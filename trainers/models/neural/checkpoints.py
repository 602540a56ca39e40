"""Saving a training run midway, and going on from there."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from embedcache.files import Output

log = logging.getLogger(__name__)


def store(path: Path, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
    """The tensors are written from where they lie, with no copy in memory."""
    with Output(path, disposable=True).writing() as draft:
        save_file(tensors, draft, {"progress": json.dumps(progress)})


def restore(path: Path, tensors: dict[str, Tensor]) -> dict[str, Any] | None:
    """Fill the tensors in place and return the progress, if there is a checkpoint that fits."""
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            stored = {name: file.get_tensor(name).reshape(t.shape) for name, t in tensors.items()}
            progress = dict(json.loads(file.metadata()["progress"]))
    except (SafetensorError, RuntimeError) as error:
        log.warning("%s cannot be used (%s), so training starts afresh.", path, error)
        return None
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])
    return progress
