import hashlib
import os
import pickle
import random
import shutil
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_models
from helpers import hashed_cache, hasher, numbered, true_vectors

import embedcache
from embedcache import (
    Cache,
    CustomEncoder,
    InputError,
    MissingVectors,
    ModelError,
    Span,
    UsageError,
)
from embedcache.encoders.devices import pick_device
from embedcache.keys import keys_of


def test_keys_are_fixed_for_good():
    assert keys_of(["abc"], False).tobytes().hex() == "ba7816bf8f01cfea414140de5dae2223"
    assert np.array_equal(keys_of([Span("abc", 0, 1)], False), keys_of(["abc"], False))
    expected = hashlib.sha256(b"\xff\1\0\0\0\2\0\0\0abc").digest()[:16]
    assert keys_of([Span("abc", 1, 2)], True).tobytes() == expected
    assert len({key.tobytes() for key in keys_of(["é", "e\u0301", "É", "é "], False)}) == 4


def test_hits_and_misses_keep_their_order():
    calls = []
    cache = hashed_cache("shards", calls)
    cache.encode(["B", "D"])
    assert np.array_equal(cache.encode(list("ABCAD")), true_vectors("ABCAD"))
    assert calls == list("BDAC")


def test_scattered_reads_with_repeats():
    cache = hashed_cache("shards")
    for start in range(0, 30000, 10000):
        cache.encode(numbered(start, start + 10000))
    asked = random.Random(0).choices(numbered(0, 30000), k=100000)
    for mmap in (True, False):
        assert np.array_equal(Cache("shards", mmap=mmap).get(asked), true_vectors(asked))


def test_one_edit_costs_one_encode():
    texts = numbered(0, 1000)
    embedcache.build(texts, "shards", hasher())
    texts[5] = "edited"
    random.Random(0).shuffle(texts)
    report = embedcache.build(texts + texts[:9], "shards", hasher())
    assert (report.texts, report.unique, report.cached, report.encoded) == (1009, 1000, 999, 1)


