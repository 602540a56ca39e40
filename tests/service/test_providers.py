"""What providers do: they change their models, refuse texts and sizes, and limit rates."""

import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
from helpers import assert_sound, cli, flip, numbered, shard_files, true_vectors
from mock_api import as_a_new_process, mock_api
from servers import in_thread

import embedcache
from embedcache import Cache, InputError, ModelError, StoreError, TextError, Upstream, lookup

TEXTS = numbered(0, 40)


def cache_of(api, folder="shards", **keywords):
    return Cache(folder, Upstream(api.url, "paid", **keywords))


def other_model(texts, dim):
    return true_vectors([f"other {text}" for text in texts], dim)


def noisy_model(texts, dim):
    return true_vectors(texts, dim) + 0.02 * other_model(texts, dim)


def probe_files(folder="shards"):
    return list(Path(folder).glob("*/*.probe"))


@pytest.fixture
def three_caches():
    """`first` and `same` are of one model, and `other` of another under its name."""
    for folder, model in (("first", true_vectors), ("same", noisy_model), ("other", other_model)):
        with mock_api(model=model) as api:
            cache_of(api, folder).encode([f"in {folder}"])


@pytest.mark.parametrize("keywords", [{}, {"normalize_embeddings": True}, {"prompt": "ask: "}])
@pytest.mark.parametrize("model", [other_model, lambda *given: 2 * true_vectors(*given)])
def test_a_second_provider_cannot_add_to_any_space_of_the_first(model, keywords):
    with mock_api() as first, mock_api(model=model) as second:
        cache_of(first).encode("a")
        before = sorted(Path("shards").rglob("*"))
        with pytest.raises(ModelError, match=r"another model.*--upstream-version"):
            cache_of(second).encode("b", **keywords)
        assert not second.paid and sorted(Path("shards").rglob("*")) == before
        assert np.array_equal(cache_of(second, version="2").encode(["b"]), model(["b"], 8))


def test_the_probe_is_sent_once_a_process_for_each_url_and_allows_for_noise():
    with mock_api() as first, mock_api(model=noisy_model) as second:
        for text in TEXTS[:6]:
            cache_of(first).encode(text), cache_of(second).encode(text + "!")
        assert (first.probes, second.probes, len(probe_files())) == (1, 1, 1)
        as_a_new_process()
        first.model = other_model
        cache_of(first).encode(TEXTS[0])
        assert first.probes == 1  # A hit sends nothing.
        with pytest.raises(ModelError, match="another model"):
            cache_of(first).encode("new")
        first.model = true_vectors
        assert np.array_equal(cache_of(first).encode(["new"]), true_vectors(["new"]))


def test_a_model_that_changed_during_a_failure_is_noticed():
    with mock_api(lambda texts: 500 if "bad" in texts else None) as api:
        cache = cache_of(api)
        cache.encode("a")
        api.model = other_model
        with pytest.raises(ModelError, match="another model"):
            cache.encode(["bad", "b"])
        with pytest.raises(ModelError, match="another model"):
            cache.encode("b")
    assert not cache.contains(["b"]).any()


def test_a_derived_space_has_its_sources_probe():
    with mock_api() as first, mock_api(model=other_model) as second:
        cache = cache_of(first)
        cache.encode("a")
        as_a_new_process()
        cache.encode("a", truncate_dim=4)
        shutil.rmtree(Path("shards", cache.space.id))
        with pytest.raises(ModelError, match="another model"):
            cache_of(second).encode("b", truncate_dim=4)


def test_a_space_without_a_probe_opens_and_gains_one():
    with mock_api() as first, mock_api(model=other_model) as second:
        cache_of(first).encode(TEXTS)
        probe_files()[0].unlink()
        assert_sound("shards")
        assert np.array_equal(Cache("shards").get(TEXTS), true_vectors(TEXTS))
        cache_of(first).encode("not kept", keep=False)
        assert not probe_files()
        cache_of(first).encode("new")
        with pytest.raises(ModelError, match="another model"):
            cache_of(second).encode("newer")


