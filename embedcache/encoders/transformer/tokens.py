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

# About four times the error of a sound model's worst token.
_MIN_COSINE = {"int8": 0.9, "bf16": 0.995, "fp16": 0.999}
_MAX_GROWTH = 20


def probe_batch(tokeniser: Tokeniser, limit: int | None) -> Batch:
    tokens = tokeniser([span.text for span in (*probes.SENTENCES, probes.LONG)])
    most = min(256, limit or 256)
    return Batch.of([tokens.ids(row)[:most] for row in range(len(tokens.batch))])


def first_fault(
    exact: Packed, rough: Packed, precision: str, batch: Batch, top: int
) -> tuple[int, str] | None:
    """The lowest layer, up to `top`, whose tokens cannot be trusted in `rough`, and why.

    Some models make the states of a few ordinary tokens huge, and coarse rounding changes which.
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


def _inner(backend: Packed, batch: Batch) -> Iterator[torch.Tensor]:
    """Each layer's states on the CPU, without the special tokens at each end of a window."""
    ends = np.concatenate([batch.bounds[:-1], batch.bounds[1:] - 1])
    inner = torch.from_numpy(np.setdiff1d(np.arange(len(batch.ids)), ends))
    return (states.to("cpu", torch.float32)[inner] for states in backend.states(batch))
