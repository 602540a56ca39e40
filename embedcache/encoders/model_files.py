"""A model's own files, for code that fine-tunes a model or ships it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from embedcache.encoders import words
from embedcache.encoders.custom import CustomEncoder
from embedcache.encoders.devices import pick_device
from embedcache.encoders.fingerprint import files_of
from embedcache.encoders.hub import locate
from embedcache.encoders.loading import locate_exactly
from embedcache.encoders.remote import Upstream, fingerprint_of
from embedcache.errors import UsageError
from embedcache.files import PathLike
from embedcache.spec import Origin

__all__ = [
    "content_of",
    "copy_model",
    "load_sentence_transformer",
    "load_words",
    "pick_device",
    "save_mean_pooled",
    "token_limit",
]


def load_sentence_transformer(name: str) -> Any:
    """Load a model, by the names that `build` takes, on the CPU in fp32."""
    located = locate(name)
    from embedcache.encoders.transformer.reference import load_model

    return load_model(located)


def token_limit(transformer: Any, wanted: int) -> int:
    from embedcache.encoders.transformer.reference import position_limit

    return min(wanted, position_limit(transformer) or wanted)


def save_mean_pooled(module: Any, max_tokens: int, folder: Path) -> None:
    """Save a sentence-transformers `Transformer` module, followed by mean pooling."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling

    from embedcache.encoders.transformer.reference import quiet_transformers

    module.max_seq_length = max_tokens
    modules = [module, Pooling(module.get_embedding_dimension(), "mean")]
    with quiet_transformers():
        model = SentenceTransformer(modules=modules, device=str(module.auto_model.device))
        model.save(str(folder), create_model_card=False)


def load_words(origin: Origin, path: PathLike | None = None) -> words.WordVectors:
    """The very word vectors of a space; `path` says where they are, if they have moved."""
    return words.WordVectors(locate_exactly(str(path or origin.source), None, origin)[0].path)


def content_of(model: PathLike | CustomEncoder | Upstream) -> str:
    """The hash that a spec of this model holds."""
    if isinstance(model, CustomEncoder):
        return model.origin.fingerprint
    if isinstance(model, Upstream):
        return fingerprint_of(model)
    return locate_exactly(str(model), None, None)[1]


def copy_model(origin: Origin, target: Path) -> None:
    """Copy the files that filled a space into a folder that `--model` takes."""
    if origin.kind == "upstream":
        raise UsageError(
            f"{origin.name} is behind an API; give Scorer.load an Upstream as `model`."
        )
    if origin.kind == "custom":
        raise UsageError(f"{origin.name} is your own function; give it to Scorer.load as `model`.")
    located, _ = locate_exactly(origin.source, origin.commit, origin)
    file = words.vectors_file(located.path)
    for name, path in ({words.VECTORS_FILE: file} if file else files_of(located.path)).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)
