"""The code for GPUs: its values on the CPU, its placement on the meta device, and on real ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toy_models
from helpers import cli
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toy_models import FAMILIES, TEXTS, gap, vectors

from embedcache import Span
from embedcache.encoders import devices
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import agreement, attention, kernels, packed, passes, probes
from embedcache.encoders.transformer.batch import Batch, View, fetch
from embedcache.encoders.transformer.paths import CPU, DTYPES, PackedPath, ReferencePath
from embedcache.encoders.transformer.tunable import Tunable
from embedcache.encoders.transformer.weights import LiveParameters

META = torch.device("meta")
WORD_VECTORS = "embeddings.word_embeddings.weight"
DEVICES = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
    ),
]


@pytest.fixture
def flash_calls():
    """A plain CPU kernel behind FlashAttention's operator."""
    calls = []

    def kernel(q, k, v, bounds, key_bounds, longest, _, dropout, is_causal, *rest, **keywords):
        assert bounds.dtype == torch.int32 and longest == bounds.diff().max() and not dropout
        assert all(each.stride(-1) == 1 for each in (q, k, v))
        left, right = (keywords.get(f"window_size_{side}") for side in ("left", "right"))
        parts = []
        for own in zip(*(t.tensor_split(bounds[1:-1].tolist()) for t in (q, k, v)), strict=True):
            scores = torch.einsum("qhd,khd->hqk", *own[:2]) / q.shape[-1] ** 0.5
            ahead = torch.arange(len(own[0])) - torch.arange(len(own[0]))[:, None]
            scores[:, ahead > (0 if is_causal else 1e9 if right in (None, -1) else right)] = -np.inf
            scores[:, -ahead > (1e9 if left in (None, -1) else left)] = -np.inf
            parts.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), own[2]))
        calls.append(len(parts))
        return torch.cat(parts), *(torch.zeros(2) for _ in range(4))

    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", kernel, "CPU")
    yield calls
    library._destroy()


@pytest.fixture
def on_a_card(monkeypatch):
    """Load a model that takes its device for CUDA, though its tensors stay on the CPU."""

    def packed_backend(path, _, precision, compiled):
        dtype = DTYPES[precision]
        return packed.Packed(path.read(CPU, dtype), path.head, CPU, dtype, attend=attention.padded)

    real = ReferencePath.backend
    monkeypatch.setattr(ReferencePath, "backend", lambda path, _, kind: real(path, CPU, kind))
    monkeypatch.setattr(PackedPath, "backend", packed_backend)
    monkeypatch.setattr("embedcache.encoders.transformer.encoder.pick_device", lambda _: "cuda")

    def load(model, capability=(8, 0)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        return load_encoder(model)

    return load


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA refuses: tensors of two devices in one operation."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.dim()]
        assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind != "mpnet"])
def test_flash_attention_over_packed_tokens_equals_the_reference(kind, flash_calls, monkeypatch):
    monkeypatch.setattr(attention, "choose", lambda *_: attention.variable_length)
    monkeypatch.setattr(kernels, "best", lambda: None)
    model = toy_models.save_encoder("model", kind)
    encoder = load_encoder(model, device="cpu")
    assert gap(vectors(encoder), toy_models.reference(model).encode(TEXTS)) < 1e-5
    assert encoder.packed and max(flash_calls) > 20


@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize("kind", FAMILIES)
def test_no_tensor_is_left_on_the_wrong_device(kind, flash, monkeypatch):
    model = toy_models.save_stack("model", toy_models.save_encoder("base", kind), dense=True)
    path = load_encoder(model, device="cpu")._path
    monkeypatch.setattr(attention, "has_flash", lambda _: flash)
    backend = path.backend(META, "fp16")
    batch, picks = Batch.of([[0, *[5] * 12, 2], [0, 6, 2]]), np.array([[0, 0, 14], [1, 0, 3]])
    with OneDevice():
        results = backend(batch, {View("model", 3): picks, View("span", 1): picks})
        with pytest.raises(AssertionError):
            torch.ones(2) + torch.ones(2, device=META)
    assert backend.padded == (not flash or kind == "mpnet")
    assert {(t.device, t.dtype, len(t)) for t in results.values()} == {(META, torch.float32, 2)}


@pytest.mark.parametrize("kind", ["bert", "electra"], ids=["packed", "reference"])
def test_rows_that_overflow_in_half_precision_are_redone_together(kind, on_a_card, monkeypatch):
    model = toy_models.save_encoder("model", kind)
    toy_models.scale_weight(model, WORD_VECTORS, 10, 1e6)  # "kol", which is in no probe.
    encoder, calls = on_a_card(model), []
    true = toy_models.reference(model).encode(TEXTS)
    assert encoder.default_precision() == "fp16"
    vectors(encoder, ["ban"], precision="fp16")
    assert list(encoder._backends) == ["fp16"]
    monkeypatch.setattr(passes, "fetch", lambda made: calls.append(1) or fetch(made))
    half = vectors(encoder, precision="fp16")
    overflows = np.array(["kol" in text.lower().replace(",", " ").split()[:30] for text in TEXTS])
    assert gap(half[overflows], true[overflows]) < 1e-5 < gap(half, true) < 0.02
    assert overflows.sum() > 20 and len(calls) <= 4
    assert "weights" not in vars(encoder._path)


