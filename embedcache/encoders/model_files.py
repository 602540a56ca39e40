"""A model's own files, for code that reads or ships them."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import numpy as np
from safetensors import safe_open

from embedcache.encoders import words
from embedcache.encoders.custom import CustomEncoder
from embedcache.encoders.fingerprint import files_of
from embedcache.encoders.hub import is_on_disk
from embedcache.encoders.loading import locate_exactly
from embedcache.encoders.remote import Upstream, fingerprint_of
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.spec import Origin

__all__ = ["content_of", "copy_model", "files_for", "is_at_hand", "load_words", "taught_rows"]


def load_words(origin: Origin, path: PathLike | None = None) -> words.WordVectors:
    """The very word vectors of a space; `path` says where they are, if they have moved."""
    return words.WordVectors(locate_exactly(str(path or origin.source), None, origin)[0].path)


def taught_rows(model: PathLike) -> np.ndarray:
    """The hashes of the rows that a model was fine-tuned on, if it is a run of `trainers`."""
    if os.path.isfile(path := Path(model, "weights.safetensors").expanduser()):
        with safe_open(path, "numpy") as file:
            if "taught" in file.keys():  # noqa: SIM118
                return np.asarray(file.get_tensor("taught"))
    return np.empty(0, "<i8")


def content_of(model: PathLike | CustomEncoder | Upstream) -> str:
    """The hash that a spec of this model holds."""
    if isinstance(model, CustomEncoder):
        return model.origin.fingerprint
    if isinstance(model, Upstream):
        return fingerprint_of(model)
    return locate_exactly(str(model), None, None)[1]


def files_for(origin: Origin, path: PathLike | None = None) -> dict[str, Path]:
    """The files that filled a space, by their names; `path` says where they are, if moved."""
    name, revision = (str(path), None) if path else (origin.source, origin.commit)
    located, _ = locate_exactly(name, revision, origin)
    file = words.vectors_file(located.path)
    return {words.VECTORS_FILE: file} if file else files_of(located.path)


def copy_model(origin: Origin, target: Path) -> None:
    """Copy the files that filled a space into a folder that `--model` takes."""
    if origin.kind == "upstream":
        raise UsageError(
            f"{origin.name} is behind an API; give Scorer.load an Upstream as `model`."
        )
    if origin.kind == "custom":
        raise UsageError(f"{origin.name} is your own function; give it to Scorer.load as `model`.")
    for name, path in files_for(origin).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)


def is_at_hand(origin: Origin, model: PathLike | CustomEncoder | Upstream | None = None) -> bool:
    """Whether it can encode with no download and no API. `model` is what the user gave for it."""
    if origin.kind in ("custom", "upstream"):
        return isinstance(model, CustomEncoder)
    moved = model is not None and Path(str(model)).expanduser().exists()
    return moved or is_on_disk(origin.source, origin.commit)
