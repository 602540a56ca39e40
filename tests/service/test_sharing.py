"""A service that a team shares: paid APIs, callers' texts, limits and fairness."""

import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
from helpers import (
    assert_sound,
    cli,
    hashed_cache,
    hasher,
    numbered,
    shard_files,
    true_vectors,
    wait_for,
    write_csv,
)
from mock_api import as_a_new_process, mock_api
from servers import command, in_process, in_thread

import embedcache
from embedcache import Cache, Client, Upstream
from embedcache.encoders.base import unit
from embedcache.service.corpus import Corpus
from embedcache.store import lock
from embedcache.tables import Row

KILLED_AT_A_DELETION = """
import itertools, os, signal, sys
from embedcache.commands.main import main
from embedcache.service import lanes

def kill(event, arguments, deletions=itertools.count(1)):
    if event == "os.remove" and str(arguments[0]).endswith(".h5") and next(deletions) == {}:
        os.kill(os.getpid(), signal.SIGKILL)

lanes.FLUSH_SECONDS = 0.02
sys.addaudithook(kill)
main()
"""


def metric(url, name):
    return float(
        re.search(rf"(?m)^embedcache_{name}_total (.*)", httpx.get(url + "/metrics").text)[1]
    )


def size():
    return sum(space["bytes"] for space in embedcache.info("shards")["spaces"])


def test_many_clients_pay_for_each_text_once_and_a_second_run_for_none():
    def ask(number):
        texts = numbered(3 * number, 3 * number + 20)
        return np.array_equal(client.encode(texts), true_vectors(texts))

    with mock_api() as api:
        for paid_tokens in (2 * 113, 0):
            with in_process("--upstream", api.url, "--model", "paid") as url:
                with Client(url) as client, ThreadPoolExecutor(32) as pool:
                    assert all(pool.map(ask, range(32)))
                total = metric(url, "tokens_saved") + metric(url, "tokens_encoded")
                assert metric(url, "tokens_encoded") == paid_tokens
                assert total == pytest.approx(32 * 20 * 2, rel=0.05)
            as_a_new_process()
            assert sorted(api.paid) == sorted(numbered(0, 113))


def test_an_upstreams_failure_is_told_in_each_protocols_form(caplog):
    hashed = mock_api(lambda texts: 400 if "bad" in texts else 503 if "down" in texts else None)
    with hashed as api:
        model = Upstream(api.url, "paid", dimensions=8, retries=0)
        with in_thread(options={"models": [model]}) as (url, _):
            answer = httpx.post(url + "/embed", json={"inputs": ["down", "a", "b"]})
            assert (answer.status_code, answer.json()["error_type"]) == (424, "backend")
            assert len(api.requests) == 1
            assert httpx.post(url + "/embeddings", json={"input": "down"}).status_code == 502
            answer = httpx.post(url + "/v1/embeddings", json={"input": ["a", "bad"]})
            assert answer.status_code == 400 and "text 1" in answer.text
    assert "answered 503" in caplog.text and "down" not in caplog.text


def test_our_own_service_can_be_the_upstream():
    with in_thread(inputs=16) as (url, service):
        vectors = Cache("mine", "hasher", upstream=url).encode(numbered(0, 50))
        assert np.allclose(vectors, unit(true_vectors(numbered(0, 50))))
        assert service.metrics.encoded == 51


def test_search_returns_only_the_corpus_with_its_ids_and_columns(corpus, prompt_commits):
    rows = [("a", "ban kol", "faq"), ("b", "mis tut", "blog"), ("c", "ban kol", "wiki")]
    write_csv("corpus.csv", rows, ("id", "text", "source"))
    words = ("--model", corpus / "words")
    with in_process(*words, "--corpus", "corpus.csv", "--column", "text") as url:
        Client(url).encode("ban kol ban kol")
        wait_for(lambda: Cache("shards").contains(["ban kol ban kol"]).all())
        hits = httpx.post(url + "/search", json={"query": "ban kol ban kol"}).json()["hits"]
    assert [(hit["text"], hit["ids"]) for hit in hits] == [
        ("ban kol", ["a", "c"]),
        ("mis tut", ["b"]),
    ]
    assert hits[0]["columns"] == [
        dict(zip(("id", "text", "source"), rows[n], strict=True)) for n in (0, 2)
    ]
    Path("new.txt").write_text("not cached")
    assert "embedcache build" in cli("serve", "--read-only", "--corpus", "new.txt", code=1).err


def test_eviction_keeps_the_size_the_newest_and_the_corpus(prompt_commits):
    cells = {"day": date(2020, 1, 2), "serial": 10**20}
    corpus = Corpus([Row(("the corpus",), "line 1", cells=cells)])
    with (
        in_thread(options={"corpus": corpus}, cache_bytes=100_000, evict=True) as (url, service),
        Client(url) as client,
    ):
        for start in range(0, 2400, 200):
            texts = numbered(start, start + 200)
            assert np.array_equal(client.encode(texts), true_vectors(texts))
        [hit] = httpx.post(url + "/search", json={"query": "a"}).json()["hits"]
        assert hit["columns"] == [{"day": "2020-01-02", "serial": str(10**20)}]
        assert service.metrics.evicted > 0
    assert size() <= 100_000 and Cache("shards").contains(["the corpus", *texts]).all()
    assert not Cache("shards").contains(numbered(0, 200)).any()
    assert_sound("shards")


