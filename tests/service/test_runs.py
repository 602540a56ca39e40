"""A trained run behind /score, /rerank and /predict, and behind `search --run`."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import labelled
import numpy as np
import pytest
from helpers import cli, read_csv, shard_files, true_vectors, wait_for
from servers import in_process, in_thread

import trainers
from embedcache import Cache
from embedcache.encoders import model as models
from embedcache.encoders.base import unit
from embedcache.errors import StoreError
from embedcache.service.runs import ServedRun
from embedcache.store.space import SpaceStore
from trainers import Scorer

QUERY, TEXTS = "ban kol mis tut", ["sar ren", "ban kol mis", "ban sal"]


@contextmanager
def serving(run, models=(), **limits):
    served = ServedRun(Scorer.load(run, "shards", device="cpu", mmap=False))
    with (
        in_thread(options={"run": served, "models": models}, **limits) as (url, service),
        httpx.Client(base_url=url, timeout=60) as http,
    ):
        yield http, service


@pytest.fixture
def cached_pairs(corpus):
    shutil.copytree(corpus / "shards", "shards")
    return [[row["text_a"], row["text_b"]] for row in read_csv(corpus / "train.csv")]


def scores_of(run, pairs):
    return Scorer.load(run, keep=False).score(pairs)


def test_only_misses_count_against_the_queue(run, cached_pairs):
    pairs = [*cached_pairs, ["new one", "new two"]]
    with serving(run, queue=2) as (http, _):
        scores = http.post("/score", json={"pairs": pairs}).json()["scores"]
        assert http.post("/score", json={"pairs": [["a", "b"], ["c", "d"]]}).status_code == 429
        assert http.post("/score", json={"pairs": pairs, "group": "x" * 100_000}).status_code == 400
    assert scores == pytest.approx(scores_of(run, pairs), abs=1e-4)
    assert Cache("shards").contains(pairs[-1]).all()


def test_scoring_goes_on_with_a_full_disk(run, cached_pairs, monkeypatch):
    def full(*_):
        raise StoreError("No space left on device")

    monkeypatch.setattr(SpaceStore, "write", full)
    monkeypatch.setattr("embedcache.service.lanes.FLUSH_SECONDS", 0)
    with serving(run) as (http, _):
        for text in TEXTS:
            scores = http.post("/score", json={"pairs": [[QUERY, text]]}).json()["scores"]
            assert scores == pytest.approx(scores_of(run, [(QUERY, text)]), abs=1e-4)


def test_a_run_and_the_same_model_load_it_once(run, bert, cached_pairs, monkeypatch):
    loads, real = [], models.load_encoder
    monkeypatch.setattr(models, "load_encoder", lambda *given: loads.append(given) or real(*given))
    with serving(run, [bert]) as (http, service):
        assert http.post("/score", json={"pairs": [TEXTS[:2]]}).is_success
        assert http.post("/embed", json={"inputs": TEXTS}).is_success
        assert (len(loads), service.metrics.encoded) == (1, 3)


def test_no_keep_leaves_the_disk_as_it_was(run, cached_pairs):
    before = sorted(Path().rglob("*"))
    with in_process("--run", run, "--no-keep") as url:
        for path, body in [
            ("/score", {"pairs": [TEXTS[:2]]}),
            ("/embed", {"inputs": TEXTS}),
            ("/rerank", {"query": QUERY, "texts": TEXTS}),
            ("/search", {"query": QUERY}),
        ]:
            assert httpx.post(url + path, json=body, timeout=60).is_success
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("flags", [[], ["--shards", "shards"], ["--keep-texts"]])
def test_a_bundle_stores_only_in_a_cache_that_it_is_given(run, corpus, cached_pairs, flags):
    cli("bundle", run, "--out", "shipped")
    before = shard_files("shards"), shard_files(corpus / "shards")
    cli("search", QUERY, "--run", "shipped")
    with in_process("--run", "shipped", *flags) as url:
        assert httpx.post(url + "/score", json={"pairs": [TEXTS[:2]]}, timeout=60).is_success
        assert httpx.post(url + "/rerank", json={"query": QUERY, "texts": TEXTS}).is_success
    assert Cache("shards").contains(TEXTS).all() == bool(flags)
    assert flags or (shard_files("shards"), shard_files(corpus / "shards")) == before


def test_rerank_by_the_run(run, cached_pairs):
    true = scores_of(run, [(QUERY, text) for text in TEXTS])
    with serving(run) as (http, _):
        body = {"query": QUERY, "texts": TEXTS}
        raw = http.post("/rerank", json=body | {"raw_scores": True, "return_text": True}).json()
        scaled = http.post("/rerank", json=body).json()
        long = http.post("/rerank", json=body | {"query": "ban " * 40, "truncate": False})
        bad = http.post("/rerank", json={"query": QUERY, "texts": []})
    assert raw == [
        {"index": i, "score": pytest.approx(true[i], abs=1e-4), "text": TEXTS[i]}
        for i in np.argsort(-true)
    ]
    assert [(each["index"], 0 <= each["score"] <= 1, len(each)) for each in scaled] == [
        (each["index"], True, 2) for each in raw
    ]
    assert (long.status_code, bad.status_code, bad.json()["error_type"]) == (413, 422, "validation")
    assert Cache("shards").contains([QUERY, *TEXTS]).tolist() == [False, True, True, True]


def test_rerank_by_cosine():
    true = unit(true_vectors(TEXTS)) @ unit(true_vectors([QUERY]))[0]
    with in_thread() as (url, _):
        for raw, wanted in ((True, true), (False, (true + 1) / 2)):
            body = {"query": QUERY, "texts": TEXTS, "raw_scores": raw}
            assert httpx.post(url + "/rerank", json=body).json() == [
                {"index": i, "score": pytest.approx(wanted[i], abs=1e-6)} for i in np.argsort(-true)
            ]


def test_a_failing_model_is_a_424_on_rerank_and_still_a_500_on_embed():
    with in_thread(lambda _: 1 / 0) as (url, _):
        failed = httpx.post(url + "/rerank", json={"query": QUERY, "texts": TEXTS})
        assert (failed.status_code, failed.json()["error_type"]) == (424, "backend")
        assert httpx.post(url + "/embed", json={"inputs": TEXTS}).status_code == 500


def test_a_cached_score_passes_busy_searches_and_a_busy_encoder(run, bert, cached_pairs):
    gate = threading.Event()
    with serving(run, [bert]) as (http, service):
        for thread in (service.search_thread, service.queue.thread):
            thread.submit(gate.wait, 60)
        with ThreadPoolExecutor(9) as pool:
            query, hits = {"query": cached_pairs[0][0]}, service.metrics.hits
            calls = [pool.submit(http.post, "/search", json=query) for _ in range(8)]
            calls.append(pool.submit(http.post, "/score", json={"pairs": [["new", "texts"]]}))
            wait_for(lambda: service.metrics.hits == hits + 8 and service.metrics.misses)
            assert http.post("/score", json={"pairs": cached_pairs[:2]}, timeout=20).is_success
            assert not any(call.done() for call in calls)
            gate.set()
        assert all(call.result().is_success for call in calls)


def test_search_reorders_its_hits_by_a_run(run, cached_pairs):
    plain = cli("search", QUERY, "-k", 20, "--json").json["hits"]
    true = scores_of(run, [(QUERY, hit["text"]) for hit in plain])
    hits = cli("search", QUERY, "-k", 5, "--candidates", 20, "--run", run, "--json").json["hits"]
    assert [(hit["text"], hit["cosine"], hit["score"]) for hit in hits] == [
        (plain[i]["text"], plain[i]["score"], pytest.approx(true[i], abs=1e-4))
        for i in np.argsort(-true)[:5]
    ]
    assert not Cache("shards").contains([QUERY]).any()


def classifier(bert, rows):
    return trainers.train("linear", rows, model=bert, shards="shards", encode_missing=True)["run"]


@pytest.mark.parametrize("task", ["class", "multilabel"])
def test_score_and_predict_classify_single_texts(bert, task):
    run = classifier(bert, labelled.texts(60, 1, task))
    scorer = Scorer.load(run, keep=False)
    shares = scorer.probabilities(TEXTS)
    with serving(run) as (http, _):
        scored = http.post("/score", json={"texts": TEXTS}).json()
        one = http.post("/predict", json={"inputs": TEXTS[0]}).json()
        batch = http.post("/predict", json={"inputs": [[text] for text in TEXTS]}).json()
        raw = http.post("/predict", json={"inputs": TEXTS[0], "raw_scores": True}).json()
        assert "only texts" in http.post("/score", json={"pairs": [TEXTS[:2]]}).text
        assert http.post("/rerank", json={"query": QUERY, "texts": TEXTS}).status_code == 424
        for inputs in (TEXTS[:2], TEXTS, [], [[]], [1], ["a", ["b"]], "", None):
            refused = http.post("/predict", json={"inputs": inputs})
            assert refused.status_code == 422 and refused.json().keys() == {"error", "error_type"}
    assert scored["predictions"] == scorer.predict(TEXTS) and scored["classes"] == scorer.classes
    assert np.allclose(scored["probabilities"], shares, atol=1e-4)
    for answer, row in zip([one, *batch], shares[[0, 0, 1, 2]], strict=True):
        assert [each["label"] for each in answer] == [scorer.classes[at] for at in np.argsort(-row)]
        assert [each["score"] for each in answer] == pytest.approx(sorted(row)[::-1], abs=1e-4)
    odds = np.exp(raw[0]["score"])
    assert (odds if task == "class" else odds / (1 + odds)) == pytest.approx(one[0]["score"])


def test_two_classes_of_pairs_are_predicted_and_rank_by_the_second(bert):
    run = classifier(bert, labelled.pairs(60, 1))
    pairs = [[QUERY, text] for text in TEXTS]
    expected = scores_of(run, pairs)
    with serving(run) as (http, _):
        scores = http.post("/score", json={"pairs": pairs}).json()["scores"]
        one = http.post("/predict", json={"inputs": pairs[0]}).json()
        ranked = http.post("/rerank", json={"query": QUERY, "texts": TEXTS}).json()
        assert http.post("/predict", json={"inputs": QUERY}).status_code == 422
        assert http.post("/predict", json={"inputs": [QUERY, ""]}).is_success
    assert scores == pytest.approx(expected, abs=1e-4)
    assert {x["label"]: x["score"] for x in one}["yes"] == pytest.approx(expected[0], abs=1e-4)
    assert [each["index"] for each in ranked] == np.argsort(-expected).tolist()


def test_predict_needs_a_run_with_classes(run, cached_pairs):
    with serving(run) as (http, _):
        assert http.post("/predict", json={"inputs": cached_pairs[0]}).status_code == 424


def test_a_run_with_fields_takes_them_by_name(bert):
    rows = [
        row | {"body": f"ban kol {n}" if n else None, "age": n}
        for n, row in enumerate(labelled.texts(30, 1))
    ]
    given = {"model": bert, "encode_missing": True, "settings": {"holdout": 0}}
    run = trainers.train("linear", rows, fields=["body", "age"], **given)["run"]
    asked = [rows[0], rows[1] | {"body": "a new body"}]
    texts, fields = (
        [x["text"] for x in asked],
        [{"age": x["age"], "body": x["body"]} for x in asked],
    )
    with serving(run) as (http, _):
        reply = http.post("/score", json={"texts": texts, "fields": fields}).json()
        for wrong in (None, [{"age": 1}] * 2, fields[:1], [{"age": "old", "body": None}] * 2):
            assert http.post("/score", json={"texts": texts, "fields": wrong}).status_code == 400
        assert "body, age" in http.post("/predict", json={"inputs": "a"}).text
    assert np.allclose(reply["probabilities"], Scorer.load(run).probabilities(asked), atol=1e-4)
