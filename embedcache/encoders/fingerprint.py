"""A model's files (weights, tokenizer and module settings): which they are, and their hash."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from embedcache.errors import ModelError
from embedcache.files import Output, user_cache

_SETTINGS = (
    *("config.json", "config_sentence_transformers.json", "modules.json", "*_config.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
)
_NOT_SETTINGS = ("data_config.json", "generation_config.json")
_SAFE_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")
_OLD_WEIGHTS = ("pytorch_model*.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
_OLD_TOKENIZER = ("vocab.*", "merges.txt", "*.model", "bpe.codes")
_NO_VOCABULARY = ("byt5", "canine", "perceiver")  # These read bytes or characters.
_MODULE_FOLDER = re.compile(r"(^|_)\d+_[A-Z]")
_REMEMBER_FROM_BYTES = 1 << 20
_SETTLE_NS = 2_000_000_000


def module_folders(modules: list[dict[str, Any]]) -> set[str]:
    return {str(PurePosixPath(module.get("path", ""))) for module in modules}


def model_files(names: Iterable[str], modules: set[str]) -> list[str]:
    """Of a model's files, those that a load reads, so that any full copy hashes the same."""
    folders: dict[str, list[PurePosixPath]] = {}
    for path in map(PurePosixPath, names):
        folder = str(path.parent)
        if folder == "." or folder in modules or _MODULE_FOLDER.search(path.parts[0]):
            folders.setdefault(folder, []).append(path)

    def matching(paths: list[PurePosixPath], patterns: Iterable[str]) -> list[PurePosixPath]:
        return [path for path in paths if any(fnmatch(path.name, glob) for glob in patterns)]

    chosen = []
    for paths in folders.values():
        chosen += [path for path in matching(paths, _SETTINGS) if path.name not in _NOT_SETTINGS]
        chosen += matching(paths, _SAFE_WEIGHTS) or matching(paths, _OLD_WEIGHTS)
        if not matching(paths, ["tokenizer.json"]):
            chosen += matching(paths, _OLD_TOKENIZER)
    return sorted(map(str, set(chosen)))


def has_weights(folder: Path) -> bool:
    return any(next(folder.rglob(glob), None) for glob in _SAFE_WEIGHTS + _OLD_WEIGHTS)


def missing_part(folder: Path, has_all_files: bool = False) -> str | None:
    """Name something that a model's folder lacks, where a load might go on without it.

    `has_all_files` is for a folder that is known to hold all that its authors published.
    """
    if not (has_all_files or (folder / "modules.json").exists()) and (
        (folder / "config_sentence_transformers.json").exists() or any(folder.glob("*_Pooling"))
    ):
        return "modules.json"
    for module in read_json(folder / "modules.json", list):
        path = folder / module.get("path", "")
        if not module.get("type", "").endswith("Normalize") and not any(path.glob("*")):
            return f"the module {path.name}"
    for name, path in files_of(folder).items():
        if path.name == "config.json" and (kind := read_json(path, dict).get("model_type")):
            place, own = name.removesuffix(path.name), path.parent
            indexes = (read_json(index, dict) for index in own.glob("*.index.json"))
            shards = [{*index.get("weight_map", {}).values()} for index in indexes]
            if shards and not any(all((own / s).exists() for s in each) for each in shards):
                return place + min(s for each in shards for s in each if not (own / s).exists())
            if not _holds(own, *_SAFE_WEIGHTS, *_OLD_WEIGHTS):
                return f"the weights ({place}model.safetensors)"
            tokenizer = (
                read_json(own / "tokenizer_config.json", dict).get("tokenizer_class") or kind
            )
            if not _holds(own, "tokenizer.json", *_OLD_TOKENIZER) and not (
                tokenizer.lower().startswith(_NO_VOCABULARY)
            ):
                return f"the tokenizer ({place}tokenizer.json)"
    return None


def _holds(folder: Path, *patterns: str) -> bool:
    return any(path.is_file() for glob in patterns for path in folder.glob(glob))


def read_json(path: Path, kind: type) -> Any:
    """A JSON file's content, which is empty if there is no such file."""
    try:
        return kind(json.loads(path.read_bytes())) if path.exists() else kind()
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged ({error}); copy the model again.") from error


def files_of(folder: Path) -> dict[str, Path]:
    modules = module_folders(read_json(folder / "modules.json", list))
    # A module's folder may be a link, which rglob does not follow.
    paths = [*folder.rglob("*"), *(path for name in modules for path in (folder / name).glob("*"))]
    names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    return {name: folder / name for name in model_files(names, modules)}


def fingerprint_files(files: dict[str, Path]) -> str:
    digests = {name: _digest(path) for name, path in files.items()}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def _digest(path: Path) -> str:
    """A large file's hash is remembered for as long as its size, times and inode stand."""
    stat = path.stat()
    stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
    note = user_cache() / "hashes" / hashlib.sha256(bytes(path.resolve())).hexdigest()
    with suppress(OSError, ValueError, KeyError):
        if (known := json.loads(note.read_bytes()))["stamp"] == stamp:
            return str(known["sha256"])
    # A file changed twice within one tick of the clock would keep its stamp.
    settled = time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns) > _SETTLE_NS
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled and stat.st_size >= _REMEMBER_FROM_BYTES:
        with suppress(OSError), Output(note, disposable=True).writing() as draft:
            draft.write_text(json.dumps({"stamp": stamp, "sha256": digest}))
    return digest