@pytest.mark.parametrize("callers", ["vectors", "texts"])
def test_eviction_spares_all_that_the_operator_added_and_is_logged(callers, caplog, prompt_commits):
    caplog.set_level("INFO", "embedcache")
    other, own = Cache("shards", hasher(version="other")), hashed_cache("shards")
    other.encode(numbered(0, 500)), own.encode(numbered(0, 500))
    serving = in_thread(options={"callers": callers}, cache_bytes=200_000, evict=True)
    with serving as (url, service), Client(url) as client:
        client.encode(sent_first := ["sent, then built", "only sent"])
        wait_for(lambda: own.contains(sent_first).all())
        own.encode(sent_first[0])
        for start in range(0, 3000, 200):
            client.encode(newest := numbered(start, start + 200))
    assert other.contains(numbered(0, 500)).all() and size() <= 200_000
    assert own.contains([*numbered(0, 500), sent_first[0], *newest]).all()
    assert not own.contains([sent_first[1], *numbered(500, 700)]).any()
    logged = re.findall(rf"Evicted the ([\d,]+) .* {service.find(None).space.id}", caplog.text)
    assert sum(int(count.replace(",", "")) for count in logged) == service.metrics.evicted > 0


def test_nothing_is_evicted_once_another_space_has_taken_the_room(prompt_commits):
    hashed_cache("shards").encode(numbered(0, 100))
    with in_thread(cache_bytes=60_000, evict=True) as (url, _), Client(url) as client:
        Cache("shards", hasher(version="other")).encode(numbered(0, 1000))
        for start in (1000, 2000):
            assert client.encode(numbered(start, start + 900)).shape == (900, 8)
    assert hashed_cache("shards").contains(numbered(0, 100)).all()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--max-size", "1MB"], "name those to serve"),
        (["--max-size", "1MB", "--read-only"], "contradict"),
        (["--max-size", "1MB", "--no-keep"], "contradict"),
        (["--max-size", "70kB", "--dim", "4"], "leaves no room"),
        (["--max-size", "1MB", "--dim", "4"], "needs a model"),
        (["--max-size", "1MB", "--space", ""], "--space is empty"),
    ],
)
def test_an_empty_or_wrong_choice_stops_an_evicting_service(flags, words):
    hashed_cache("shards").encode(numbered(0, 1000), truncate_dim=4)
    Cache("shards", hasher(version="other")).encode(numbered(0, 1000))
    before = shard_files("shards")
    assert words in cli("serve", "--port", 0, "--evict", *flags, code=2).err
    assert shard_files("shards") == before


def test_sigkill_during_eviction_needs_no_repair():
    with mock_api() as api:
        flags = ("--upstream", api.url, "--model", "paid", "--max-size", "80kB", "--evict")
        for attempt, deletions in enumerate((1, 4)):
            program = ("-c", KILLED_AT_A_DELETION.format(deletions))
            with (
                command(*flags, program=program) as (url, _),
                Client(url, retries=0, batch_size=200) as client,
                pytest.raises(embedcache.EmbedcacheError, match="no answer"),
            ):
                client.encode(numbered(20_000 * attempt, 20_000 * (attempt + 1)))
            assert_sound("shards")
    cache = Cache("shards")
    held = [text for text, hit in zip(api.paid, cache.contains(api.paid), strict=True) if hit]
    assert held and np.array_equal(cache.get(held), true_vectors(held))
    assert embedcache.prune("shards", max_size=80_000)["bytes_after"] <= 80_000


def test_a_removal_straight_after_the_answer_finds_the_text(monkeypatch, caplog):
    with in_thread() as (url, _), Client(url) as client:
        client.encode("secret")
        assert embedcache.remove("shards", texts=["secret"])["removed"] == 1
        with pytest.raises(embedcache.MissingVectors):
            client.get("secret")
        monkeypatch.setattr(lock, "_WRITER_SECONDS", 0)
        client.encode("another")
        embedcache.remove("shards", texts=["another"])
        assert "not sure" in caplog.text
    assert not any(b"secret" in path.read_bytes() for path in shard_files("shards"))
    assert not list(Path("shards").glob(".*-*"))


def test_a_removal_waits_for_a_text_that_is_still_being_encoded(monkeypatch, caplog):
    gate, entered = threading.Event(), threading.Event()
    hashed_cache("shards").encode("another")

    def slow(texts):
        entered.set()
        assert gate.wait(60)
        return true_vectors(texts)

    with in_thread(slow) as (url, _), ThreadPoolExecutor(1) as pool:
        pool.submit(Client(url).encode, "secret")
        assert entered.wait(60)
        with monkeypatch.context() as patch:
            patch.setattr(lock, "_WRITER_SECONDS", 1.2)
            assert embedcache.remove("shards", texts=["secret"])["removed"] == 0
        assert "not sure" in caplog.text
        threading.Timer(0.3, gate.set).start()
        assert embedcache.remove("shards", texts=["secret"])["removed"] == 1
    assert not Cache("shards").contains(["secret"]).any()