def test_merge_and_export_carry_the_probe_and_refuse_another_model(three_caches):
    embedcache.export(["in first"], "exported", "first")
    embedcache.merge(["exported", "same"], "shards")
    embedcache.compact("shards")
    assert "another model" in cli("merge", "other", code=1).err
    held = Cache("shards").contains(["in first", "in same", "in other"])
    assert held.tolist() == [True, True, False]
    assert [path.name for path in probe_files()] == [path.name for path in probe_files("first")]


def test_folders_that_were_copied_together_are_refused_only_if_their_models_differ(three_caches):
    shutil.copytree("same", "first", dirs_exist_ok=True)
    assert_sound("first")
    assert Cache("first").contains(["in first", "in same"]).all()
    shutil.copytree("other", "first", dirs_exist_ok=True)
    report = embedcache.verify("first", repair=True)
    assert not report["ok"] and "two models" in report["problems"][0]["reason"]
    with pytest.raises(StoreError, match="two models"):
        Cache("first").get(["in first"])
    assert "two models" in cli("merge", "first", code=1).err and not shard_files("shards")
    embedcache.remove("first", space=embedcache.spaces("first"))
    assert not list(Path("first").glob("*/*"))


def test_a_damaged_probe_is_reported_and_replaced():
    with mock_api() as api:
        cache_of(api).encode("a")
        flip(probe_files()[0], 3)
        assert not embedcache.verify("shards")["ok"]
        with mock_api(model=other_model) as other, pytest.raises(StoreError, match="--repair"):
            cache_of(other).encode("b")
        assert embedcache.verify("shards", repair=True)["ok"] and not other.paid
        cache_of(api).encode("b")
        assert len(probe_files()) == 1
        assert_sound("shards")


def test_the_service_answers_502_for_another_model(three_caches, caplog):
    shutil.copytree("first", "shards")
    with (
        mock_api(model=other_model) as api,
        in_thread(options={"models": [Upstream(api.url, "paid")]}) as (url, _),
    ):
        assert httpx.post(url + "/v1/embeddings", json={"input": ["a", "b"]}).status_code == 502
    assert "another model" in caplog.text and not api.paid


def test_a_vector_of_zeros_is_refused_and_the_others_are_kept():
    def flaky(texts, dim):
        return true_vectors(texts, dim) * [[text != "text 3"] for text in texts]

    with mock_api(model=flaky) as api, pytest.raises(TextError, match=r"text 3: .* zeros"):
        cache_of(api).encode(TEXTS)
    assert np.flatnonzero(~Cache("shards").contains(TEXTS)).tolist() == [3]
    with (
        mock_api(model=lambda texts, dim: np.zeros((len(texts), dim))) as api,
        pytest.raises(ModelError, match="zeros for a plain test sentence"),
    ):
        cache_of(api, "broken").encode(TEXTS)


@pytest.mark.parametrize("end", ["", "/", "/embeddings"])
def test_an_azure_deployment(end, monkeypatch):
    monkeypatch.setenv("EMBEDCACHE_UPSTREAM_KEY", "key")
    with mock_api() as api:
        api.path = "/v1/deployments/d/embeddings?api-version=2024-10-21"
        api.url += f"/deployments/d{end}?api-version=2024-10-21"
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))
    assert api.requests[0]["headers"]["api-key"] == "key"


