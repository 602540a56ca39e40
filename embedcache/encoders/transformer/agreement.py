"""Comparing a device or a reduced precision with fp32 on the CPU, whose answers are kept."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from embedcache.encoders.transformer import cpu, kernels, probes, record
from embedcache.encoders.transformer.batch import Backend, Batch, Layered
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.passes import vectors_of
from embedcache.encoders.transformer.paths import ModelPath
from embedcache.keys import Text
from embedcache.spec import Spec

# About four times the error of a sound model's worst token.
_MIN_COSINE = {"int8": 0.9, "bf16": 0.995, "fp16": 0.999}
_MAX_GROWTH = 20


def true_vectors(path: ModelPath, texts: Sequence[Text], specs: Sequence[Spec]) -> list[np.ndarray]:
    """The vectors of torch's own operators in fp32, made once on a machine."""
    specs = [replace(spec, precision="fp32") for spec in specs]
    kept = {spec: record.finding(path.origin, (spec, texts)) for spec in specs}
    if lacking := [spec for spec in kept if kept[spec] is None]:
        made = vectors_of(texts, lacking, path.planner, path.exact())
        for spec, vectors in zip(lacking, made, strict=True):
            kept[spec] = answer = vectors.tobytes()
            record.note(path.origin, (spec, texts), answer)
    return [np.frombuffer(kept[spec] or b"", np.float32).reshape(-1, spec.dim) for spec in specs]


def cosines(path: ModelPath, backend: Backend, specs: Sequence[Spec], most: int) -> list[float]:
    """For each spec, the centred cosine to fp32, on up to `most` tokens. NaN is an overflow."""
    specs = [replace(s, max_tokens=s.max_tokens and min(s.max_tokens, most)) for s in specs]
    texts = [*probes.SENTENCES, probes.LONG]
    rough = vectors_of(texts, specs, path.planner, backend)
    return list(map(probes.centred_cosine, true_vectors(path, texts, specs), rough))


def token_fault(
    path: ModelPath, rough: Layered, precision: str, top: int
) -> tuple[int, str] | None:
    """The lowest layer, up to `top`, whose single tokens cannot be trusted in `rough`, and why.

    A text's mean hides one ruined token, but a target word's vector may be just that token.
    """
    device = rough.device  # Cards differ in their kernels, and may share a home folder.
    kind = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    hardware = kind, sorted(cpu.features()), kernels.best() is None
    question = "tokens", precision, top, hardware
    if (answer := record.finding(path.origin, question)) is None:
        tokens = path.tokeniser([span.text for span in (*probes.SENTENCES, probes.LONG)])
        most = min(256, path.origin.max_tokens or 256)
        whole = map(tokens.ids, range(len(tokens.batch)))
        batch = Batch.of([ids[:-1][: most - 1] + ids[-1:] for ids in whole])  # Each keeps its end.
        exact = path.exact()
        assert isinstance(exact, Layered)
        answer = json.dumps(_first_fault(exact, rough, precision, batch, top)).encode()
        record.note(path.origin, question, answer)
    fault = json.loads(answer)
    return (fault[0], fault[1]) if fault else None


def _first_fault(
    exact: Layered, rough: Layered, precision: str, batch: Batch, top: int
) -> tuple[int, str] | None:
    """Some models make a few ordinary tokens' states huge, and coarse rounding changes which.

    That ruins one token in some hundreds, which the probes may miss, so huge states count too.
    """
    with torch.inference_mode(), default_numerics(rough.device.type):
        states = zip(range(top + 1), _inner(exact, batch), _inner(rough, batch), strict=False)
        for layer, true, rounded in states:
            centre, sizes = true.median(dim=0).values, true.norm(dim=1)
            worst = float(torch.cosine_similarity(true - centre, rounded - centre).min())
            if not worst >= _MIN_COSINE[precision]:
                return layer, f"a token has a centred cosine of {worst:.3f} to its true state"
            if precision != "fp16" and sizes.max() > _MAX_GROWTH * sizes.median():
                return layer, "rounding can change which tokens' states become huge"
    return None


def _inner(backend: Layered, batch: Batch) -> Iterator[torch.Tensor]:
    """Each layer's states on the CPU, without the special tokens at each end of a window."""
    ends = np.concatenate([batch.bounds[:-1], batch.bounds[1:] - 1])
    inner = torch.from_numpy(np.setdiff1d(np.arange(len(batch.ids)), ends))
    return (states.to("cpu", torch.float32)[inner] for states in backend.states(batch))
