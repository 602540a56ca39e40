"""A transformer encoder: picks the precision to compute each space in, and checks it first."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain

import numpy as np
import torch

from embedcache.encoders.base import Encoded, Wanted
from embedcache.encoders.devices import card_has_bf16, pick_device
from embedcache.encoders.hub import Located
from embedcache.encoders.transformer import (
    agreement,
    cpu,
    int8,
    kernels,
    passes,
    probes,
    proof,
    single,
)
from embedcache.encoders.transformer.batch import Backend, Layered
from embedcache.encoders.transformer.paths import CPU, PackedPath
from embedcache.errors import ModelError
from embedcache.keys import Text
from embedcache.spec import INT8_RECIPES, Options, Spec, make_spec

log = logging.getLogger(__name__)


class TransformerEncoder:
    def __init__(self, name: str, located: Located, fingerprint: str, device: str) -> None:
        self.device = torch.device(pick_device(device))
        self._path = proof.load(name, located, fingerprint, self.device == CPU)
        self.origin = self._path.origin
        self._backends: dict[str, Backend] = {}
        self._computed_in: dict[Spec, str] = {}
        self._compiled = True  # Until the kernels are found to be wrong.
        self._lock = threading.RLock()

    @property
    def packed(self) -> bool:
        return isinstance(self._path, PackedPath)

    @property
    def fast_tokenizer(self) -> object | None:
        return self._path.tokeniser.fast

    def prepare(self, specs: Sequence[Spec]) -> None:
        with self._lock:
            new = {spec: self._choose(spec) for spec in specs if spec not in self._computed_in}
            for precision in dict.fromkeys(new.values()):
                own = [spec for spec in new if new[spec] == precision]
                self._computed_in |= self._checked(own, precision)
            if new:
                self._release()

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        self.prepare(list(wanted))
        in_passes = partial(self._in_passes, texts, wanted)
        if [len(indexes) for indexes in wanted.values()] != [1]:
            return in_passes()
        [(spec, [index])] = wanted.items()
        backend = self.backend(self._computed_in[spec])
        return single.encode(texts, int(index), spec, self._path.planner, backend, in_passes)

    def _in_passes(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        results, exact = [], cache(self._exact)
        for precision in dict.fromkeys(self._computed_in[spec] for spec in wanted):
            chosen = {s: rows for s, rows in wanted.items() if self._computed_in[s] == precision}
            for work in self._path.planner.plan(texts, chosen):
                results.append(passes.run(work, self.backend(precision), exact))
        return chain.from_iterable(results)

    def _exact(self) -> Backend:
        """For rows that overflow. Beside a GPU, its weights are freed when the call ends."""
        backend = self._path.exact()
        self._drop_host_weights()
        return backend

    def backend(self, precision: str) -> Backend:
        with self._lock:
            if precision not in self._backends:
                self._backends[precision] = self._make_backend(precision)
            return self._backends[precision]

    def _make_backend(self, precision: str) -> Backend:
        path = self._path
        if not isinstance(path, PackedPath):
            return path.backend(self.device, precision)
        backend = path.backend(self.device, precision, self._compiled)
        is_compiled = self._compiled and self.device == CPU and kernels.best() is not None
        if is_compiled and precision == "fp32" and not proof.agrees_in_full(path, backend):
            self._compiled = False
            self._backends.clear()
            return self._make_backend(precision)
        return backend

    def default_precision(self) -> str:
        """On CUDA, fp16 if the model is sound in it, or else bf16 on a card that has it."""
        if self.origin.layers is None:
            return "fp32"
        specs = [make_spec(self.origin, Options())]
        with self._lock:
            halves = ("fp16", "bf16") if self.device.type == "cuda" else ()
            for precision in filter(self._is_fast, halves):
                if self.agreement(specs, precision)[0] >= probes.MIN_CENTRED_COSINE:
                    return precision
                log.info("%s is not sound in %s.", self.origin.name, precision)
                self._release()
        return "fp32"

    def advice(self, spec: Spec) -> str | None:
        if not self.packed or (self.device != CPU and spec.precision not in INT8_RECIPES):
            return None
        advice = [kernels.why_missing()] if kernels.best() is None and os.name == "posix" else []
        gains = ["bf16 (nearly twice as fast)"] if cpu.has_bf16() else []
        if int8.is_fast():
            gains.append("int8 (about three times as fast)")
        elif int8.is_available() and kernels.best() is not None:
            gains.append("int8 (nearly twice as fast)")
        if gains and spec.precision == "fp32":
            choices = " or ".join(gains)
            advice.append(f"On this CPU, a new space could be built with --precision {choices}.")
        return " ".join(advice) or None

    def agreement(self, specs: Sequence[Spec], precision: str) -> list[float]:
        """For each spec, the centred cosine to fp32 on the CPU; NaN where a probe overflows."""
        # Rounded positions and overflow may show only in a long text.
        most = 256 if self.device == CPU else 2048
        return agreement.cosines(self._path, self.backend(precision), specs, most)

    def _choose(self, spec: Spec) -> str:
        """A space's precision is the lowest that its vectors may be computed in."""
        self._check_support(spec)
        precision = "int8" if spec.precision in INT8_RECIPES else spec.precision
        is_fast = self._is_fast(precision)
        if not is_fast and precision != "fp32":
            log.info("This device has no fast %s for this model, so fp32 is used.", precision)
        return precision if is_fast else "fp32"

    def _is_fast(self, precision: str) -> bool:
        if precision == "int8":
            return int8.is_available()
        if self.device.type == "cuda" and precision == "bf16":
            return card_has_bf16(str(self.device))
        return self.device != CPU or (precision == "bf16" and self.packed and cpu.has_bf16())

    def _checked(self, specs: list[Spec], precision: str) -> dict[Spec, str]:
        """Each spec's precision: this one if the probes agree in it, and else a finer one."""
        chosen = dict.fromkeys(specs, precision)
        if (precision, self.device) == ("fp32", CPU):
            return chosen
        if unsound := self._unsound_spans(specs, precision):
            chosen |= self._checked(unsound, "fp32")
            specs = [spec for spec in specs if spec not in unsound]
        for spec, cosine in zip(specs, self.agreement(specs, precision), strict=True):
            if cosine >= (0.9999 if precision == "fp32" else probes.MIN_CENTRED_COSINE):
                continue
            fault = f"has a centred cosine of {cosine:.4f} to its true vectors"
            what = (
                f"{self.origin.name} (pool {spec.pool}, layer {spec.layer}) "
                f"{'overflows' if np.isnan(cosine) else fault} in {precision}"
            )
            if precision == "fp32":
                raise ModelError(f"{what} on {self.device}; use --device cpu.")
            if precision == "int8":
                raise ModelError(f"{what}, which is too little; use --precision bf16 or fp32.")
            log.warning("%s, so it is computed in fp32, which is slower.", what)
            chosen |= self._checked([spec], "fp32")
        return chosen

    def _unsound_spans(self, specs: list[Spec], precision: str) -> list[Spec]:
        """The span specs at whose layer this precision may ruin a single token."""
        layers = {spec: spec.layer or 0 for spec in specs if spec.spans}
        if not layers or precision == "fp32" or not self.packed:
            return []
        rough = self.backend(precision)
        assert isinstance(rough, Layered)
        if not (fault := agreement.token_fault(self._path, rough, precision, max(layers.values()))):
            return []
        lowest, reason = fault
        log.info(
            "From layer %d up, the target words of %s are computed in fp32: in %s, %s.",
            *(lowest, self.origin.name, precision, reason),
        )
        return [spec for spec, layer in layers.items() if layer >= lowest]

    def _release(self) -> None:
        """Free the copies of the model that were made only to be checked."""
        for precision in {*self._backends} - {*self._computed_in.values()}:
            del self._backends[precision]
        self._drop_host_weights()

    def _drop_host_weights(self) -> None:
        if self.device != CPU and isinstance(self._path, PackedPath):
            self._path.drop_weights()

    def _check_support(self, spec: Spec) -> None:
        name = self.origin.name
        if spec.precision.startswith("int8"):
            if spec.precision not in INT8_RECIPES:
                raise ModelError(f"this version cannot add to a {spec.precision} space; upgrade.")
            if not self.packed:
                raise ModelError(f"int8 needs a model of the packed path, unlike {name}; use fp32.")
        if (spec.spans or spec.long == "chunk" or spec.pool != "model") and not (
            self._path.tokeniser.has_offsets
        ):
            raise ModelError(f"{name} has no fast tokenizer; drop --pool and --long chunk.")
        if spec.pool == "model" and spec.layer != self.origin.layers and not self.packed:
            raise ModelError(f"{name} pools only its last layer; add --pool mean, cls or span.")