@pytest.mark.parametrize("status", [400, 500])
def test_refused_texts_are_named_and_all_the_others_are_encoded(status, monkeypatch):
    monkeypatch.setattr(lookup, "CHUNK_TEXTS", 16)
    Path("a.txt").write_text("\n".join(TEXTS))
    refusal = status, {"retry-after-ms": 1}, {"message": "input is too large"}
    with mock_api(lambda texts: refusal if {"text 2", "text 20"} & {*texts} else None) as api:
        for _ in range(2):
            error = cli("build", "a.txt", "--upstream", api.url, "--model", "paid", code=1).err
            assert "a.txt line 3: " in error and "a.txt line 21: " in error
            assert error.count("input is too large") == 2 and "when it is back" not in error
            assert np.flatnonzero(~Cache("shards").contains(TEXTS)).tolist() == [2, 20]
        with pytest.raises(InputError, match="text 0: an API cannot encode an empty text"):
            embedcache.build(["", "after"], "shards", "paid", upstream=api.url)
    assert len(api.paid) == len(set(api.paid)) == 39


def test_a_passing_500_blames_no_text_and_a_lasting_one_is_an_outage():
    faults = iter([500, 500, 500])
    with mock_api(lambda _: next(faults, None)) as api:
        assert np.array_equal(cache_of(api).encode(["a"]), true_vectors(["a"]))
        api.fault = api.probe_fault = lambda _: 500
        api.requests.clear()
        with pytest.raises(ModelError, match="when it is back"):
            cache_of(api).encode(TEXTS)
        assert len(api.requests) == 1


@pytest.mark.parametrize(("limit", "status", "fitted"), [(32, 413, 32), (100, 400, 64)])
def test_the_size_that_fitted_is_remembered(limit, status, fitted):
    with mock_api(lambda texts: status if len(texts) > limit else None) as api:
        texts = numbered(0, 2500)
        assert np.array_equal(cache_of(api).encode(texts), true_vectors(texts))
        assert sum(len(each["input"]) > limit for each in api.requests) <= 24
        api.requests.clear()
        cache_of(api).encode(numbered(3000, 3256))
    assert {len(each["input"]) for each in api.requests} == {fitted}
    assert len(api.paid) == 2756


def test_a_bad_text_does_not_shrink_later_batches():
    with mock_api(lambda texts: 400 if "text 7" in texts else None) as api:
        with pytest.raises(TextError):
            cache_of(api).encode(TEXTS)
        cache_of(api).encode(numbered(100, 356))
    assert len(api.requests[-1]["input"]) == 256


@pytest.mark.parametrize("worked_before", [False, True])
def test_a_bad_key_or_parameter_is_not_blamed_on_a_text(worked_before):
    with mock_api() as api:
        cache = cache_of(api, dimensions=8)
        cache.encode(["a"] * worked_before)
        api.fault = api.probe_fault = lambda _: (400, {}, {"message": "API key not valid"})
        with pytest.raises(ModelError, match=r"API key not valid.*--upstream-dimensions"):
            cache.encode(numbered(0, 256))
    assert len(api.requests) + api.probes == (4 if worked_before else 1)


def test_a_rate_limit_is_outlasted_and_a_spent_quota_stops_at_once(monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    with mock_api(lambda _: (429, {}) if sum(pauses) < 61 else None) as api:
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))
        assert pauses[0] < 2
        api.fault = lambda _: (429, {}, {"message": "no", "code": "insufficient_quota"})
        api.requests.clear()
        with pytest.raises(ModelError, match="quota is spent"):
            cache_of(api).encode("new")
    assert len(api.requests) == 1


def test_a_reply_without_indexes_is_taken_in_order():
    with mock_api(lambda _: "unnumbered") as api:
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))


def test_rerank_over_an_api_takes_an_empty_text():
    with (
        mock_api(lambda texts: 400 if "bad" in texts else None) as api,
        in_thread(options={"models": [Upstream(api.url, "paid")]}) as (url, _),
    ):
        body = {"query": "a", "texts": ["", "a"], "raw_scores": True}
        ranks = httpx.post(url + "/rerank", json=body).json()
        assert "text 1" in httpx.post(url + "/rerank", json=body | {"texts": ["", "bad"]}).text
        assert httpx.post(url + "/rerank", json=body | {"texts": [""]}).is_success
    assert ranks == [{"index": 1, "score": pytest.approx(1)}, {"index": 0, "score": 0}]
