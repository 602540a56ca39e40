"""One rule selects a space, and what can be derived is not encoded."""

import shutil

import numpy as np
import pytest
import toy_models
from helpers import cli, hashed_cache, hasher, numbered, true_vectors

import embedcache
from embedcache import Cache, UsageError
from embedcache.encoders import model
from embedcache.encoders.base import unit

TEXTS = numbered(0, 20)


@pytest.fixture
def laptop(bert, monkeypatch):
    """Two fp32 vectors, and a merged fp16 cache. The model can no longer be loaded."""
    own = Cache("shards", bert).encode(["mine", TEXTS[0]])
    merged = Cache("gpu", bert, precision="fp16").encode(TEXTS)
    embedcache.merge("gpu", "shards")
    monkeypatch.setattr(model, "load_encoder", None)
    return own, merged


def test_the_space_that_holds_the_data_is_preferred(laptop, bert):
    cache, (own, merged) = Cache("shards", bert), laptop
    assert np.array_equal(cache.encode(TEXTS), merged)
    assert np.array_equal(cache.get(["mine", TEXTS[0]]), own)
    assert cache.space.spec.precision == "fp32" and cache.contains(TEXTS).all()
    assert embedcache.build(TEXTS, "shards", bert).cached == 20
    assert np.array_equal(Cache("shards").get(TEXTS), merged)
    assert embedcache.verify("shards", covers=TEXTS)["ok"]
    embedcache.export(TEXTS, "out.npy", "shards")
    assert np.array_equal(np.load("out.npy"), merged)


def test_a_few_shared_texts_never_pick_one_model_over_another():
    hashed_cache("shards").encode(["a", "b"])
    Cache("shards", hasher(version="2")).encode(["a"])
    assert Cache("shards").get(["a", "b"]).shape == (2, 8)
    for texts in (["a"], ["a", "b", "new"]):
        with pytest.raises(UsageError, match="several spaces"):
            Cache("shards").get(texts)


def test_a_comparison_does_not_break_a_plain_train(corpus, bert):
    shutil.copytree(corpus / "shards", "shards")
    data, other = ["--train", corpus / "train.csv"], toy_models.save_encoder("other", seed=1)
    before = cli("train", "cosine", *data, "--json").json
    cli("compare", *data, "--model", bert, "--model", other, "--trainer", "cosine", "--out", "c")
    assert cli("train", "cosine", *data, "--json").json["dev"] == before["dev"]
    cli("build", corpus / "train.csv", "--model", other)
    assert "several spaces" in cli("train", "cosine", *data, code=2).err


def test_cut_and_normalised_vectors_are_not_paid_for_again():
    calls = []
    cache = hashed_cache("shards", calls)
    cache.encode(["a", "b"])
    cut = true_vectors("abc")[:, :4]
    assert np.array_equal(cache.encode(list("abc"), truncate_dim=4), cut)
    assert np.allclose(
        cache.encode(list("abc"), truncate_dim=2, normalize_embeddings=True), unit(cut[:, :2])
    )
    assert embedcache.build(["a"], "shards", hasher(calls), normalize=True).encoded == 1
    assert calls == ["a", "b", "c"]
    assert np.array_equal(hashed_cache("shards", dim=4).get(list("abc")), cut)


@pytest.mark.parametrize("long", ["truncate", "chunk"])
@pytest.mark.parametrize("normalizes", [False, True])
def test_a_derived_vector_is_the_one_that_the_model_gives(bert, normalizes, long):
    folder = toy_models.save_stack("model", bert, normalize=normalizes)
    encoder, texts = model.Model(folder).load(), ["ban kol", "mis tur " * 30]
    grid = [
        {"pool": pool, "normalize": normalize, "dim": dim, "long": long}
        for pool in (None, "mean", "cls")
        for normalize in (None, True)
        for dim in (None, 8)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "load_encoder", lambda *_: encoder)
        true = [Cache(f"only{n}", folder, **flags).encode(texts) for n, flags in enumerate(grid)]
        for source in range(len(grid)):
            for flags, vectors in zip(grid, true, strict=True):
                found = Cache(f"only{source}", folder, **flags).encode(texts, keep=False)
                assert np.allclose(found, vectors, atol=1e-5), (grid[source], flags)
    if long == "truncate":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(model, "load_encoder", None)
            assert np.allclose(Cache("only0", folder, dim=8).encode(texts), true[1], atol=1e-5)