def test_a_builds_memory_does_not_follow_its_input(monkeypatch):
    monkeypatch.setattr("embedcache.lookup.CHUNK_TEXTS", 256)
    monkeypatch.setattr("embedcache.store.buffer._COMMIT_ROWS", 512)
    hashed_cache("warm").encode("imports")
    peaks = []
    for count in (3000, 15000):
        tracemalloc.start()
        embedcache.build(
            (f"{n} {'x' * 300}" for n in range(count)), f"s{count}", hasher(dim=256), compact=False
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 12000 * 150  # A row is 1,300 bytes.


def test_long_texts_are_encoded_in_batches_of_bounded_size():
    sizes = []

    def encode(texts):
        sizes.append(sum(map(len, texts)))
        return true_vectors(texts)

    texts = [f"{number} {'x' * 40_000}" for number in range(2000)]
    cache = Cache("shards", CustomEncoder(encode, name="a", version="1", dim=8), compact=False)
    cache.encode("imports")
    tracemalloc.start()
    found = cache.encode(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found, true_vectors(texts))
    assert max(sizes) < 2_100_000 and peak < 45_000_000  # The input is 80 MB.


def test_get_never_encodes():
    calls = []
    cache = hashed_cache("shards", calls)
    cache.encode("a")
    with pytest.raises(KeyError, match="2 of 3 texts") as caught:
        cache.get(["b", "a", "c"])
    assert (caught.value.indexes, calls) == ([0, 2], ["a"])
    with pytest.raises(MissingVectors) as caught:
        Cache("empty", "a-model-never-seen").get(["a", "b"])
    assert caught.value.indexes == [0, 1] and not Path("empty").exists()


def test_a_miss_lists_the_models_other_spaces():
    narrow, foreign = hashed_cache("shards", dim=4), Cache("shards", hasher(version="2"))
    narrow.encode("a"), foreign.encode("a")
    with pytest.raises(MissingVectors, match=f"other spaces are:\n  {narrow.space}$") as caught:
        hashed_cache("shards").get(["a"])
    assert caught.value.indexes == [0]


def test_a_prompt_that_reads_auto_is_no_wildcard():
    hashed_cache("shards").encode("a")
    assert not embedcache.spaces("shards", prompt="auto")
    assert embedcache.spaces("shards", precision="auto")


def test_keep_false_stores_nothing():
    cache = hashed_cache("shards")
    cache.encode("a")
    assert np.array_equal(cache.encode(list("bab"), keep=False), true_vectors("bab"))
    assert cache.contains(["a", "b"]).tolist() == [True, False]


def test_empty_inputs(bert):
    cache = Cache("shards", bert)
    assert cache.encode([]).shape == cache.get([]).shape == (0, 32)
    assert np.allclose(
        cache.encode(["", " "]), toy_models.reference(bert).encode(["", " "]), atol=1e-5
    )


@pytest.mark.parametrize("bad", ["\ud83d", None, 3, b"x", "x" * 1_000_001], ids=range(5))
def test_a_bad_text_is_named(bad):
    with pytest.raises(InputError, match="text 1: "):
        hashed_cache("shards").encode(["fine", bad])


@pytest.mark.parametrize("result", [[[np.nan, 1]], [[1, 2, 3]], [[1e6, 1]]])
def test_a_custom_encoders_bad_result_is_never_cached(result):
    model = CustomEncoder(lambda _: result, name="api", version="1", dim=2)
    cache = Cache("shards", model, store_dtype="fp16")
    with pytest.raises((ModelError, InputError)):
        cache.encode("a")
    assert not cache.contains(["a"]).any()


def test_paid_vectors_survive_a_failure_of_the_function():
    def flaky(texts):
        if "text 4" in texts:
            raise TimeoutError
        return true_vectors(texts)

    with pytest.raises(TimeoutError):
        Cache("shards", CustomEncoder(flaky, name="api", version="1", dim=8, batch_size=2)).encode(
            numbered(0, 6)
        )
    assert Cache("shards", "api").contains(numbered(0, 6)).sum() == 4
    with pytest.raises(ModelError, match="CustomEncoder"):
        Cache("shards").encode("new")


@pytest.mark.parametrize(
    "setting",
    [
        {"dim": 8},
        {"normalize": True},
        {"max_tokens": 16},
        {"pool": "cls"},
        {"layer": 1},
        {"prompt": "a"},
        {"long": "chunk"},
        {"store_dtype": "fp16"},
        {"precision": "fp16"},
    ],
    ids=str,
)
def test_each_setting_has_its_own_space(bert, setting):
    Cache("shards", bert).encode("ban")
    other = Cache("shards", bert, **setting)
    assert not other.contains(["ban"]).any()
    first = other.encode("ban")
    assert np.array_equal(first, Cache("shards", bert, **setting).get("ban"))
    with pytest.raises(UsageError, match=other.space.id):
        Cache("shards").get("ban")
    assert Cache("shards", **setting).space.id == other.space.id


def test_two_ways_to_ask_for_one_vector_share_it(bert):
    Cache("shards", bert).encode("ban", batch_size=7)
    same = {"pool": "mean", "layer": -1, "max_tokens": 32, "dim": 32, "device": "cpu", "prompt": ""}
    shutil.copytree(bert, "copy")
    Path("copy/README.md").write_text("not part of the model")
    assert Cache("shards", "copy", **same).contains(["ban"]).all()


def test_a_build_adds_to_each_stored_layer_that_is_named(bert):
    built = embedcache.build(["ban"], "shards", bert, layer=[1, 2, 3]).spaces
    assert embedcache.build(["kol"], "shards", space=bert, layer=[1, 2]).spaces == built[:2]


def test_a_cpu_goes_on_in_a_half_precision_space(bert, caplog):
    half = Cache("shards", bert, precision="fp16")
    half.encode("ban")
    with caplog.at_level("INFO"):
        assert embedcache.build(["ban", "kol"], "shards", bert).spaces == [half.space.id]
    assert "Using the cached fp16 space" in caplog.text
    assert np.allclose(half.get("kol"), toy_models.reference(bert).encode("kol"), atol=1e-5)


def test_prompts_are_keyed_by_their_text(prompted):
    shutil.copytree(prompted, "model")
    config = Path("model/config_sentence_transformers.json")
    for name, text in (("query", "ban kol: "), ("document", "mis: "), ("query", "tut: ")):
        config.write_text(
            config.read_text().replace("ban kol: ", text if name == "query" else "ban kol: ")
        )
        assert embedcache.build(["sar"], "shards", "model", prompt_name=name).encoded == 1
        true = toy_models.reference("model").encode("sar", prompt=text)
        assert np.allclose(Cache("shards", "model", prompt=text).get("sar"), true, atol=1e-5)
    with pytest.raises(UsageError, match="it has: "):
        Cache("shards", "model", prompt_name="nope").encode("a")


@pytest.mark.parametrize("change", ["weights", "pooling"])
def test_a_changed_model_never_enters_an_old_space(bert, change):
    toy_models.save_stack("model", bert)
    old = Cache("shards", "model")
    old.encode("ban")
    if change == "weights":
        toy_models.save_stack("model", toy_models.save_encoder("other", seed=1))
    else:
        toy_models.save_stack("model", bert, pooling="cls")
    new = Cache("shards", "model")
    assert not new.contains(["ban"]).any()
    both = f"{old.space.spec.model[:12]}.*{new.space.spec.model[:12]}"
    with pytest.raises(ModelError, match=both):
        Cache("shards", space=old.space.id).encode("kol")


def test_remembered_hashes_notice_a_rewrite_that_keeps_size_and_mtime(monkeypatch):

    from embedcache.encoders import fingerprint

    monkeypatch.setattr(fingerprint, "_SETTLE_NS", 0)
    path, hashes = Path("weights"), []
    for byte in (b"a", b"b"):
        path.write_bytes(byte * (1 << 20))
        os.utime(path, (1, 1))
        time.sleep(0.02)
        hashes.append(fingerprint.fingerprint_files({"w": path}))
    monkeypatch.setattr("hashlib.file_digest", None)
    assert fingerprint.fingerprint_files({"w": path}) == hashes[1] != hashes[0]


@pytest.mark.parametrize("by_space", [False, True])
def test_encode_is_called_as_sentence_transformers_is(bert, by_space):
    model = toy_models.save_stack("model", bert, normalize=True, prompts={"query": "ban: "})
    cache, true, texts = Cache("shards", model), toy_models.reference(model), ["ban kol", "mis"]
    if by_space:
        cache.encode("x")
        cache = Cache("shards")
    for keywords in (
        {},
        {"truncate_dim": 8},
        {"truncate_dim": 8, "normalize_embeddings": True},
        {"prompt_name": "query"},
        {"prompt": "tut "},
        {"task": "query", "device": "cpu", "chunk_size": 5},
    ):
        for inputs in (texts, tuple(texts), np.array(texts), texts[0]):
            ours, theirs = cache.encode(inputs, **keywords), true.encode(inputs, **keywords)
            assert ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5), keywords
    assert isinstance(cache.encode(texts, convert_to_tensor=True), torch.Tensor)
    assert np.array_equal(pickle.loads(pickle.dumps(cache)).get(texts), cache.get(texts))
    for name in ("inputs", "sentences"):
        assert np.array_equal(cache.encode(**{name: texts}), cache.get(texts))
        assert np.allclose(cache.encode_query(**{name: texts}), true.encode_query(texts), atol=1e-5)
    assert cache.eval() is cache and cache.device == torch.device(pick_device())
    tensor = cache.encode(texts, device=cache.device, convert_to_tensor=True)
    assert tensor.device.type == cache.device.type
    for unsupported in (
        {"precision": "int8"},
        {"output_value": "token_embeddings"},
        {"pool": {}},
        {"inputs": texts},
        {"device": ["cpu", "cpu"]},
        {"device": "nowhere"},
        {"normalise": True},
    ):
        with pytest.raises(UsageError):
            cache.encode(texts, **unsupported)


