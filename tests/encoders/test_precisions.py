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
from embedcache.encoders.transformer import int8, linear, probes
from embedcache.store.catalog import Space

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="no int8 kernels for this CPU")


@pytest.mark.skipif(
    not (linear.has_onednn() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN has no bf16 for this CPU",
)
@pytest.mark.parametrize("kind", FAMILIES)
def test_bf16_is_computed_in_bf16_only_where_the_cpu_is_fast_at_it(kind, monkeypatch):
    model = toy_models.save_encoder("model", kind)
    for is_fast in (False, True):
        monkeypatch.setattr(linear, "has_bf16", lambda answer=is_fast: answer)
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
    monkeypatch.setattr(int8, "_weight_levels", lambda: 1)
    encoder = load_encoder(bert, device="cpu")
    assert probes.centred_cosine(vectors(encoder), vectors(encoder, precision="int8")) > 0.999
    assert "outliers" not in caplog.text
    vectors(encoder, [Span("ban kol", 0, 3)], pool="span", precision="int8")
    assert "a few target words may be far off" in caplog.text
    monkeypatch.setattr(int8, "_MAX_ERROR", np.inf)
    with pytest.raises(ModelError, match=r"centred cosine of 0\.\d+ .* in int8"):
        Cache("shards", bert, precision="int8").encode("ban")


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
