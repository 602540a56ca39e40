"""Callers are kept apart: their vectors are cached, but never their texts, and none is searched."""

import shutil
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from helpers import assert_sound, cli, hashed_cache, hasher, numbered, shard_files, true_vectors
from servers import command, in_thread

import embedcache
from embedcache import Cache, Client, Index, StoreError, lookup
from embedcache.service.corpus import Corpus
from embedcache.store.space import SpaceStore
from embedcache.tables import Row

SENT = ["secret one", "secret two"]


def on_disk(text, folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return any(text.encode() in path.read_bytes() for path in files)


def send(texts=SENT, **options):
    with in_thread(options=options) as (url, _), Client(url) as client:
        client.encode(texts)


def searchable(folder="shards"):
    return [hit.text for hit in Index(hashed_cache(folder)).search("query", 1000)[0]]


def served_hits(url):
    hits = httpx.post(url + "/search", json={"query": SENT[0], "k": 1000}).json()["hits"]
    return [hit["text"] for hit in hits]


def test_no_route_leaves_a_callers_text_in_a_file_a_log_or_another_reply(run, corpus):
    shutil.copytree(corpus / "shards", "shards")
    before = embedcache.info("shards")["spaces"][0]["vectors"]
    similarity = {"source_sentence": "secret query", "sentences": ["secret 8"]}
    calls = {
        "/v1/embeddings": {"input": "secret 1"},
        "/embed": {"inputs": "secret 2"},
        "/vectors": {"texts": ["secret 3"]},
        "/score": {"pairs": [["secret 4", "secret 5"]], "group": "secret"},
        "/rerank": {"query": "secret query", "texts": ["secret 6", "secret 7"]},
        "/similarity": {"inputs": similarity},
        "/tokenize": {"inputs": "secret 9"},
        "/search": {"query": "secret query"},
    }
    with command("--run", run) as (url, process), httpx.Client(base_url=url, timeout=60) as http:
        for path, body in calls.items():
            assert http.post(path, json=body).is_success
            assert "secret" not in http.post(path, json={key: {"secret": 1} for key in body}).text
        assert "secret" not in http.get("/secret").text + http.get("/metrics").text
        process.terminate()
        assert "secret" not in process.greeting + "".join(process.communicate())
    assert not on_disk("secret")
    assert Cache("shards").contains([f"secret {number}" for number in range(1, 9)]).all()
    assert cli("index", "--json").json["vectors"] == before


@pytest.mark.parametrize("keep_texts", [True, False])
def test_search_answers_only_from_what_the_operator_built(keep_texts, prompt_commits):
    send()
    with in_thread() as (url, service):
        assert served_hits(url) == []
        assert "only the vectors of a service's callers" in cli("index", code=1).err
        hashed_cache("shards", keep_texts=keep_texts).encode("built")
        for _ in ("before", "after"):
            assert served_hits(url) == ["built" if keep_texts else None]
            embedcache.compact("shards")
        assert np.array_equal(Client(url).encode(SENT), true_vectors(SENT))
        assert service.metrics.encoded == 0
    hashed_cache("shards").encode("built later")
    assert on_disk("built later") == keep_texts and not on_disk("secret")


@pytest.mark.parametrize(
    "add",
    [
        lambda model: embedcache.build(SENT[:1], "shards", model),
        lambda model: Cache("shards", model).encode(SENT[0]),
        lambda model: Index(Cache("shards", model)).duplicates(SENT[:1]),
        lambda model: send(["built"], models=[model], corpus=Corpus([Row((SENT[0],), "line 1")])),
        lambda model: send(SENT[:1], models=[model], callers="texts"),
    ],
    ids=["build", "encode", "duplicates", "corpus", "keep-texts"],
)
def test_a_text_that_the_operator_adds_later_becomes_searchable_without_encoding(add):
    hashed_cache("shards").encode("built")
    send()
    assert searchable() == ["built"]
    add(hasher(encoded := []))
    files = shard_files("shards")
    add(hasher(encoded))
    assert not encoded and shard_files("shards") == files
    for _ in ("before", "after"):
        assert sorted(searchable()) == ["built", SENT[0]]
        embedcache.compact("shards")
    assert np.array_equal(Cache("shards").get(SENT), true_vectors(SENT))
    assert embedcache.info("shards")["spaces"][0]["vectors"] == 3 and not on_disk(SENT[1])
    assert_sound("shards")


def test_reading_and_counting_store_no_text(monkeypatch, caplog):
    send()
    cache, files = hashed_cache("shards"), shard_files("shards")
    cache.get(SENT), cache.encode(SENT, keep=False)
    assert embedcache.build(SENT, "shards", hasher(), dry_run=True).cached == 2
    assert embedcache.verify("shards", covers=SENT)["ok"]
    assert shard_files("shards") == files

    def read_only(*_):
        raise StoreError("Read-only file system")

    monkeypatch.setattr(SpaceStore, "write", read_only)
    assert np.array_equal(cache.encode(SENT), true_vectors(SENT))
    assert "stay out of search" in caplog.text


def test_merge_export_and_copying_keep_callers_apart():
    hashed_cache("shards").encode("built")
    send()
    embedcache.export(["built", *SENT], "exported", "shards")
    embedcache.merge("shards", "merged")
    for folder in ("exported", "merged"):
        assert searchable(folder) == ["built"] and Cache(folder).contains(SENT).all()
    assert embedcache.merge("shards", "merged")["added"] == 0 and not on_disk("secret")
    hashed_cache("other").encode(SENT[0])
    embedcache.merge("other", "merged")
    shutil.copytree("other", "exported", dirs_exist_ok=True)
    embedcache.merge("shards", "other")
    for folder in ("exported", "merged", "other"):
        embedcache.compact(folder)
        assert sorted(searchable(folder)) == ["built", SENT[0]]


def test_a_callers_vector_ages_as_any_other():
    hashed_cache("shards").encode(numbered(0, 100))
    send()
    assert embedcache.prune("shards", older_than=timedelta(hours=1))["removed"] == 0
    embedcache.prune("shards", max_size=embedcache.info("shards")["spaces"][0]["bytes"] * 2 // 3)
    assert Cache("shards").contains(SENT).all() and 0 < len(searchable()) < 100


def test_a_text_is_as_old_as_its_build_though_a_caller_sent_it_earlier(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("embedcache.store.space.time", SimpleNamespace(time_ns=lambda: 1))
        send()
    hashed_cache("shards").encode(SENT[0])
    embedcache.prune("shards", older_than=timedelta(days=30))
    assert Cache("shards").contains(SENT).tolist() == [True, False]


def test_the_operator_can_ask_for_callers_texts(caplog):
    send(callers="texts")
    assert "any caller can find it with /search" in caplog.text
    assert sorted(searchable()) == SENT
    assert "contradict" in cli("serve", "--keep-texts", "--no-keep", code=2).err


@pytest.mark.parametrize("flags", [{"normalize": True}, {"dim": 4}, {"store_dtype": "fp16"}])
def test_what_is_derived_from_a_space_without_texts_has_none(flags):
    embedcache.build(SENT, "shards", hasher(), keep_texts=False)
    embedcache.build([*SENT, "secret three"], "shards", hasher(), **flags)
    hashed_cache("shards", **flags).encode("secret four")
    spaces = embedcache.spaces("shards")
    assert [lookup.keeps_texts("shards", space) for space in spaces] == [False, False]
    assert not on_disk("secret")


def test_a_cache_without_texts_stores_none_under_another_prompt():
    embedcache.build(["built"], "shards", hasher(), keep_texts=False)
    hashed_cache("shards").encode(SENT, prompt="query: ")
    assert len(embedcache.spaces("shards")) == 2 and not on_disk("secret")


@pytest.mark.parametrize("keep_texts", [True, False])
@pytest.mark.parametrize(
    "erase",
    [partial(embedcache.prune, max_size=0), partial(embedcache.remove, texts=["built"])],
    ids=["prune", "remove"],
)
def test_a_space_that_was_emptied_still_knows_whether_it_keeps_texts(erase, keep_texts):
    embedcache.build(["built"], "shards", hasher(), keep_texts=keep_texts)
    assert erase("shards")["removed"] == 1
    hashed_cache("shards").encode(SENT)
    assert on_disk("secret") == keep_texts
    embedcache.remove("shards", space=embedcache.spaces("shards"))
    assert not list(Path("shards").glob("*/"))


def test_a_row_without_its_text_gives_none_to_a_space_that_has_others():
    plain, cut = hashed_cache("shards"), hashed_cache("shards", dim=4)
    plain.encode("open"), cut.encode("open")
    hashed_cache("shards", keep_texts=False).encode(SENT)
    send(["from a caller"])
    cut.encode([*SENT, "from a caller"])
    assert on_disk("from a caller") and not on_disk("secret")
    assert lookup.keeps_texts("shards", cut.space, ["open", "from a caller"])
    assert not lookup.keeps_texts("shards", cut.space, ["open", SENT[0]])
