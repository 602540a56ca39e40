"""ONNX Runtime and OpenVINO as their users run them: exported, in sorted and padded batches."""

import warnings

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


def _encoder(model, run, size=16):
    def encode(texts):
        order = np.argsort([-len(text) for text in texts])
        means = [
            (run(feed) * feed["mask"][..., None]).sum(axis=1) / feed["mask"].sum(axis=1)[:, None]
            for feed in _batches(model, [texts[index] for index in order], size)
        ]
        return np.concatenate(means)[np.argsort(order)]

    return encode


def runtimes(model, folder, calibration):
    """Mean-pooled encoders of a sentence-transformers model, by name."""
    import nncf
    import onnxruntime
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    onnxruntime.disable_telemetry_events()
    exact, small, shrunk = folder / "model.onnx", folder / "int8.onnx", folder / "int8.xml"
    core = openvino.Core()
    if not shrunk.exists():
        folder.mkdir(parents=True, exist_ok=True)
        example = tuple(
            map(torch.from_numpy, next(_batches(model, ["a few words", "one"], 2)).values())
        )
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _States(model[0].auto_model).eval(),
                example,
                exact,
                input_names=["ids", "mask"],
                dynamic_axes={name: {0: "texts", 1: "tokens"} for name in ("ids", "mask")},
                dynamo=False,
            )
        quantize_dynamic(
            exact, small, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )
        samples = nncf.Dataset(list(_batches(model, calibration, 1)))
        quantised = nncf.quantize(
            core.read_model(exact),
            samples,
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(calibration),
            ignored_scope=nncf.IgnoredScope(types=["Gather"]),
        )
        openvino.save_model(quantised, shrunk, compress_to_fp16=False)

    def with_onnx(path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options)
        return _encoder(model, lambda feed: session.run(None, feed)[0])

    def with_openvino(path, precision=None):
        """Unless it is given a precision, OpenVINO takes bf16 where the CPU has it."""
        settings = {
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_HYPER_THREADING": True,
        }
        settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
        compiled = core.compile_model(path, "CPU", settings)
        return _encoder(model, lambda feed: compiled(feed)[0])

    made = {
        "ONNX Runtime fp32": with_onnx(exact),
        "OpenVINO fp32": with_openvino(exact, "f32"),
        "ONNX Runtime int8": with_onnx(small),
    }
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        made["OpenVINO at its default, bf16"] = with_openvino(exact)
    try:
        return made | {"OpenVINO int8": with_openvino(shrunk)}
    except RuntimeError as error:
        print(f"OpenVINO cannot compile its int8 model: {error}")
        return made
