import pytest
import torch
import toy_models
from toy_models import FAMILIES, TEXTS, gap, vectors

from embedcache import Cache, ModelError
from embedcache.encoders.loading import load_encoder
from embedcache.encoders.transformer import attention, kernels, packed, paths, reference
from embedcache.encoders.transformer.batch import Batch
from embedcache.spec import Options, make_spec

pytestmark = pytest.mark.usefixtures("no_records")


@pytest.mark.parametrize("form", [None, attention.by_length, attention.padded])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_packed_path_equals_the_reference(kind, form, monkeypatch):
    if form:
        monkeypatch.setattr(attention, "choose", lambda *_: form)
        monkeypatch.setattr(kernels, "best", lambda: None)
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
        ("electra", {"normalize": True}, False),
        ("qwen3", {"pooling": "lasttoken", "normalize": True}, True),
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


@pytest.mark.parametrize("truncate_dim", [None, 3], ids=["static", "reference"])
def test_a_static_model_equals_the_reference(truncate_dim):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    table = modules.StaticEmbedding(toy_models.tokenizer(32), embedding_dim=6)
    table.tokenizer.enable_truncation(20)
    stack = [table, modules.Dense(6, 4), modules.Normalize()]
    true = SentenceTransformer(modules=stack, truncate_dim=truncate_dim)
    true.save("model", create_model_card=False)
    cache, true = Cache("shards", "model"), toy_models.reference("model")
    assert gap(cache.encode(TEXTS), true.encode(TEXTS)) < 1e-5
    assert gap(cache.encode(TEXTS, prompt="ban "), true.encode(TEXTS, prompt="ban ")) < 1e-5
    many = [f"{text}  {n}\tbán{'<pad>' * (n % 2)}"[-25:] for n, text in enumerate(TEXTS * 2)]
    for texts in (many, [*many, *TEXTS]):  # Word by word; and with texts that are cut.
        assert gap(cache.encode(texts, keep=False), true.encode(texts)) < 1e-5
    is_static = isinstance(load_encoder("model")._path, paths.StaticPath)
    assert is_static == (true.truncate_dim is None)


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken"])
def test_one_text_alone_gets_all_that_it_gets_among_others(bert, pooling):
    encoder = load_encoder(toy_models.save_stack("model", bert, pooling, dense=True), device="cpu")
    for options in (
        {},
        {"prompt": "ban ", "dim": 5, "normalize": True},
        {"pool": "cls", "layer": 1},
    ):
        spec = make_spec(encoder.origin, Options(**options))
        [together] = encoder.encode(TEXTS, {spec: range(len(TEXTS))})
        assert together.truncated.any()
        for row in range(0, len(TEXTS), 6):
            [alone] = encoder.encode(TEXTS, {spec: together.indexes[[row]]})
            assert gap(alone.vectors, together.vectors[row]) < 1e-5
            for field in ("indexes", "tokens", "truncated"):
                assert getattr(alone, field).tolist() == [getattr(together, field)[row]]


def test_a_packed_path_that_differs_is_not_used(bert, monkeypatch, caplog):
    monkeypatch.setattr(packed, "layer_norm", lambda hidden, *_: hidden)
    encoder = load_encoder(bert, device="cpu")
    assert not encoder.packed and "reference path is used" in caplog.text
    assert gap(vectors(encoder), toy_models.reference(bert).encode(TEXTS)) < 1e-5


@pytest.mark.parametrize("kind", ["distilbert", "modernbert"])
def test_chunks_are_those_of_the_reference_path_on_which_these_spaces_began(kind, monkeypatch):
    model = toy_models.save_encoder("model", kind)
    texts, flags = ["banana kolossal mist " * 6], {"long": "chunk", "max_tokens": 9}
    with monkeypatch.context() as patch:
        patch.setattr(reference.Stack, "packable", False)
        slow = load_encoder(model, device="cpu")
    fast = load_encoder(model, device="cpu")
    assert (fast.packed, slow.packed, fast.origin) == (True, False, slow.origin)
    assert gap(vectors(fast, texts, **flags), vectors(slow, texts, **flags)) < 1e-5


def test_batches_come_in_few_sizes_so_that_compiled_kernels_do_not_pile_up():
    sizes = {n: len(Batch.of([[5] * n]).rounded_up().ids) for n in range(2049)}
    assert len({*sizes.values()}) <= 81
    assert all(n <= size <= max(n + 7, n * 1.07) for n, size in sizes.items())


def test_a_half_precision_checkpoint_is_computed_in_fp32():
    model = toy_models.save_encoder("model", half=True)
    true = toy_models.reference(model, model_kwargs={"dtype": torch.float32}).encode(TEXTS)
    assert gap(vectors(load_encoder(model, device="cpu")), true) < 1e-5


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory",
        "Invalid buffer size",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "not enough memory",
    ],
)
def test_batches_shrink_when_memory_runs_out_and_grow_again(
    bert, message, torch_alone, monkeypatch
):
    encoder, real, limit = load_encoder(bert, device="cpu"), packed.Packed.states, [100]
    true, budget = vectors(encoder), encoder.backend("fp32").budget
    full = budget.tokens

    def states(self, batch):
        if len(batch.ids) > limit[0]:
            raise RuntimeError(message)
        return real(self, batch)

    monkeypatch.setattr(packed.Packed, "states", states)
    assert gap(vectors(encoder), true) < 1e-5 and budget.tokens < 200
    limit[0] = full
    lowest = budget.tokens
    vectors(encoder, [f"{n} {text}" for text in TEXTS for n in range(5)])
    assert 1.5 * lowest < budget.tokens <= full
    limit[0] = 5
    with pytest.raises(ModelError, match="--max-tokens"):
        vectors(encoder)
    with pytest.raises(ModelError, match="--max-tokens"):
        vectors(encoder, ["ban kol mis tur"])
