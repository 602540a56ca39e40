"""Refusing a model that sentence-transformers would load as something that it is not."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from embedcache.encoders.fingerprint import files_of, read_json
from embedcache.errors import ModelError

_KINDS = {"CrossEncoder": "a cross-encoder", "SparseEncoder": "a sparse encoder"}


def check_kind(folder: Path, name: str) -> None:
    """Only a model that gives one dense vector for a text can fill a space."""
    declared = read_json(folder / "config_sentence_transformers.json", dict).get("model_type")
    config = read_json(folder / "config.json", dict)
    classifies = any("ForSequenceClassification" in a for a in config.get("architectures") or ())
    scores_pairs = (
        len(config.get("id2label", ())) == 1
        or name.startswith("cross-encoder/")
        or {"sentence_transformers", "sbert_ce_default_activation_function"} & {*config}
    )
    if classifies and scores_pairs and not (folder / "modules.json").exists():
        declared = "CrossEncoder"
    if declared not in (None, "SentenceTransformer"):
        raise ModelError(
            f"{name} is {_KINDS.get(declared, f'a {declared} model')}, and gives no dense vector "
            "for a text; give --model a sentence embedding model, such as all-MiniLM-L6-v2."
        )


def check_known(folder: Path, name: str) -> None:
    """After a load has failed: say so if the installed libraries lack the model's code."""
    from transformers import CONFIG_MAPPING, __version__

    for module in read_json(folder / "modules.json", list):
        if not module.get("type", "").startswith("sentence_transformers."):
            raise _needs_remote_code(name, f"for its module {module.get('type')}")
    for path in files_of(folder).values():
        config = read_json(path, dict) if path.name == "config.json" else {}
        if (kind := config.get("model_type")) and kind not in CONFIG_MAPPING:
            lack = f"transformers {__version__} has no model type {kind!r}"
            if config.get("auto_map"):
                raise _needs_remote_code(name, f"(auto_map), since {lack}")
            raise ModelError(f"{lack}, which {name} needs; upgrade it, or use another model.")


def check_loaded(model: Any, name: str) -> None:
    """Each transformer in the model must be the authors' architecture, with all their weights."""
    for module in model.modules():
        if type(module).__name__ == "Transformer" and hasattr(module, "auto_model"):
            _check_code(module.auto_model.config, name)
            _check_weights(module, name)


def _check_code(config: Any, name: str) -> None:
    """A ported model names the class that transformers now has; others only borrow a type."""
    remote = getattr(config, "auto_map", None) or {}
    ported = remote.get("AutoConfig", "").rpartition(".")[2] == type(config).__name__
    if {"AutoConfig", "AutoModel"} & {*remote} and not ported:
        plain = f"would load as a plain {config.model_type} model without it"
        raise _needs_remote_code(name, f"(auto_map), and {plain}")


def _needs_remote_code(name: str, why: str) -> ModelError:
    return ModelError(
        f"{name} needs its own remote code {why}. Remote code is never run; use another model, "
        "or load it yourself and wrap it in a CustomEncoder."
    )


def _check_weights(module: Any, name: str) -> None:
    uses_pooler = "pooler_output" in str(module.modality_config)
    # Transformers marks what it reads from the checkpoint, and draws the rest at random.
    missing = [
        key
        for key, parameter in module.auto_model.named_parameters()
        if not getattr(parameter, "_is_hf_initialized", False)
        and (uses_pooler or "pooler" not in key.split("."))
    ]
    if missing:
        raise ModelError(
            f"the checkpoint of {name} lacks {len(missing)} of its weights, first {missing[0]}, "
            "which would be drawn at random; download or save the model again."
        )
