import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_sound,
    cli,
    flip,
    hashed_cache,
    hasher,
    numbered,
    shard_files,
    true_vectors,
)

import embedcache
from embedcache import Cache, Index, Span


def size():
    return sum(path.stat().st_size for path in shard_files("shards"))


def encode_days_ago(monkeypatch, days, texts):
    then = time.time_ns() - days * 86400 * 10**9
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: then)
        hashed_cache("shards").encode(texts)


def test_keep_alone_erases_all_else_after_asking():
    cache = hashed_cache("shards")
    cache.encode([*numbered(0, 30), "a secret"])
    Index(cache).update()
    Path("keep.txt").write_text("\n".join(numbered(0, 10)))
    assert cli("prune", "--keep", "keep.txt", "--dry-run", "--json").json["removed"] == 21
    assert "21 vectors to erase" in cli("prune", "--keep", "keep.txt", stdin=b"n\n", code=1).err
    assert cache.contains(numbered(0, 30)).all()
    report = cli("prune", "--keep", "keep.txt", "--yes", "--json").json
    assert (report["removed"], report["kept"], report["bytes_after"]) == (21, 10, size())
    assert np.array_equal(cache.get(numbered(0, 10)), true_vectors(numbered(0, 10)))
    assert b"secret" not in shard_files("shards")[0].read_bytes()
    assert not list(Path("shards").glob("*/index"))
    assert_sound("shards")


def test_age_survives_compaction_and_spares_what_is_kept(monkeypatch):
    for days, text in [(40, "old"), (40, "kept"), (20, "recent"), (0, "new")]:
        encode_days_ago(monkeypatch, days, [text])
    embedcache.compact("shards")
    Path("keep.txt").write_text("kept")
    cli("prune", "--older-than", "30d", "--keep", "keep.txt", "--yes")
    texts = ["old", "kept", "recent", "new"]
    assert Cache("shards").contains(texts).tolist() == [False, True, True, True]
    assert embedcache.prune("shards", older_than=timedelta(0))["removed"] == 3
    assert hashed_cache("shards").encode("old").shape == (8,)


def test_a_size_keeps_the_newest_of_all_spaces(caplog):
    caches = [hashed_cache("shards"), Cache("shards", hasher(version="2"), keep_texts=False)]
    for step in range(6):
        caches[step % 2].encode(numbered(500 * step, 500 * step + 500))
    assert embedcache.prune("shards", max_size=size())["removed"] == 0
    plan = embedcache.prune("shards", max_size=110_000, keep=["text 0"], dry_run=True)
    report = embedcache.prune("shards", max_size=110_000, keep=["text 0"])
    assert 108_000 < size() <= plan["bytes_after"] <= 110_000 and plan["kept"] == report["kept"]
    left = [int(caches[n % 2].contains(numbered(500 * n, 500 * n + 500)).sum()) for n in range(6)]
    assert left[:3] == [1, 0, 0] and left[4:] == [500, 500] and sum(left) == report["kept"]
    assert embedcache.prune("shards", max_size=0, keep=["text 0"])["kept"] == 1
    assert "stays above" in caplog.text


@pytest.mark.parametrize("keep_texts", [True, False])
def test_a_kept_text_keeps_its_spans(bert, keep_texts):
    cache = Cache("shards", bert, pool="span", keep_texts=keep_texts)
    spans = [Span("ban kol", 0, 3), Span("ban kol", 4, 7), Span("mis", 0, 3)]
    cache.encode(spans)
    embedcache.prune("shards", keep=["ban kol"])
    assert cache.contains(spans).tolist() == [True, True, not keep_texts]
    embedcache.prune("shards", keep=spans[:1])
    assert cache.contains(spans).tolist() == [True, False, False]


def test_mistakes_erase_nothing():
    hashed_cache("shards").encode(numbered(0, 30))
    Path("other.txt").write_text("not cached")
    assert "none of the texts" in cli("prune", "--keep", "other.txt", "--yes", code=2).err
    assert "such as 30d" in cli("prune", "--older-than", "30", "--yes", code=2).err
    [path] = shard_files("shards")
    flip(path, path.stat().st_size - 1)
    assert "--repair" in cli("prune", "--max-size", "1", "--yes", code=1).err
    assert shard_files("shards") == [path]


@pytest.mark.parametrize(
    "words",
    [
        ["prune", "--keep", "wrong.txt", "--older-than", "0s"],
        ["prune", "--keep", "wrong.txt", "--max-size", "1"],
        ["prune", "--older-than", "0s", "--model", ""],
        ["prune", "--older-than", "0s", "--space", ""],
        ["prune", "--older-than", "0s", "--shards", ""],
        ["prune", "--keep", ""],
        ["remove", ""],
        ["remove", "--prompt", ""],
        ["remove", "--text", "text 1", "--model", ""],
        ["remove", "--text", "text 1", "--shards", ""],
    ],
    ids=" ".join,
)
def test_a_wrong_or_empty_choice_stops_a_command(words):
    hashed_cache("shards").encode(numbered(0, 3))
    Path("wrong.txt").write_text("not cached")
    Path("other.txt").write_text("text 1")
    cli(*words, "--yes", code=2)
    assert embedcache.verify("shards")["rows"] == 3


@pytest.mark.parametrize(
    ("verb", "keywords"),
    [
        ("prune", {"space": [], "older_than": timedelta(0)}),
        ("prune", {"space": ["hasher"], "max_size": 0}),
        ("prune", {"keep": [], "max_size": 0}),
        ("prune", {"older_than": timedelta(-30)}),
        ("prune", {"max_size": -1}),
        ("remove", {"space": [], "texts": ["text 1"]}),
        ("remove", {"texts": []}),
        ("verify", {"space": [], "repair": True}),
        ("export", {"space": [], "texts": ["text 1"], "out": "out.npy"}),
    ],
    ids=str,
)
def test_a_wrong_or_empty_choice_stops_a_call(verb, keywords):
    hashed_cache("shards").encode(numbered(0, 3))
    with pytest.raises(embedcache.UsageError):
        getattr(embedcache, verb)(shards="shards", **keywords)
    assert embedcache.verify("shards")["rows"] == 3


def test_spans_without_texts_do_not_vouch_for_a_wrong_keep(bert):
    Cache("shards", bert, pool="span", keep_texts=False).encode(Span("ban kol", 0, 3))
    hashed_cache("shards").encode("a")
    with pytest.raises(embedcache.UsageError, match="none of the texts"):
        embedcache.prune("shards", keep=["not cached"])


def test_the_start_of_two_ids_picks_neither():
    for version in range(17):  # Two of them must begin with the same digit.
        Cache("shards", hasher(version=str(version))).encode("a")
    starts = [space.id[0] for space in embedcache.spaces("shards")]
    start = max(starts, key=starts.count)
    assert "give more of the id" in cli("remove", "--space", start, "--yes", code=2).err
