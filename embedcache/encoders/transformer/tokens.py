"""Comparing a reduced precision with fp32 token by token, as `--pool span` needs.

A text's mean hides one ruined token, but a target word's vector may be just that token.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from embedcache.encoders.transformer import probes
from embedcache.encoders.transformer.batch import Batch
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import Packed
from embedcache.encoders.transformer.windows import Tokeniser

MIN_TOKEN_COSINE = 0.9
_MAX_GROWTH = 20


def probe_batch(tokeniser: Tokeniser, limit: int | None) -> Batch:
    tokens = tokeniser([span.text for span in (*probes.SENTENCES, probes.LONG)])
    most = min(256, limit or 256)
    return Batch.of([tokens.ids(row)[:most] for row in range(len(tokens.batch))])


def faults(exact: Packed, rough: Packed, batch: Batch, top: int, strict: bool) -> list[str | None]:
    """For each layer up to `top`, why its tokens cannot be trusted in `rough`, if they cannot.

    Some models make the states of a few ordinary tokens huge, and coarse rounding changes which.
    That ruins one token in some hundreds, which the probes may miss, so `strict` looks for the
    huge states themselves.
    """
    found: list[str | None] = []
    fault = None
    with torch.inference_mode(), default_numerics(rough.device.type):
        states = zip(range(top + 1), _inner(exact, batch), _inner(rough, batch), strict=False)
        for layer, true, rounded in states:
            centre, sizes = true.median(dim=0).values, true.norm(dim=1)
            worst = float(torch.cosine_similarity(true - centre, rounded - centre).min())
            if strict and not fault and sizes.max() > _MAX_GROWTH * sizes.median():
                fault = f"makes some tokens' states huge from layer {layer} on, and they shift"
            far = f"has a token with a centred cosine of {worst:.2f} to its true state"
            found.append(fault if worst >= MIN_TOKEN_COSINE else far)
    return found


def _inner(backend: Packed, batch: Batch) -> Iterator[torch.Tensor]:
    """Each layer's states on the CPU, without the special tokens at each end of a window."""
    ends = np.concatenate([batch.bounds[:-1], batch.bounds[1:] - 1])
    inner = torch.from_numpy(np.setdiff1d(np.arange(len(batch.ids)), ends))
    return (states.to("cpu", torch.float32)[inner] for states in backend.states(batch))
