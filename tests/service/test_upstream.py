"""`build` and `Cache` in front of an API. The mock always answers in reverse order."""

import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, numbered, related_pairs, true_vectors, write_csv
from mock_api import mock_api

import embedcache
from embedcache import Cache, InputError, ModelError, TextError, Upstream
from embedcache.encoders.base import unit
from trainers import Scorer

KEY = "sk-not-for-the-disk"
TEXTS = numbered(0, 40)


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("EMBEDCACHE_UPSTREAM_KEY", KEY)


def cache_of(api, **keywords):
    return Cache("shards", Upstream(api.url, "paid", **{"dimensions": 8} | keywords))


def test_only_distinct_misses_are_paid_for_and_a_dry_run_sends_nothing():
    Path("a.txt").write_text("\n".join(TEXTS * 2))
    with mock_api() as api:
        build = ("build", "a.txt", "--upstream", api.url, "--model", "paid", "--json")
        assert cli(*build, "--dry-run").json["missing"] == 40
        assert not api.requests and not Path("shards").exists()
        assert cli(*build, "--upstream-batch", 16).json["encoded"] == 40
        assert sorted(api.paid) == sorted(TEXTS) and api.probes == 1
        assert sorted(len(each["input"]) for each in api.requests) == [8, 16, 16]
        assert cli(*build).json["cached"] == 40 and len(api.requests) == 3
        cache = Cache("shards", "paid", upstream=api.url)
        assert np.array_equal(cache.encode([*TEXTS, "new"]), true_vectors([*TEXTS, "new"]))
        cut = cache.encode(TEXTS, truncate_dim=4, normalize_embeddings=True)
        assert np.allclose(cut, unit(true_vectors(TEXTS)[:, :4])) and api.paid[40:] == ["new"]
        assert cli("search", "text 3", *build[2:]).json["hits"][0]["text"] == "text 3"


def test_the_key_goes_only_to_the_url_of_this_run(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another key")
    monkeypatch.setenv("OPENAI_ORG_ID", "another org")
    with mock_api() as api, mock_api(lambda _: (307, {"location": api.url + "/embeddings"})) as hop:
        cache = cache_of(api)
        cache.encode("a")
        headers = api.requests[0]["headers"]
        assert headers["authorization"] == f"Bearer {KEY}" and "another" not in str(headers)
        stored = b"".join(path.read_bytes() for path in Path("shards").glob("*/*"))
        assert KEY.encode() not in stored + pickle.dumps(cache) and b"127.0.0.1" not in stored
        assert np.array_equal(Cache("shards", "paid").encode("a"), true_vectors(["a"])[0])
        with pytest.raises(ModelError, match="--upstream URL --model paid"):
            Cache("shards").encode("b")
        with pytest.raises(ModelError, match="answered 307"):
            cache_of(hop).encode("b")
        assert len(api.requests) == 1
        monkeypatch.delenv("EMBEDCACHE_UPSTREAM_KEY")
        cache_of(api).encode("b")
        assert "authorization" not in api.requests[1]["headers"]


def test_retries_honour_retry_after_and_outlast_errors_and_time_outs():
    faults = iter([(429, {"retry-after": 1}), 502, 503, None, "slow"])
    with mock_api(lambda _: next(faults, None)) as api:
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))
        assert api.requests[1]["time"] - api.requests[0]["time"] >= 1
        assert np.array_equal(cache_of(api, timeout=0.3).encode(["b"]), true_vectors(["b"]))
    assert api.paid == [*TEXTS, "b"]


def test_requests_go_out_together_and_within_the_token_limit():
    together = threading.Barrier(4, timeout=30)
    texts = [f"{number} " + "é" * 70_000 for number in range(8)]
    with mock_api(lambda _: str(together.wait())) as api:
        assert np.array_equal(cache_of(api).encode(texts), true_vectors(texts))
    assert [len(each["input"]) for each in api.requests] == [2] * 4


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (503, "answered 503"),
        (429, "quota"),
        (401, "EMBEDCACHE_UPSTREAM_KEY"),
        ("slow", "timed out"),
        ("short", "one finite vector for each"),
        ("renumbered", "one finite vector for each"),
    ],
)
def test_what_was_paid_for_before_a_failure_is_kept(fault, words):
    with mock_api(lambda texts: fault if "text 0" in texts else None) as api:
        timeout = 0.5 if fault == "slow" else 30
        with pytest.raises(ModelError, match=words) as caught:
            cache_of(api, batch_size=10, retries=1, timeout=timeout).encode(TEXTS)
        assert KEY not in str(caught.value) and "text 0" not in str(caught.value)
        assert Cache("shards").contains(TEXTS).tolist() == [False] * 10 + [True] * 30
        api.fault, api.paid = lambda _: None, []
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))
        assert api.paid == TEXTS[:10]


def test_a_refused_text_is_named_and_a_refused_size_is_halved():
    with mock_api(lambda texts: 413 if len(texts) > 12 else 400 if "bad" in texts else None) as api:
        assert np.array_equal(cache_of(api).encode(TEXTS), true_vectors(TEXTS))
        with pytest.raises(TextError, match=r"text 2: paid at .* refused it \(400") as caught:
            cache_of(api).encode(["a", "b", "bad", "c"])
        assert KEY not in str(caught.value)
        with pytest.raises(InputError, match="text 1: an API cannot encode an empty text"):
            embedcache.build(["d", ""], "shards", "paid", upstream=api.url)
    assert len(api.paid) == len(set(api.paid))


def test_a_changed_width_is_refused_until_the_version_is_raised():
    with mock_api() as api:
        first = cache_of(api, dimensions=None)
        first.encode("a")
        api.dim = 6
        with pytest.raises(ModelError, match=r"6 dimensions, not 8.*--upstream-version"):
            cache_of(api, dimensions=None).encode("b")
        assert not first.contains(["b"]).any()
        assert cache_of(api, dimensions=None, version="2").encode("a").shape == (6,)
        assert cache_of(api, dimensions=3).encode("a").shape == (3,)
        assert api.requests[-1]["dimensions"] == 3 and "dimensions" not in api.requests[0]
    assert len(embedcache.spaces("shards")) == 3


def test_the_trainers_read_such_a_space():
    write_csv("train.csv", related_pairs(60, seed=1))
    with mock_api() as api:
        cli("build", "train.csv", "--upstream", api.url, "--model", "paid")
        cli("train", "linear", "--train", "train.csv", "--model", "paid", "--out", "run")
        cli("predict", "run", "train.csv", "--out", "predictions.csv")
        paid = len(api.paid)
        assert Scorer.load("run", model=Upstream(api.url, "paid")).score([("a", "b")]).shape == (1,)
        assert sorted(api.paid[paid:]) == ["a", "b"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--upstream", "http://127.0.0.1/v1"], "pass --model"),
        (["--upstream", "127.0.0.1/v1", "--model", "m"], "base URL"),
        (["--upstream", "http://me:secret@127.0.0.1/v1", "--model", "m"], "no password"),
        (["--upstream-version", "2"], "add --upstream URL"),
    ],
)
def test_wrong_calls(flags, words):
    error = cli("build", "-", "--dry-run", *flags, code=2).err
    assert words in error and "secret" not in error
