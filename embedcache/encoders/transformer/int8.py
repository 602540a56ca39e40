"""The int8 path: the packed pass with each layer run by ONNX Runtime, on the CPU."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_digest

from embedcache.encoders.transformer import probes, quantise
from embedcache.encoders.transformer.attention import relative_bias
from embedcache.encoders.transformer.batch import Batch
from embedcache.encoders.transformer.packed import Packed
from embedcache.encoders.transformer.weights import Weights
from embedcache.encoders.transformer.windows import Tokeniser, Window
from embedcache.errors import require
from embedcache.files import staged, user_cache
from embedcache.spec import INT8_RECIPE, Origin

log = logging.getLogger(__name__)


class Int8(Packed):
    def __init__(
        self,
        weights: Weights,
        head: Callable[[Tensor], Tensor],
        origin: Origin,
        tokeniser: Tokeniser,
    ) -> None:
        super().__init__(weights, head)
        self.budget = 512
        runtime = require("onnxruntime", "int8")
        runtime.disable_telemetry_events()
        folder = user_cache() / INT8_RECIPE / origin.fingerprint
        paths = [folder / f"layer-{number}" for number in range(len(weights.layers))]
        graphs = [graph for path in paths if (graph := _recall(path))]
        if len(graphs) < len(paths):
            log.info("Converting %s to int8; this is done once.", origin.name)
            graphs = self._convert(tokeniser, origin.positions)
            for path, graph in zip(paths, graphs, strict=True):
                with suppress(OSError), staged(path) as draft:
                    draft.write_bytes(xxh3_64_digest(graph) + graph)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        # Each layer has its own threads, which must rest while the others work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._sessions = [
            runtime.InferenceSession(graph, options, ["CPUExecutionProvider"]) for graph in graphs
        ]

    @torch.inference_mode()
    def _convert(self, tokeniser: Tokeniser, limit: int | None) -> list[bytes]:
        sample = tokeniser(probes.CALIBRATION, "")
        batch = Batch([Window(tuple(tokens.ids[:limit]), "", (0, 0), 1) for tokens in sample], "")
        seen: list[Tensor] = []
        graphs = []
        states = super().states(batch, lambda inputs: seen.append(inputs.clone()))
        next(states)
        for layer, _ in zip(self.weights.layers, states, strict=True):
            graphs.append(quantise.layer_graph(self.weights, layer, seen))
            seen.clear()
        return graphs

    def states(self, batch: Batch, observe: Any = None) -> Iterator[Tensor]:
        hidden = self.embed(batch)
        yield hidden
        feed = {
            "hidden": hidden.numpy(),
            "spread": batch.spread,
            "real": np.flatnonzero(batch.mask),
            "mask": batch.mask.astype(np.int32),
        }
        if (bias := relative_bias(self.weights, batch.mask.shape[1])) is not None:
            feed["bias"] = bias.numpy()
        for session in self._sessions:
            try:
                [feed["hidden"]] = session.run(None, feed)
            except Exception as error:  # The runtime's errors have no common base.
                raise RuntimeError(str(error)) from error
            yield torch.from_numpy(feed["hidden"])


def _recall(path: Path) -> bytes | None:
    with suppress(OSError):
        data = path.read_bytes()
        if xxh3_64_digest(data[8:]) == data[:8]:
            return data[8:]
    return None
