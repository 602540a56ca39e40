"""How the compiled kernels are chosen and checked, and what runs without them."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_models
from helpers import ROOT, cli, spawn
from toy_models import TEXTS, gap, vectors

from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import cpu, fused, int8, kernels, probes
from embedcache.encoders.transformer.tunable import Tunable

needs_kernels = pytest.mark.skipif(kernels.best() is None, reason="the kernels are not built")
needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="no int8 kernels for this CPU")


@pytest.mark.skipif(not os.environ.get("NEEDS_KERNELS"), reason="building them is optional")
def test_the_kernels_were_built():
    assert kernels.load("portable") and kernels.best()


@needs_kernels
def test_the_kernels_bring_no_openmp_runtime_of_their_own():
    library = Path(kernels.best().__file__).read_bytes()
    assert b"libgomp" not in library and b"libomp" not in library


@needs_kernels
def test_kernels_that_differ_from_torch_are_not_used(bert, monkeypatch, caplog):
    true = vectors(load_encoder(bert, device="cpu"))
    assert "WARNING" not in caplog.text
    monkeypatch.setattr(kernels.best(), "norm", lambda *_: None)
    assert gap(vectors(load_encoder(bert, device="cpu")), true) < 1e-5
    assert "The compiled kernels differ from torch" in caplog.text


@needs_int8
@pytest.mark.parametrize("route", ["torch alone", pytest.param("AMX", marks=needs_kernels)])
def test_each_precision_is_sound_with_onednns_products(bert, route, monkeypatch):
    true, features = vectors(load_encoder(bert, device="cpu")), cpu.features()
    if route == "AMX":
        monkeypatch.setattr(cpu, "features", lambda: features | {"amx_tile"})
    else:
        monkeypatch.setattr(kernels, "best", lambda: None)
    encoder = load_encoder(bert, device="cpu")
    assert gap(vectors(encoder), true) < 1e-5
    for precision in ("bf16", "int8"):
        assert probes.centred_cosine(true, vectors(encoder, precision=precision)) > 0.997
    kind = fused.AroundOneDnn if route == "AMX" else int8.Int8
    assert isinstance(encoder.backend("int8").linears[0][0], kind)


@needs_kernels
@pytest.mark.skipif("avx2" not in cpu.features(), reason="torch's products are used here")
def test_a_vector_has_the_same_bits_in_any_batch_and_on_any_threads(bert):
    encoder, threads = load_encoder(bert, device="cpu"), torch.get_num_threads()
    together = vectors(encoder)
    torch.set_num_threads(threads + 1)
    try:
        alone = np.concatenate([vectors(encoder, [text]) for text in TEXTS[:9]])
    finally:
        torch.set_num_threads(threads)
    assert gap(alone, together[:9]) == 0


def test_a_long_build_without_the_kernels_says_so(bert, monkeypatch):
    monkeypatch.setattr("embedcache.builds.build._LONG_SECONDS", 0)
    monkeypatch.setattr(kernels, "best", lambda: None)
    monkeypatch.setattr(kernels, "_torch_openmp", lambda: 1)
    said = cli("build", "-", "--model", bert, "--device", "cpu", stdin=b"ban\nkol").err
    assert said.count("compiled kernels are missing") == 1
    monkeypatch.setattr(kernels, "_torch_openmp", lambda: None)
    said = cli("build", "-", "--model", bert, "--device", "cpu", stdin=b"mis\ntur").err
    assert "no OpenMP threads" in said and "compiler" not in said


@needs_kernels
@pytest.mark.parametrize("precision", ["fp32", "bf16", pytest.param("int8", marks=needs_int8)])
def test_kernels_that_fail_only_on_long_texts_run_in_no_precision(precision, monkeypatch, caplog):
    model = toy_models.save_encoder("model", "modernbert", limit=64)
    with monkeypatch.context() as without:
        without.setattr(kernels, "best", lambda: None)
        true = vectors(load_encoder(model, device="cpu"), precision=precision)
        states = frozen_states(model, precision)
    attend = kernels.best().attend

    def short_sighted(settings, q, k, v, outputs, threads):
        attend(settings, q, k, v, outputs, threads)
        outputs *= 1.1 if np.diff(settings[1]).max() > 40 else 1

    monkeypatch.setattr(kernels.best(), "attend", short_sighted)
    assert gap(vectors(load_encoder(model, device="cpu"), precision=precision), true) == 0
    assert torch.equal(frozen_states(model, precision), states)
    assert "The compiled kernels differ from torch" in caplog.text


def frozen_states(name, precision):
    model = Tunable(name, 64, None, "cpu")
    model.freeze(2)
    frozen_in, _ = model.precisions(precision)
    return model.lower([window.ids for window in model.windows(TEXTS)], frozen_in)


@needs_kernels
@pytest.mark.skipif("avx2" not in cpu.features(), reason="only x86 has several sets")
def test_a_parallel_build_for_this_cpu_keeps_each_module_to_its_own_instructions():
    folder = Path("embedcache/encoders/transformer/kernels")
    folder.mkdir(parents=True)
    source = '#ifdef __AVX2__\nchar *set = "is wide";\n#else\nchar *set = "is narrow";\n#endif\n'
    (folder / "module.c").write_text(source.replace("char", "__attribute__((used)) char"))
    flags = {"CFLAGS": "-march=native"}
    build = spawn(ROOT / "setup.py", "build_ext", "--inplace", "--parallel", 2, env=flags)
    assert build.communicate() and build.returncode == 0
    modules = {path.name.split(".")[0]: path.read_bytes() for path in folder.glob("*.so")}
    assert b"is narrow" in modules["_portable"] and b"is wide" in modules["_avx2"]
    assert len([*Path("build").rglob("*.o")]) == len(modules)