def test_a_task_takes_its_route_without_its_prompt(bert):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    ways = [[modules.Transformer(bert), modules.Pooling(32, pool)] for pool in ("cls", "mean")]
    true = SentenceTransformer(modules=[modules.Router.for_query_document(*ways)], device="cpu")
    true.save("plain", create_model_card=False)
    true.prompts["query"] = "ban: "
    true.save("prompted", create_model_card=False)
    for task in ("query", "document"):
        ours = Cache("shards", "plain").encode("kol", task=task)
        assert np.allclose(ours, true.encode("kol", task=task), atol=1e-5)
    with pytest.raises(UsageError, match="encode_query"):
        Cache("shards", "prompted").encode("kol", task="query")


@pytest.mark.parametrize("keep", [True, False])
def test_a_group_tells_which_texts_are_truncated(bert, keep):
    narrow, wide = Cache("shards", bert, max_tokens=8), Cache("shards", bert)
    narrow.encode(["ban " * 10, "kol"]), wide.encode(["ban " * 10, "kol"])
    texts = ["ban " * 10, "kol", "mis " * 40, "tut", "mis " * 40]
    for spaces, first in (([wide.space, narrow.space], True), ([wide.space], False)):
        vectors, truncated = embedcache.CacheGroup("shards", spaces).read(texts, keep=keep)
        assert truncated.tolist() == [first, False, True, False, True]
        assert np.allclose(vectors[0], wide.encode(texts, keep=False), atol=1e-5)


