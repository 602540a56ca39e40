"""Loading a model in full, and proving on the probe texts which path gives its true vectors."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from embedcache.encoders.hub import Located
from embedcache.encoders.transformer import agreement, probes, record
from embedcache.encoders.transformer.batch import Backend
from embedcache.encoders.transformer.families import FAMILIES
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.on_cpu import TOLERANCE
from embedcache.encoders.transformer.passes import vectors_of
from embedcache.encoders.transformer.paths import ModelPath, PackedPath, ReferencePath, StaticPath
from embedcache.encoders.transformer.reference import Stack, load_model
from embedcache.encoders.transformer.static import StaticTokeniser
from embedcache.encoders.transformer.weights import Parameters, Weights
from embedcache.encoders.transformer.windows import Tokeniser
from embedcache.errors import ModelError
from embedcache.spec import Options, Origin, Spec, make_spec

log = logging.getLogger(__name__)


@default_numerics()
def load(name: str, located: Located, fingerprint: str, on_cpu: bool) -> ModelPath:
    """From the record of an earlier proof where that still holds, and else in full.

    For another device, no weights are read yet. Its own vectors are checked before they are used.
    """
    try:
        if recalled := record.recall(name, located, fingerprint):
            path, answers = recalled
            if not on_cpu or _gap([answers], _answers(path)) <= TOLERANCE:
                return path
            log.info("%s no longer gives the recorded vectors, so it is proved again.", name)
    except Exception as error:  # Whatever is wrong with a record, the full load is right.
        log.info("The record of %s is of no use (%s), so it is proved again.", name, error)
    proved = _prove(name, located, fingerprint)
    if not on_cpu and isinstance(proved, PackedPath):
        with suppress(ValueError):  # The record's path holds no copy of the model.
            return (record.recall(name, located, fingerprint) or [proved])[0]
    return proved


def agrees_in_full(path: PackedPath, backend: Backend) -> bool:
    """Whether all the layers and the head, in fp32, give the vectors of torch's own operators."""
    specs = _probe_specs(path.origin)
    true = agreement.true_vectors(path, probes.AWKWARD, specs)
    gap = _gap(true, vectors_of(probes.AWKWARD, specs, path.planner, backend))
    return _is_close(gap, path.origin, "The compiled kernels differ from torch", "torch")


def _prove(name: str, located: Located, fingerprint: str) -> ModelPath:
    stack = Stack(load_model(located))
    tokeniser = Tokeniser(stack.tokenizer, stack.template)
    origin = stack.origin(name, located, fingerprint)
    origin = replace(origin, token_ids=tokeniser.digest(probes.ALL))
    reference, true = _prove_reference(ReferencePath(origin, tokeniser, stack.model, stack.pooling))
    if stack.static is not None:
        table, own = stack.static.embedding.weight.detach(), stack.static.tokenizer
        static = StaticPath(origin, StaticTokeniser(own), table, stack.head())
        return static if _is_close(_gap(true, _answers(static)), origin) else reference
    if not stack.packable:
        return reference

    architecture, config = type(stack.transformer).__name__, stack.transformer.config.to_dict()
    tensors, used = stack.transformer.state_dict(), set()

    def read(device: torch.device, dtype: torch.dtype) -> Weights:
        parameters = Parameters({*tensors}, tensors.__getitem__, device, dtype)
        weights: Weights = FAMILIES[architecture].read(config, parameters)
        used.update(parameters.used)
        return weights

    path = PackedPath(origin, tokeniser, architecture, read, str(stack.pooling), stack.head())
    found = _answers(path)
    if local := max(layer.reach[0] for layer in path.weights.layers) + 1:
        # Local attention shows only in a text that is longer than its window.
        limit = min(2 * local, origin.max_tokens or 2 * local)
        specs = [make_spec(origin, Options(max_tokens=limit))]
        true += vectors_of([probes.LONG], specs, reference.planner, reference.exact())
        found += vectors_of([probes.LONG], specs, path.planner, path.exact())
    if not _is_close(_gap(true, found), origin):
        return reference
    parameters = {key: tensors[key] for key in used}
    record.remember(path, located, config, stack.tokenizer.to_str(), parameters, true[0])
    return path


def _is_close(
    gap: float,
    origin: Origin,
    fault: str = "The packed path differs from sentence-transformers",
    instead: str = "reference",
) -> bool:
    if not (is_close := gap <= TOLERANCE):
        log.warning(
            "%s by %.1e on %s, so the slower %s path is used.", fault, gap, origin.name, instead
        )
    return is_close


def _prove_reference(path: ReferencePath) -> tuple[ReferencePath, list[np.ndarray]]:
    """Return the probes' vectors too, each made alone, once a batch is known to give the same."""
    alone = [_answers(path, [text]) for text in probes.AWKWARD]
    true = list(map(np.concatenate, zip(*alone, strict=True)))
    # Padding may change its vectors, as it does on the left of absolute positions.
    for candidate in (path, replace(path, pads=False)):
        if (gap := _gap(true, _answers(candidate))) <= TOLERANCE:
            return candidate, true
    raise ModelError(
        f"{path.origin.name} gives a text different vectors alone and in a batch (by "
        f"{gap:.1e}), so they cannot be cached; use another model."
    )


def _answers(path: ModelPath, texts: Sequence[str] = probes.AWKWARD) -> list[np.ndarray]:
    return vectors_of(texts, _probe_specs(path.origin), path.planner, path.exact())


def _probe_specs(origin: Origin) -> list[Spec]:
    """One for each route, with a low limit, so that truncation is compared too."""
    limit = min(32, origin.max_tokens or 32) if origin.layers else None
    names = [None, *(origin.routes or ())]
    return [make_spec(origin, Options(max_tokens=limit, prompt_name=name)) for name in names]


def _gap(true: list[np.ndarray], found: list[np.ndarray]) -> float:
    """The largest relative difference."""
    pairs = zip(true, found, strict=True)
    return float(np.max([np.abs(a - b).max() / max(1.0, np.abs(a).max()) for a, b in pairs]))
