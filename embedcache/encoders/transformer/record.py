"""What proving a model found, kept so that it loads without transformers and sentence-transformers.

A record holds the effective settings and tokenizer, the head, the probes' true vectors, and where
in the checkpoint each weight is. It is a safetensors file behind an 8-byte checksum.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

import embedcache
from embedcache.encoders.fingerprint import files_of, fingerprint_files
from embedcache.encoders.hub import Located
from embedcache.encoders.transformer import probes
from embedcache.encoders.transformer.families import FAMILIES
from embedcache.encoders.transformer.packed import Dense
from embedcache.encoders.transformer.paths import PackedPath
from embedcache.encoders.transformer.weights import Affine, Parameters, Weights
from embedcache.encoders.transformer.windows import Tokeniser
from embedcache.errors import ModelError
from embedcache.files import Output, user_cache
from embedcache.spec import RULES, Origin, as_json

_FORMAT = 2
_LIBRARIES = ("sentence-transformers", "transformers", "tokenizers", "torch")
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


def remember(
    path: PackedPath,
    located: Located,
    config: dict[str, Any],
    tokenizer: str,
    parameters: dict[str, Tensor],
    answers: np.ndarray,
) -> None:
    """Nothing is kept unless each parameter is in the checkpoint, bit for bit."""
    if (places := _find(parameters, located.path)) is None:
        return
    facts = {
        "origin": as_json(path.origin),
        "architecture": path.architecture,
        "config": config,
        "pooling": path.pooling,
        "head": [dense and dense.activation for dense in path.head],
        "places": places,
    }
    tensors = {
        "facts": _as_tensor(json.dumps(facts, default=str)),
        "tokenizer": _as_tensor(tokenizer),
        "answers": torch.from_numpy(answers),
    }
    for number, dense in enumerate(path.head):
        parts = {**dense.linear._asdict(), "residual": dense.residual} if dense else {}
        tensors |= {f"{number}.{k}": v.clone() for k, v in parts.items() if v is not None}
    _write(_file(path.origin.fingerprint), safetensors.torch.save(tensors))


def finding(origin: Origin, question: object) -> bytes | None:
    """What `note` was told of this model under these versions, in any process."""
    with suppress(OSError, ValueError):
        return _read(_finding_file(origin, question))
    return None


def note(origin: Origin, question: object, answer: bytes) -> None:
    """Keep what it took a pass in fp32 on the CPU to find. `repr(question)` names it."""
    _write(_finding_file(origin, question), answer)


def recall(name: str, located: Located, fingerprint: str) -> tuple[PackedPath, np.ndarray] | None:
    """The model and the probes' true vectors, or None. A damaged record may raise anything."""
    if not (file := _file(fingerprint)).exists():
        return None
    tensors = safetensors.torch.load(_read(file))
    facts = json.loads(tensors["facts"].numpy().tobytes())
    origin = replace(
        Origin(**facts["origin"]), name=name, source=located.source, commit=located.commit
    )
    tokeniser = Tokeniser(Tokenizer.from_buffer(tensors["tokenizer"].numpy().tobytes()))
    if (origin.fingerprint, origin.token_ids) != (fingerprint, tokeniser.digest(probes.ALL)):
        raise ValueError("it is of another model or tokenizer")

    def read(device: torch.device, dtype: torch.dtype) -> Weights:
        names = {file for file, _ in facts["places"].values()}
        files = {file: _open(located.path / file)[1] for file in names}

        def read_one(parameter: str) -> Tensor:
            file, key = facts["places"][parameter]
            # The hub's files never change, but a folder's may be saved over while they are mapped.
            return files[file](key) if located.commit else files[file](key).clone()

        parameters = Parameters({*facts["places"]}, read_one, device, dtype)
        weights: Weights = FAMILIES[facts["architecture"]].read(facts["config"], parameters)
        if not located.commit and fingerprint_files(files_of(located.path)) != fingerprint:
            raise ModelError(f"the files of {name} changed while it was in use; run again.")
        return weights

    def dense(number: int, activation: str) -> Dense:
        linear = Affine(tensors[f"{number}.weight"], tensors.get(f"{number}.bias"))
        return Dense(linear, activation, tensors.get(f"{number}.residual"))

    head = [dense(n, kind) if kind else None for n, kind in enumerate(facts["head"])]
    path = PackedPath(origin, tokeniser, facts["architecture"], read, facts["pooling"], head)
    return path, tensors["answers"].numpy()


def _file(fingerprint: str) -> Path:
    """Another version of any library that had a hand in the proof gives another name."""
    versions = [_FORMAT, RULES, embedcache.__version__, *map(version, _LIBRARIES)]
    return user_cache() / "proofs" / f"{fingerprint}-{xxh3_64_hexdigest(str(versions).encode())}"


def _finding_file(origin: Origin, question: object) -> Path:
    asked = xxh3_64_hexdigest(repr((question, probes.SENTENCES, probes.LONG)).encode())
    return user_cache() / "findings" / _file(origin.fingerprint).name / asked


def _write(file: Path, data: bytes) -> None:
    record = Output(file, disposable=True)
    with suppress(OSError), record.writing() as draft:
        draft.write_bytes(xxh3_64_digest(data) + data)


def _read(file: Path) -> bytes:
    stored = file.read_bytes()
    if xxh3_64_digest(data := stored[8:]) != stored[:8]:
        raise ValueError("its checksum is wrong")
    return data


def _find(parameters: dict[str, Tensor], folder: Path) -> dict[str, tuple[str, str]] | None:
    """The file and key of each parameter. A key may have a prefix, or an old name for a norm."""
    places = {}
    for name, file in files_of(folder).items():
        if file.suffix in (".safetensors", ".bin"):
            keys, read = _open(file)
            for key in keys:
                stem, _, last = key.rpartition(".")
                full = f"{stem}.{_OLD_NAMES.get(last, last)}"
                for own in {full, full.partition(".")[2]} & parameters.keys():
                    if torch.equal(read(key).float(), parameters[own]):
                        places[own] = name, key
    return places if len(places) == len(parameters) else None


def _open(file: Path) -> tuple[list[str], Callable[[str], Tensor]]:
    if file.suffix == ".bin":
        tensors = torch.load(file, map_location="cpu", weights_only=True)
        return list(tensors), tensors.__getitem__
    opened = safetensors.safe_open(file, "pt")
    return list(opened.keys()), opened.get_tensor


def _as_tensor(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