def test_one_bad_vector_costs_only_itself():
    def encode(texts):
        return [[np.nan if text == "text 2" else 1] for text in texts]

    with pytest.raises(InputError, match="text 2: its vector is not finite"):
        embedcache.build(
            numbered(0, 5), "shards", CustomEncoder(encode, name="a", version="1", dim=1)
        )
    assert Cache("shards").contains(numbered(0, 5)).sum() == 4


def test_a_space_of_other_encoding_rules_is_read_but_not_added_to(monkeypatch):
    hashed_cache("shards").encode("a")
    monkeypatch.setattr("embedcache.store.space.RULES", 2)
    assert hashed_cache("shards").encode("a").shape == (8,)
    with pytest.raises(embedcache.StoreError, match="encoding rules 1"):
        hashed_cache("shards").encode("b")


def test_the_public_classes_promise_only_these_names():
    Path("v.vec").write_text("cat 1 2\n")
    cache = hashed_cache("shards")
    cache.encode("a")
    index = embedcache.Index(cache)
    as_a_model = (
        "encode_query encode_document similarity similarity_pairwise similarity_fn_name "
        "get_embedding_dimension get_sentence_embedding_dimension model_card_data"
    )
    with embedcache.Client() as client:
        for thing, names in (
            (cache, f"contains device encode eval get shards space {as_a_model}"),
            (client, "close encode encode_document encode_query get"),
            (index, "duplicates search search_vectors update"),
            (index.search("a")[0][0], "ids key score text"),
            (index.duplicates(["a", "a"])[0], "first score second"),
            (cache.space, "from_json id origin spec to_json"),
            (hasher(), "origin"),
            (embedcache.WordVectors("v.vec"), "dim sequence"),
        ):
            assert [name for name in dir(thing) if name[0] != "_"] == sorted(names.split())


def test_a_revision_is_never_ignored():
    with pytest.raises(embedcache.UsageError, match="revision"):
        Cache("shards", space="ab", revision="v2")
    with pytest.raises(embedcache.UsageError, match="revision"):
        embedcache.build(["a"], "shards", space=["ab"], revision="v2")


def test_a_table_of_one_column_gives_a_row_each_and_other_containers_are_refused():
    import pandas

    frame, cache = pandas.DataFrame({"text": ["a", "b"], "n": [1, 2]}), hashed_cache("shards")
    for texts in (frame[["text"]], frame["text"], frame[["text"]].to_numpy()):
        assert np.array_equal(cache.encode(texts), true_vectors("ab"))
        assert embedcache.build(texts, "shards", hasher()).cached == 2
    for wrong in (frame, {"text": ["a", "b"]}, b"ab"):
        for call in (cache.encode, cache.get, lambda t: embedcache.build(t, "shards", hasher())):
            with pytest.raises(UsageError, match="expected"):
                call(wrong)
    assert not cache.contains(["text"]).any()
