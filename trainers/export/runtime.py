"""Writing a graph with torch's exporter, quantising it with ONNX Runtime's, and running it."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from embedcache.encoders.transformer.portable import NotPortable
from embedcache.errors import first_line, require
from trainers.export.graph import Graph
from trainers.export.tokens import token_arrays

MODEL_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
_OPSET = 20  # The first with a GELU operator.
_BLOCK = 64  # The weights, and the activations, that share one int8 scale.


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read once, on import.
    require("onnxscript", "onnx")
    return require("onnxruntime", "onnx")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser log each step, and warn of their own deprecations.

    The quantiser also gives the root logger a handler on import, unless that has one.
    """
    before, placeholder = logging.root.manager.disable, logging.NullHandler()
    logging.root.addHandler(placeholder)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
        logging.root.removeHandler(placeholder)


class Session:
    """An exported folder, run as its README runs it."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        options = onnxruntime().SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime().InferenceSession(
            folder / MODEL_FILE, options, ["CPUExecutionProvider"]
        )

    def __call__(self, rows: Sequence[Sequence[str]]) -> list[np.ndarray]:
        names = [each.name for each in self._session.get_inputs()]
        inputs = dict(zip(names, token_arrays(self._tokenizer, rows), strict=True))
        return list(self._session.run(None, inputs))


def write(graph: Graph, folder: Path) -> None:
    graph.tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    with _quiet():
        _exported(graph).save(folder / MODEL_FILE)  # Near 2 GB, the weights get a second file.


def _exported(graph: Graph) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    sides = len(graph.input_names) // 2
    # Sizes that differ from each other and from 1, lest the exporter take one for a constant.
    rows = [("a " * count, "a " * (count + 2))[:sides] for count in (3, 4, 5)]
    inputs = tuple(map(torch.from_numpy, token_arrays(graph.tokenizer, rows)))
    shapes = tuple(
        {0: "rows", 1: "tokens" + name[-2:] * (sides == 2)} for name in graph.input_names
    )
    try:
        program: Any = torch.onnx.export(
            graph,
            inputs,
            input_names=graph.input_names,
            output_names=graph.output_names,
            opset_version=_OPSET,
            dynamic_shapes=(shapes,),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise NotPortable(
            f"torch cannot export its encoder ({cause})", graph.encoder_name
        ) from error
    ClearMetadataAndDocStringPass()(program.model)  # Stack traces, with this machine's paths.
    return program


@_quiet()
def quantise(folder: Path) -> None:
    """The encoder's products and tables go to int8. The model on top of it stays exact.

    The products are quantised in blocks. With one scale for a whole batch's activations, the error
    is three times as large, and a text's answer depends on the others in its batch.
    """
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer as blockwise
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path := folder / MODEL_FILE)
    for each in folder.glob(f"{MODEL_FILE}*"):
        each.unlink()
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in model.graph.value_info}
    of_rows = [
        node.name for node in model.graph.node if node.input and ranks.get(node.input[0]) != 3
    ]
    config = blockwise.DefaultWeightOnlyQuantConfig(_BLOCK, True, accuracy_level=4, bits=8)
    quantiser = blockwise.MatMulNBitsQuantizer(model, nodes_to_exclude=of_rows, algo_config=config)
    quantiser.process()
    quantize_dynamic(quantiser.model.model, path, op_types_to_quantize=["Gather"])