@pytest.mark.parametrize("kind", ["bert", "electra"], ids=["packed", "reference"])
def test_a_model_that_overflows_in_fp16_takes_bf16(kind, on_a_card, caplog):
    model = toy_models.save_encoder("model", kind)
    toy_models.scale_weight(model, WORD_VECTORS, 0, 1e6)  # The first token of every text.
    assert on_a_card(model, capability=(7, 5)).default_precision() == "fp32"  # It emulates bf16.
    encoder = on_a_card(model)
    assert encoder.default_precision() == "bf16"
    assert gap(vectors(encoder, precision="fp16"), vectors(encoder)) == 0
    assert "overflows in fp16, so it is computed in fp32" in caplog.text


def test_a_later_load_on_a_card_computes_and_holds_nothing_in_fp32(bert, on_a_card, monkeypatch):
    def use():
        encoder, spans = on_a_card(bert), [Span("ban kol", 0, 3)]
        precision = encoder.default_precision()
        return encoder, vectors(encoder, spans, pool="span", precision=precision)

    first, true = use()
    assert "weights" not in vars(first._path)
    monkeypatch.setattr(PackedPath, "weights", None)
    assert gap(use()[1], true) == 0


@pytest.mark.parametrize("kind", ["bert", "qwen3"])
def test_fine_tuning_on_a_card_attends_in_bf16_without_padding(kind, monkeypatch):
    model = Tunable(toy_models.save_encoder("model", kind), 32, None, "cpu")
    windows, seen = model.windows(TEXTS[:3]), []
    model.device, model._parameters = META, LiveParameters(model.transformer.to(META))
    monkeypatch.setattr(attention, "has_flash", lambda _: True)

    class Watch(OneDevice):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "attention" in str(function):
                seen.append((str(function), args[0].dtype, len(args[0])))
            return super().__torch_dispatch__(function, types, args, kwargs)

    with Watch():
        torch.cat(model.upper(windows, None, "bf16", dropout=0.1)).sum().backward()
    tokens = sum(len(window.ids) for window in windows)
    names = [f"aten._flash_attention_{way}.default" for way in ("forward", "backward")]
    assert seen == [(name, torch.bfloat16, tokens) for name in names for _ in range(3)]


def test_half_precision_leaves_rotary_frequencies_exact():
    model = toy_models.save_stack("model", toy_models.save_encoder("base", "qwen3"), "max")
    half = load_encoder(model, device="cpu")._path.backend(CPU, "bf16")._model
    assert {parameter.dtype for parameter in half.parameters()} == {torch.bfloat16}
    assert {buffer.dtype for buffer in half.buffers()} == {torch.float32}
    far = torch.tensor([2047])
    cosines = [packed._rotation(far, 1e4, 64, kind)[0] for kind in (torch.bfloat16, torch.float32)]
    assert torch.dist(*cosines, np.inf) < 0.004


def test_cudnn_attention_is_left_out_and_then_restored(bert, torch_alone, monkeypatch):
    encoder, real, seen = load_encoder(bert, device="cpu"), packed.Packed.states, set()

    def states(self, batch):
        seen.add(torch.backends.cuda.cudnn_sdp_enabled())
        return real(self, batch)

    monkeypatch.setattr(packed.Packed, "states", states)
    vectors(encoder)
    assert seen == {False} and torch.backends.cuda.cudnn_sdp_enabled()


def test_auto_passes_over_a_card_that_torch_cannot_use(bert, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_fault", lambda _: "the driver is too old")
    said = cli("build", "-", "--model", bert, stdin=b"ban").err
    assert "cannot use cuda:0 (the driver is too old), so it is passed over" in said
    assert cli("info", "--json").json["spaces"][0]["spec"]["precision"] == "fp32"


def test_cpu_work_never_touches_cuda(bert, monkeypatch):
    for name in ("device_count", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, None)
    built = cli("build", "-", "--model", bert, "--device", "cpu", "--json", stdin=b"ban")
    assert built.json["encoded"] == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [*FAMILIES, "electra"])
def test_an_accelerator_agrees_with_the_cpu(kind, device):
    model = toy_models.save_encoder("model", kind)
    true, encoder = vectors(load_encoder(model, device="cpu")), load_encoder(model, device=device)
    assert gap(vectors(encoder), true) < 1e-4
    for precision in ("fp16", "bf16"):
        assert probes.centred_cosine(true, vectors(encoder, precision=precision)) > 0.995


def test_each_kind_of_card_has_its_tokens_checked_once(bert, no_records, monkeypatch):
    path, checks = load_encoder(bert, device="cpu")._path, []
    card = SimpleNamespace(device=torch.device("cuda"))
    monkeypatch.setattr(agreement, "_first_fault", lambda *_: checks.append(1))
    for name in ("T4", "A100", "T4"):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _, name=name: name)
        agreement.token_fault(path, card, "fp16", 3)
    assert len(checks) == 2