def test_a_short_text_goes_before_long_ones_and_the_queue_is_bounded_by_size():
    gate, batches = threading.Event(), []

    def slow(texts):
        batches.append([text[:5] for text in texts])
        assert gate.wait(60)
        return true_vectors(texts)

    def send(name, count=8, length=1_000_000):
        texts = [f"{name}{number}".ljust(length) for number in range(count)]
        return httpx.post(url + "/embed", json={"inputs": texts}, timeout=60).status_code

    with in_thread(slow) as (url, service), ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(send, name) for name in "abcd"]
        wait_for(lambda: service.metrics.misses == 32)
        assert send("e") == 429
        calls.append(pool.submit(send, "word", 1, 5))
        wait_for(lambda: service.metrics.misses == 41)
        gate.set()
        assert [call.result() for call in calls] == [200] * 5
    assert batches[1] == ["word0"] and max(map(len, batches)) == 1


def test_a_large_request_shares_each_batch_with_later_ones():
    gate, batches = threading.Event(), []

    def slow(texts):
        batches.append(texts)
        assert gate.wait(60)
        return true_vectors(texts)

    with in_thread(slow) as (url, service), ThreadPoolExecutor(2) as pool:
        pool.submit(Client(url, batch_size=2000).encode, numbered(0, 2000))
        wait_for(lambda: batches)
        pool.submit(Client(url).encode, ["word", "text 1999"])
        wait_for(lambda: service.metrics.misses == 2002)
        gate.set()
    assert {"word", "text 1999"} <= {*batches[1]} and sum(map(len, batches)) == 2001


def test_hits_pass_a_search_that_is_busy(monkeypatch):
    hashed_cache("shards").encode("hit")
    gate, entered = threading.Event(), threading.Event()
    monkeypatch.setattr(embedcache.Index, "update", lambda _: entered.set() or gate.wait(60))
    with in_thread() as (url, _), ThreadPoolExecutor(40) as pool, httpx.Client() as http:
        for _ in range(40):
            pool.submit(http.post, url + "/search", json={"query": "hit"})
        assert entered.wait(60)
        with Client(url, timeout=20, retries=0) as client:
            assert np.array_equal(client.encode(["hit", "miss"]), true_vectors(["hit", "miss"]))
        gate.set()


def test_sigterm_drops_a_stalled_client_quietly(corpus):
    with (
        command("--model", corpus / "words") as (url, process),
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as stalled,
    ):
        stalled.sendall(b'POST /embed HTTP/1.1\r\nhost: a\r\ncontent-length: 99\r\n\r\n{"in')
        httpx.get(url + "/health"), time.sleep(0.1)
        process.terminate()
        assert process.wait(10) == 0 and process.stderr.read() == ""


def test_sigterm_does_not_wait_for_an_upstream_that_hangs():
    impatient = (
        "from embedcache.service import app, state; "
        "app._GRACE_SECONDS = state._LAST_BATCH_SECONDS = 0.1; "
        "from embedcache.commands.main import main; main()"
    )
    gate = threading.Event()
    with mock_api(lambda _: str(gate.wait(60))) as api, ThreadPoolExecutor(1) as pool:
        flags = ("--upstream", api.url, "--model", "paid", "--upstream-dimensions", 8)
        with command(*flags, program=("-c", impatient)) as (url, process):
            call = pool.submit(httpx.post, url + "/embed", json={"inputs": "a"}, timeout=60)
            wait_for(lambda: api.requests)
            process.terminate()
            assert process.wait(20) == 0 and process.stderr.read() == ""
        gate.set()
    assert call.result().status_code == 503


def test_truncation_is_marked_counted_and_can_be_refused(bert):
    texts = ["ban", "ban " * 40, "kol " * 40]
    with in_thread(options={"models": [bert]}) as (url, _):
        for _ in ("miss", "hit"):
            answer = httpx.post(url + "/v1/embeddings", json={"input": texts})
            assert answer.headers["x-truncated-texts"] == "2"
        assert "x-truncated-texts" not in httpx.post(url + "/embed", json={"inputs": "ban"}).headers
        assert metric(url, "truncated") == 4
    with in_thread(options={"models": [bert]}, auto_truncate=False) as (url, _):
        with pytest.raises(openai.BadRequestError, match="more than 32 tokens"):
            openai.OpenAI(base_url=url, api_key="none").embeddings.create(
                model=str(bert), input=texts
            )
        assert httpx.post(url + "/embed", json={"inputs": texts}).status_code == 413
        assert httpx.post(url + "/embed", json={"inputs": texts, "truncate": True}).is_success
