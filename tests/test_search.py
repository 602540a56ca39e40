import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, flip, hashed_cache, hasher, numbered, true_vectors, write_csv

import embedcache
from embedcache import Cache, Index
from embedcache.encoders.base import unit
from embedcache.search import joins, neighbours


def nearest(query, texts, k):
    scores = unit(true_vectors(texts)) @ unit(true_vectors([query]))[0]
    return [texts[index] for index in np.argsort(-scores)[:k]]


def test_search_is_exact_follows_the_cache_and_never_returns_removed_texts():
    cache = hashed_cache("shards")
    cache.encode(numbered(0, 200))
    index = Index(cache)
    assert [hit.text for hit in index.search("query", 5)[0]] == nearest(
        "query", numbered(0, 200), 5
    )
    cache.encode(numbered(200, 400))
    assert Index(cache).update() == {"kind": "exact", "vectors": 400, "added": 200}
    first, *rest = nearest("query", numbered(0, 400), 6)
    embedcache.remove("shards", texts=[first])
    assert [hit.text for hit in index.search("query", 5)[0]] == rest
    assert len(index.search("query", 1000)[0]) == 399


def test_a_large_space_gets_a_compressed_index_with_high_recall(monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 1000)
    cache, texts, queries = hashed_cache("shards"), numbered(0, 5000), numbered(-50, 0)
    cache.encode(texts[:900])
    assert Index(cache).update()["kind"] == "exact"
    cache.encode(texts)
    assert Index(cache).update()["kind"] == "approximate"
    assert Index(cache).update()["added"] == 0
    found = Index(cache).search(queries)
    shared = [
        len({hit.text for hit in hits} & {*nearest(q, texts, 10)})
        for q, hits in zip(queries, found, strict=True)
    ]
    assert np.mean(shared) >= 9.5


@pytest.mark.parametrize("fault", ["damaged", "foreign"])
def test_an_index_that_does_not_fit_is_made_again(fault, caplog):
    cache, other = hashed_cache("shards"), Cache("shards", hasher(version="2"))
    cache.encode(numbered(0, 300)), other.encode("x")
    Index(cache).update(), Index(other).update()
    path = Path(f"shards/{cache.space.id}/index/index.npz")
    if fault == "damaged":
        flip(path, path.stat().st_size // 2)
    else:
        shutil.copy(f"shards/{other.space.id}/index/index.npz", path)
    assert Index(cache).search("text 3", 1)[0][0].text == "text 3"
    assert "is refused" in caplog.text and (fault == "damaged" or other.space.id in caplog.text)


def test_the_commands_give_the_users_ids(bert):
    write_csv(
        "a.csv",
        [("a1", "ban kol mis"), ("a2", "tut sar"), ("a3", "Ban kol mis"), ("a4", "tut sar")],
        ("id", "text"),
    )
    write_csv("b.csv", [("b1", "TUT sar"), ("b2", "ren ret rel")], ("id", "text"))
    cli("search", "x", code=1)
    cli("build", "a.csv", "--model", bert)
    [hit] = cli("search", "TUT SAR", "-k", 1, "--json").json["hits"]
    assert (hit["text"], hit["score"]) == ("tut sar", pytest.approx(1))
    results = cli("search", "--queries", "b.csv", "--data", "a.csv", "--json").json["results"]
    assert (len(results), results[0]["hits"][0]["ids"]) == (2, ["a2", "a4"])

    def pairs(*files):
        found = cli("duplicates", *files, "--threshold", 0.999, "--json").json["duplicates"]
        return sorted((pair["id_a"], pair["id_b"]) for pair in found)

    assert pairs("a.csv") == [("a1", "a3"), ("a2", "a4")]
    assert pairs("a.csv", "b.csv") == [("a2", "b1")]


def test_a_models_name_picks_its_only_space_or_else_the_usual_one():
    hashed_cache("shards", dim=2).encode(numbered(0, 2))
    assert cli("index", "--model", "hasher", "--json").json["vectors"] == 2
    hashed_cache("shards", dim=4).encode(numbered(0, 4))
    assert "several spaces" in cli("index", "--model", "hasher", code=2).err
    hashed_cache("shards").encode(numbered(0, 8))
    assert cli("index", "--model", "hasher", "--json").json["vectors"] == 8


def test_query_vectors_of_another_shape_are_refused():
    cache = hashed_cache("shards")
    with pytest.raises(embedcache.InputError, match=r"\(queries, 8\), got \(8,\)"):
        Index(cache).search_vectors(cache.encode("a"))


@pytest.mark.parametrize("exact", [True, False])
def test_a_removal_does_not_build_the_index_again(exact, monkeypatch):
    cache, texts = hashed_cache("shards"), numbered(0, 2000)
    cache.encode(texts)
    index = Index(cache, exact=exact)
    index.update()
    monkeypatch.setattr(neighbours.Neighbours, "build", None)
    embedcache.remove("shards", texts=texts[::3])
    cache.encode("new")
    assert index.update() | {"kind": 0} == {"kind": 0, "vectors": 1334, "added": 1}
    left = ["new", *texts[1::3], *texts[2::3]]
    assert [hits[0].text for hits in index.search(left, 1)] == left
    assert Path(f"shards/{cache.space.id}/index").exists() == exact


@pytest.mark.parametrize("across", [False, True])
def test_approximate_duplicates_find_nearly_all_pairs_and_no_false_one(across, monkeypatch):
    monkeypatch.setattr(joins, "_LEAF_ROWS", 32)
    rng = np.random.default_rng(0)
    base = rng.standard_normal((2000, 32))
    vectors = np.concatenate([base, base + 0.3 * rng.standard_normal(base.shape)])
    model = embedcache.CustomEncoder(
        lambda texts: vectors[list(map(int, texts))], name="rows", version="1", dim=32
    )
    texts, cosines = list(map(str, range(4000))), unit(vectors) @ unit(vectors).T
    true = {(str(a), str(b)) for a, b in np.argwhere(cosines >= 0.95) if a < b}
    sets = (texts[:2000], texts[2000:]) if across else (texts,)
    exact, approximate = (
        {
            (pair.first.text, pair.second.text)
            for pair in Index(Cache("shards", model), exact=exact).duplicates(*sets)
        }
        for exact in (True, False)
    )
    assert exact == true and approximate < true and len(approximate) > 0.98 * len(true)


@pytest.mark.parametrize("split", [None, 2000])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_cluster_of_duplicates_that_is_larger_than_a_leaf_is_found_whole(
    noise, split, monkeypatch
):
    monkeypatch.setattr(joins, "_LEAF_ROWS", 32)
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((4000, 32), np.float32)
    vectors[::10] = vectors[0] + noise * vectors[::10]
    first, second, _ = joins.join(unit(vectors), 0.95, split, exact=False)
    assert not (first % 10).any() and not (second % 10).any()
    assert len(first) == (200 * 200 if split else 400 * 399 // 2)
