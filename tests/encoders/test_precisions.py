"""bf16 and int8 on a CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import toy_models
from helpers import python
from toy_models import FAMILIES, TEXTS, gap, vectors

import embedcache
from embedcache import Cache, ModelError, Span
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import cpu, int8, packed, probes
from embedcache.store.catalog import Space

pytestmark = pytest.mark.usefixtures("no_records")
needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="no int8 kernels for this CPU")


def is_in_int8(encoder, **options):
    """Whether asking for int8 gives other vectors than the finer precisions do."""
    spans = [Span("ban kol", 0, 3)]
    rough, *finer = (
        vectors(encoder, spans, precision=p, **options) for p in ("int8", "bf16", "fp32")
    )
    return all(gap(rough, each) > 0 for each in finer)


@pytest.mark.skipif(
    not (cpu.has_onednn() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN has no bf16 for this CPU",
)
@pytest.mark.parametrize("kind", FAMILIES)
def test_bf16_is_computed_in_bf16_only_where_the_cpu_is_fast_at_it(kind, monkeypatch):
    model = toy_models.save_encoder("model", kind)
    for is_fast in (False, True):
        monkeypatch.setattr(cpu, "has_bf16", lambda answer=is_fast: answer)
        encoder = load_encoder(model, device="cpu")
        true, rough = vectors(encoder), vectors(encoder, precision="bf16")
        assert (gap(true, rough) > 1e-4) == is_fast
        assert probes.centred_cosine(true, rough) > 0.9995


@needs_int8
@pytest.mark.parametrize("kind", FAMILIES)
def test_int8_is_close_and_independent_of_its_batch(kind):
    encoder = load_encoder(toy_models.save_encoder("model", kind), device="cpu")
    true, rough = vectors(encoder), vectors(encoder, precision="int8")
    assert gap(true, rough) > 1e-4 and probes.centred_cosine(true, rough) > 0.997
    alone = np.concatenate([vectors(encoder, [text], precision="int8") for text in TEXTS])
    assert probes.centred_cosine(rough, alone) > 0.9995


@needs_int8
def test_int8_does_not_saturate_on_a_cpu_without_vnni(bert):
    code = """
import sys
from toy_models import *
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import probes
encoder = load_encoder(sys.argv[1], device="cpu")
true, rough = vectors(encoder), vectors(encoder, precision="int8")
print(gap(true, rough) > 1e-4, probes.centred_cosine(true, rough) > 0.997)"""
    assert python(code, bert, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}).split() == ["True", "True"]


@needs_int8
def test_layers_that_int8_would_spoil_stay_in_floating_point(bert, monkeypatch, caplog):
    monkeypatch.setattr(int8, "quantise", lambda a, b, *_, real=int8.quantise: real(a, b, 1))
    encoder = load_encoder(bert, device="cpu")
    assert probes.centred_cosine(vectors(encoder), vectors(encoder, precision="int8")) > 0.999
    spans = [Span("ban kol", 0, 3)]
    true, rough = (vectors(encoder, spans, pool="span", precision=p) for p in ("fp32", "int8"))
    assert gap(true, rough) < 0.05 and "WARNING" not in caplog.text
    monkeypatch.setattr(int8, "_MAX_ERROR", np.inf)
    with pytest.raises(ModelError, match=r"centred cosine of 0\.\d+ .* in int8"):
        Cache("shards", bert, precision="int8").encode("ban")


@needs_int8
def test_target_words_are_not_computed_in_int8_if_one_token_is_far_off(
    bert, torch_alone, monkeypatch, caplog
):
    real = packed.Packed.states

    def one_token_ruined(self, batch):
        for layer, states in enumerate(real(self, batch)):
            if layer == 3 and self is encoder._backends.get("int8"):
                states[100:101] *= -1
            yield states

    encoder = load_encoder(bert, device="cpu")
    monkeypatch.setattr(packed.Packed, "states", one_token_ruined)
    caplog.set_level("INFO")
    assert is_in_int8(encoder) and is_in_int8(encoder, pool="span", layer=2)
    assert not is_in_int8(encoder, pool="span", layer=3)
    assert "in int8, a token has a centred cosine of -" in caplog.text
    assert "WARNING" not in caplog.text


@needs_int8
def test_target_words_are_not_computed_in_int8_above_a_layer_that_makes_tokens_huge(monkeypatch):
    real = packed.Packed.states

    def one_token_huge(self, batch):
        for layer, states in enumerate(real(self, batch)):
            yield states.index_fill(0, torch.tensor([3]), 1000) if layer == 2 else states

    encoder = load_encoder(toy_models.save_encoder("model", "modernbert"), device="cpu")
    monkeypatch.setattr(packed.Packed, "states", one_token_huge)
    assert [is_in_int8(encoder, pool="span", layer=n) for n in (1, 2, 3)] == [True, False, False]


def test_a_space_of_the_first_int8_recipe_stays_in_use(bert):
    new = Cache("new", bert, precision="int8").space
    old = Space(replace(new.spec, precision="int8-1"), new.origin)
    assert new.spec.precision == "int8-2"
    embedcache.build(["ban"], "shards", space=[old])
    report = embedcache.build(["ban", "kol"], "shards", bert, precision="int8")
    assert (report.cached, report.encoded, report.spaces) == (1, 1, [old.id])
    cache = Cache("shards", bert, precision="int8")
    assert cache.encode(["ban", "mis"]).shape == (2, 32) and cache.space.id == old.id
    assert Cache("shards", precision="int8").contains(["mis"]).all()
    assert Cache("shards").encode("ban", truncate_dim=8).shape == (8,)
