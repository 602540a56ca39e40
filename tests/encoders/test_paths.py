import random

import numpy as np
import pytest
import torch
import toy_models
from helpers import WORDS

from embedcache import Cache, ModelError, Span
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import attention, packed, probes, quantise
from embedcache.spec import INT8_RECIPE, Options, make_spec

RNG = random.Random(0)
TEXTS = [" ".join(RNG.choices(WORDS, k=RNG.randint(1, 45))) for _ in range(60)]
TEXTS += ["", "ban <pad> kol", " Ban, KOL! é "]
FAMILIES = ["bert", "roberta", "xlm-roberta", "mpnet"]
DEVICES = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
    ),
]


def vectors(encoder, texts=TEXTS, **options):
    spec = make_spec(encoder.origin, Options(**options))
    result = np.full((len(texts), spec.dim), np.nan, np.float32)
    for part in encoder.encode(texts, {spec: range(len(texts))}):
        result[part.indexes] = part.vectors
    return result


def gap(first, second):
    return np.abs(first - second).max()


@pytest.mark.parametrize("form", [attention.by_length, attention.padded])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_packed_path_equals_the_reference(kind, form, monkeypatch):
    monkeypatch.setattr(attention, "choose", lambda _: form)
    model = toy_models.save_encoder("model", kind)
    encoder = load_encoder(model, device="cpu")
    assert encoder.packed
    assert gap(vectors(encoder), toy_models.reference(model).encode(TEXTS)) < 1e-5
    assert gap(vectors(encoder, TEXTS[:1]), vectors(encoder)[:1]) < 1e-5


@pytest.mark.parametrize(
    ("kind", "stack", "is_packed"),
    [
        ("bert", {"pooling": "cls", "dense": True, "normalize": True}, True),
        ("bert", {"pooling": "max"}, False),
        ("distilbert", {"normalize": True}, False),
    ],
)
def test_module_stacks_equal_the_reference(kind, stack, is_packed):
    model = toy_models.save_stack("model", toy_models.save_encoder("base", kind), **stack)
    encoder, true = load_encoder(model, device="cpu"), toy_models.reference(model)
    assert encoder.packed == is_packed
    assert gap(vectors(encoder), true.encode(TEXTS)) < 1e-5
    true.max_seq_length = 10
    assert (
        gap(vectors(encoder, max_tokens=10, prompt="ban "), true.encode(TEXTS, prompt="ban "))
        < 1e-5
    )


def test_a_model_with_no_transformer_goes_through_sentence_transformers():
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    true = SentenceTransformer(modules=[StaticEmbedding(toy_models.tokenizer(32), embedding_dim=6)])
    true.save("model", create_model_card=False)
    assert gap(Cache("shards", "model").encode(TEXTS), true.encode(TEXTS)) < 1e-5


def test_a_packed_path_that_differs_is_not_used(bert, monkeypatch, caplog):
    monkeypatch.setattr(packed, "layer_norm", lambda hidden, *_: hidden)
    encoder = load_encoder(bert, device="cpu")
    assert not encoder.packed and "reference path is used" in caplog.text
    assert gap(vectors(encoder), toy_models.reference(bert).encode(TEXTS)) < 1e-5


def test_a_half_precision_checkpoint_is_computed_in_fp32():
    model = toy_models.save_encoder("model", half=True)
    true = toy_models.reference(model, model_kwargs={"dtype": torch.float32}).encode(TEXTS)
    assert gap(vectors(load_encoder(model, device="cpu")), true) < 1e-5


def test_batches_shrink_when_memory_runs_out(bert, monkeypatch):
    encoder, real, limit = load_encoder(bert, device="cpu"), packed.Packed.embed, [100]
    true = vectors(encoder)

    def embed(self, batch):
        if len(batch.ids) > limit[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, batch)

    monkeypatch.setattr(packed.Packed, "embed", embed)
    assert gap(vectors(encoder), true) < 1e-5
    limit[0] = 5
    with pytest.raises(ModelError, match="--max-tokens"):
        vectors(encoder)


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_rows_that_overflow_in_half_precision_are_redone(kind, monkeypatch):
    """The GPU's half-precision code, run on the CPU."""
    from safetensors.torch import load_file, save_file

    model = toy_models.save_encoder("model", kind)
    weights = load_file("model/model.safetensors")
    weights["embeddings.word_embeddings.weight"][4] *= 1e6  # "ban", which fp16 cannot hold
    save_file(weights, "model/model.safetensors")
    monkeypatch.setattr(attention, "choose", lambda _: attention.padded)
    encoder = load_encoder(model, device="cpu")
    monkeypatch.setattr(encoder, "_computed_in", lambda spec: spec.precision)
    true, half = vectors(encoder), vectors(encoder, precision="fp16")
    overflows = np.array(["ban" in text.lower().replace(",", " ").split()[:30] for text in TEXTS])
    assert gap(half[overflows], true[overflows]) < 1e-5 < gap(half, true) < 0.02


@pytest.mark.parametrize("kind", ["roberta", "mpnet"])
def test_int8_is_close_independent_of_its_batch_and_converted_once(kind, monkeypatch):
    model = toy_models.save_encoder("model", kind)
    encoder = load_encoder(model, device="cpu")
    true, rough = vectors(encoder), vectors(encoder, precision="int8")
    assert gap(true, rough) > 1e-4 and probes.centred_cosine(true, rough) > 0.995
    alone = np.concatenate([vectors(encoder, [text], precision="int8") for text in TEXTS])
    assert probes.centred_cosine(rough, alone) > 0.999
    monkeypatch.setattr(quantise, "layer_graph", None)
    cache = Cache("shards", model, precision="int8", pool="span", layer=2)
    cache.encode(Span("ban kol", 0, 3))
    assert cache.space.spec.precision == INT8_RECIPE


def test_a_precision_that_fails_its_check_is_refused_with_the_figure(monkeypatch):
    monkeypatch.setattr(quantise, "_WEIGHT_LEVELS", 1)
    model = toy_models.save_encoder("model", seed=7)
    with pytest.raises(ModelError, match=r"centred cosine to fp32 is 0\.\d+"):
        Cache("shards", model, precision="int8").encode("ban")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [*FAMILIES, "distilbert"])
def test_an_accelerator_agrees_with_the_cpu(kind, device):
    model = toy_models.save_encoder("model", kind)
    true, encoder = vectors(load_encoder(model, device="cpu")), load_encoder(model, device=device)
    assert gap(vectors(encoder), true) < 1e-4
    assert probes.centred_cosine(true, vectors(encoder, precision="fp16")) > 0.999
