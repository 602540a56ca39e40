"""ONNX Runtime and OpenVINO as their users run them: exported, in sorted and padded batches."""

import warnings
from functools import partial

import common  # noqa: F401  It turns the runtimes' telemetry off.
import numpy as np
import torch


class _States(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def _batches(model, texts, size):
    for start in range(0, len(texts), size):
        tokens = model.tokenizer(
            texts[start : start + size],
            padding=True,
            truncation=True,
            max_length=model.max_seq_length,
            return_tensors="np",
        )
        yield {"ids": tokens["input_ids"], "mask": tokens["attention_mask"]}


def _encoder(model, run, size):
    def encode(texts):
        order = np.argsort([-len(text) for text in texts])
        means = [
            (run(feed) * feed["mask"][..., None]).sum(axis=1) / feed["mask"].sum(axis=1)[:, None]
            for feed in _batches(model, [texts[index] for index in order], size)
        ]
        return np.concatenate(means)[np.argsort(order)]

    return encode


def export(model, folder, calibration):
    """Write a sentence-transformers model in each runtime's forms, unless that has been done."""
    exact, small, shrunk = folder / "model.onnx", folder / "int8.onnx", folder / "int8.xml"
    if shrunk.exists():
        return
    import nncf
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    folder.mkdir(parents=True, exist_ok=True)
    example = next(_batches(model, ["a few words", "one"], 2)).values()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _States(model[0].auto_model).eval(),
            tuple(map(torch.from_numpy, example)),
            exact,
            input_names=["ids", "mask"],
            dynamic_axes={name: {0: "texts", 1: "tokens"} for name in ("ids", "mask")},
            dynamo=False,
        )
    quantize_dynamic(
        exact, small, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )
    quantised = nncf.quantize(
        openvino.Core().read_model(exact),
        nncf.Dataset(list(_batches(model, calibration, 1))),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calibration),
        ignored_scope=nncf.IgnoredScope(types=["Gather"]),
    )
    openvino.save_model(quantised, shrunk, compress_to_fp16=False)


def runtimes(model, folder, precision):
    """For each runtime that has this precision, a function from a batch size to an encoder."""
    import onnxruntime
    import openvino

    onnxruntime.disable_telemetry_events()
    runs = {}
    if precision != "bf16":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        file = folder / ("int8.onnx" if precision == "int8" else "model.onnx")
        session = onnxruntime.InferenceSession(file, options)
        runs["ONNX Runtime"] = lambda feed: session.run(None, feed)[0]

    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True}
    if precision == "fp32":  # Otherwise it takes bf16 where the CPU has it, around int8 too.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    file = folder / ("int8.xml" if precision == "int8" else "model.onnx")
    try:
        compiled = openvino.Core().compile_model(file, "CPU", settings)
        runs["OpenVINO"] = lambda feed: compiled(feed)[0]
    except RuntimeError as error:
        print(f"OpenVINO cannot compile its {precision} model, and is left out: {error}")
    return {name: partial(_encoder, model, run) for name, run in runs.items()}
