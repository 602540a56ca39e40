"""A transformer encoder: picks a path for each precision, and proves it before use."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from embedcache.encoders.base import Encoded, Wanted
from embedcache.encoders.devices import pick_device
from embedcache.encoders.hub import Located
from embedcache.encoders.transformer import passes, probes, weights
from embedcache.encoders.transformer.batch import Backend, View
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.packed import Packed
from embedcache.encoders.transformer.reference import Reference, Stack, load_model
from embedcache.encoders.transformer.windows import Tokeniser
from embedcache.errors import ModelError
from embedcache.keys import Text
from embedcache.spec import INT8_RECIPE, Options, Spec, make_spec

log = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_TOLERANCE = 1e-4


class TransformerEncoder:
    @default_numerics()
    def __init__(self, name: str, located: Located, fingerprint: str, device: str) -> None:
        self.device = torch.device(pick_device(device))
        self._stack = Stack(load_model(located))
        self._tokeniser = Tokeniser(self._stack.tokenizer)
        origin = self._stack.origin(name, located, fingerprint)
        self.origin = replace(origin, token_ids=self._tokeniser.digest(probes.ALL))
        self._backends: dict[str, Backend] = {}
        self._proven: set[Spec] = set()
        self._lock = threading.RLock()
        self._pads = True
        true = self._prove_reference()
        self._weights = weights.extract(self._stack.transformer) if self._stack.packable else None
        if (
            self._weights is not None
            and not (gap := self._gap(true, self.backend("fp32"))) <= _TOLERANCE
        ):
            log.warning(
                "The packed path differs from sentence-transformers by %.1e on %s, "
                "so the slower reference path is used.",
                gap,
                name,
            )
            self._weights = None
            self._backends.clear()

    @property
    def packed(self) -> bool:
        return self._weights is not None

    def prepare(self, specs: Sequence[Spec]) -> None:
        with self._lock:
            new = [spec for spec in specs if spec not in self._proven]
            for spec in new:
                self._check_support(spec)
            for precision in {self._computed_in(spec) for spec in new} - {"fp32"}:
                self._check_precision([s for s in new if s.precision == precision], precision)
            self._proven.update(new)

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        self.prepare(list(wanted))
        results = []
        for precision in dict.fromkeys(map(self._computed_in, wanted)):
            chosen = {s: rows for s, rows in wanted.items() if self._computed_in(s) == precision}
            results.append(self._encode(texts, chosen, self.backend(precision)))
        return chain.from_iterable(results)

    def backend(self, precision: str) -> Backend:
        with self._lock:
            if precision not in self._backends:
                self._backends[precision] = self._make_backend(precision)
            return self._backends[precision]

    @default_numerics()
    def _make_backend(self, precision: str) -> Backend:
        if precision == INT8_RECIPE:
            from embedcache.encoders.transformer.int8 import Int8

            assert self._weights is not None
            return Int8(self._weights, self._stack.head_on(_CPU), self.origin, self._tokeniser)
        if self._weights is None:
            return Reference(
                self._stack.model, self.origin, self.device, _DTYPES[precision], self._pads
            )
        moved = self._weights.to(self.device, _DTYPES[precision])
        return Packed(moved, self._stack.head_on(self.device))

    def _computed_in(self, spec: Spec) -> str:
        """Precision is a floor: half precision crawls on a CPU, which computes in fp32."""
        return "fp32" if spec.precision in _DTYPES and self.device == _CPU else spec.precision

    def _encode(self, texts: Sequence[Text], wanted: Wanted, backend: Backend) -> Iterator[Encoded]:
        own = isinstance(backend, Reference)

        def view_of(spec: Spec) -> View:
            return self._reference_view(spec) if own else View(spec.pool, spec.layer)

        planned = passes.plan(texts, wanted, self._tokeniser, view_of, self._stack.pooling, own)
        return chain.from_iterable(
            passes.run(work, backend, lambda: self.backend("fp32")) for work in planned
        )

    def _reference_view(self, spec: Spec) -> View:
        """A spec that asks for just what the model gives is left to the model's own modules."""
        origin = self.origin
        as_it_comes = spec.pool == origin.pooling and spec.layer == origin.layers
        if as_it_comes and spec.long != "chunk" and (spec.normalize or not origin.normalizes):
            return View("model", spec.layer)
        return View(spec.pool, spec.layer, spec.route)

    def _check_support(self, spec: Spec) -> None:
        name = self.origin.name
        if spec.precision.startswith("int8"):
            if spec.precision != INT8_RECIPE:
                raise ModelError(f"this version cannot add to a {spec.precision} space; upgrade.")
            if not self.packed:
                raise ModelError(f"int8 needs a BERT-like model, unlike {name}; use fp32.")
        if (spec.spans or spec.long == "chunk" or spec.pool != "model") and not (
            self._tokeniser.has_offsets
        ):
            raise ModelError(f"{name} has no fast tokenizer; drop --pool and --long chunk.")
        if spec.pool == "model" and spec.layer != self.origin.layers and not self.packed:
            raise ModelError(f"{name} pools only its last layer; add --pool mean, cls or span.")

    def _vectors(
        self, texts: Sequence[Text], specs: Sequence[Spec], backend: Backend
    ) -> list[np.ndarray]:
        # Probes must not trip over the user's rule for long texts.
        specs = [replace(spec, long="truncate") for spec in specs]
        found = {spec: np.empty((len(texts), spec.dim), np.float32) for spec in specs}
        for part in self._encode(texts, dict.fromkeys(specs, range(len(texts))), backend):
            found[part.spec][part.indexes] = part.vectors
        return [found[spec] for spec in specs]

    def _prove_reference(self) -> dict[Spec, np.ndarray]:
        """Return the probes' vectors, each made alone, once a batch is known to give the same."""
        # A low limit, so that truncation is compared too.
        limit = min(32, self.origin.max_tokens or 32) if self.origin.layers else None
        names = [None, *(self.origin.routes or ())]
        specs = [make_spec(self.origin, Options(max_tokens=limit, prompt_name=n)) for n in names]
        reference = Reference(self._stack.model, self.origin, _CPU, torch.float32, pads=True)
        alone = [self._vectors([text], specs, reference) for text in probes.AWKWARD]
        true = dict(zip(specs, map(np.concatenate, zip(*alone, strict=True)), strict=True))
        if not self._gap(true, reference) <= _TOLERANCE:
            # Padding changes its vectors, as it does on the left of absolute positions.
            self._pads, reference.same_length = False, True
            if not (gap := self._gap(true, reference)) <= _TOLERANCE:
                raise ModelError(
                    f"{self.origin.name} gives a text different vectors alone and in a batch (by "
                    f"{gap:.1e}), so they cannot be cached; use another model."
                )
        return true

    def _gap(self, true: dict[Spec, np.ndarray], backend: Backend) -> float:
        """The largest relative difference between a batch of the probes and their true vectors."""
        found = self._vectors(probes.AWKWARD, list(true), backend)
        pairs = zip(true.values(), found, strict=True)
        return float(np.max([np.abs(a - b).max() / max(1.0, np.abs(a).max()) for a, b in pairs]))

    def agreement(self, specs: Sequence[Spec], precision: str) -> list[float]:
        """For each spec, the centred cosine of a precision's vectors to those of fp32."""
        true = self._vectors(probes.SENTENCES, specs, self.backend("fp32"))
        rough = self._vectors(probes.SENTENCES, specs, self.backend(precision))
        return list(map(probes.centred_cosine, true, rough))

    def _check_precision(self, specs: Sequence[Spec], precision: str) -> None:
        for spec, cosine in zip(specs, self.agreement(specs, precision), strict=True):
            if not cosine >= probes.MIN_CENTRED_COSINE:
                raise ModelError(
                    f"{precision} is refused for {self.origin.name} (pool {spec.pool}, layer "
                    f"{spec.layer}): its centred cosine to fp32 is {cosine:.3f}, below "
                    f"{probes.MIN_CENTRED_COSINE}; use --precision fp32."
                )
