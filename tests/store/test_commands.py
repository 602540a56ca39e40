import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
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
from embedcache import Cache, Span
from embedcache.store import compaction
from embedcache.store.shard import Shard


def lines(name, texts):
    Path(name).write_text("\n".join(texts))
    return name


def on_disk(needle, folder="shards"):
    return any(needle in path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_info_counts_each_vector_once():
    hashed_cache("shards").encode(numbered(0, 5))
    hashed_cache("other").encode(numbered(3, 9))
    shutil.copytree("other", "shards", dirs_exist_ok=True)
    [space] = cli("info", "--json").json["spaces"]
    assert (space["model"], space["vectors"], space["shards"]) == ("hasher", 9, 2)
    assert "no cache at" in cli("info", "--shards", "nowhere", code=1).err


def test_verify_covers_names_the_first_missing_row():
    hashed_cache("shards").encode(numbered(0, 5))
    cli("verify", "--covers", lines("some.txt", numbered(0, 5)))
    result = cli("verify", "--covers", lines("more.txt", numbered(0, 8)), code=1)
    assert "3 texts are not cached, first at more.txt line 6" in result.out


def test_small_writes_compact_themselves_unless_told_not_to():
    for folder, compact in (("tidy", True), ("loose", False)):
        cache = hashed_cache(folder, compact=compact)
        for text in numbered(0, 70):
            cache.encode(text)
    assert (len(shard_files("tidy")), len(shard_files("loose"))) == (7, 70)


def test_compaction_respects_the_cap(monkeypatch):
    monkeypatch.setattr(compaction, "MAX_SHARD_BYTES", 50000)
    for start in range(0, 700, 100):
        hashed_cache("shards").encode(numbered(start, start + 100))
    assert 1 < embedcache.compact("shards")["shards_after"] < 7
    assert max(path.stat().st_size for path in shard_files("shards")) <= 50000
    assert Cache("shards").contains(numbered(0, 700)).all()


def test_merge_adds_only_sound_new_rows():
    hashed_cache("shards").encode(numbered(0, 5))
    hashed_cache("other").encode(numbered(3, 9))
    Cache("other", hasher(version="2")).encode("x")
    assert cli("merge", "other", "--json").json == {
        "added": 5,
        "present": 2,
        "damaged": 0,
        "unreadable_shards": 0,
    }
    hashed_cache("bad").encode(numbered(20, 24))
    flip(shard_files("bad")[0], Shard(shard_files("bad")[0]).header.offsets["vectors"])
    assert cli("merge", "bad", "--json", code=1).json["added"] == 3
    assert hashed_cache("shards").contains(numbered(0, 24)).sum() == 12
    assert_sound("shards")
    cli("merge", "shards", code=2)


def test_remove_erases_text_vector_index_and_leftovers():
    cache = hashed_cache("shards")
    vector = cache.encode(["my secret", *numbered(0, 5)])[0]
    cli("index")
    shutil.copy(shard_files("shards")[0], shard_files("shards")[0].with_suffix(".tmp"))
    traces = [
        b"my secret",
        vector.tobytes(),
        embedcache.keys.keys_of(["my secret"], False).tobytes(),
    ]
    assert all(map(on_disk, traces))
    assert (
        cli("remove", lines("gone.txt", ["my secret", "never there"]), "--json").json["removed"]
        == 1
    )
    assert not any(map(on_disk, traces))
    assert cache.contains(["my secret", "text 1"]).tolist() == [False, True]


def test_remove_erases_what_a_killed_first_write_left():
    hashed_cache("shards").encode("my secret")
    [shard] = shard_files("shards")
    shard.rename(shard.with_suffix(".tmp"))
    cli("remove", "--text", "my secret")
    assert not on_disk(b"my secret")


def test_one_string_is_never_taken_letter_by_letter():
    hashed_cache("other").encode(["ab", "a"])
    assert embedcache.merge("other", "shards")["added"] == 2
    for call in (
        lambda: embedcache.remove("shards", texts="ab"),
        lambda: embedcache.build("data.txt", "shards", hasher()),
        lambda: embedcache.export("a", "v.npy", "shards"),
    ):
        with pytest.raises(embedcache.UsageError, match="put a text in a list"):
            call()
    assert embedcache.verify("shards")["rows"] == 2


def test_removing_a_text_removes_all_its_spans(bert):
    spans = [Span("ban kol", 0, 3), Span("ban kol", 4, 7), Span("mis", 0, 3)]
    cache = Cache("shards", bert, pool="span")
    cache.encode(spans)
    cli("remove", "--text", "ban kol")
    assert cache.contains(spans).tolist() == [False, False, True]


def test_removing_a_space_asks_first():
    space = hashed_cache("shards")
    space.encode("a"), Cache("shards", hasher(version="2")).encode("a")
    cli("remove", code=2)
    cli("remove", "--space", space.space.id[:6], stdin=b"n\n", code=1)
    assert len(embedcache.spaces("shards")) == 2
    folder = Path("shards", space.space.id)
    lines(folder / "notes.txt", ["mine"]), lines(folder / "old.damaged", ["a"])
    cli("remove", "--space", space.space.id[:6], stdin=b"y\n")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert [each.origin.commit for each in embedcache.spaces("shards")] == ["2"]


def test_export_keeps_order_and_repeats():
    hashed_cache("shards").encode(numbered(0, 30))
    texts = ["text 7", "text 2", "text 7", "text 11"]
    for out in ("v.npy", "v.parquet", "small"):
        cli("export", lines("data.txt", texts), "--out", out)
    table = pyarrow.parquet.read_table("v.parquet").to_pydict()
    assert table["text"] == texts
    for vectors in (np.load("v.npy"), table["vector"], Cache("small").get(texts)):
        assert np.array_equal(vectors, true_vectors(texts))
    assert embedcache.info("small")["spaces"][0]["vectors"] == 3
    assert_sound("small")
    assert "--overwrite" in cli("export", "data.txt", "--out", "v.npy", code=2).err
    failed = cli("export", lines("more.txt", ["text 1", "new"]), "--out", "w.npy", code=1)
    assert "more.txt line 2" in failed.err and not list(Path().glob("*w.npy"))


def test_a_space_without_texts_stays_without_them():
    hashed_cache("shards", keep_texts=False).encode(numbered(0, 5))
    Cache("shards", hasher()).encode("text 9")
    hashed_cache("other").encode("text 8")
    cli("merge", "other"), cli("compact")
    assert not on_disk(b"text 1") and not on_disk(b"text 9") and not on_disk(b"text 8")
    assert Cache("shards").contains(["text 1", "text 9", "text 8"]).all()


@pytest.mark.parametrize(("dtype", "width"), [("fp32", 4), ("fp16", 2)])
def test_disk_is_within_five_percent_of_the_vectors(dtype, width):
    cache = Cache("shards", hasher(dim=768), store_dtype=dtype, keep_texts=False)
    cache.encode(numbered(0, 2000))
    assert 1 < embedcache.info("shards")["spaces"][0]["bytes"] / (2000 * 768 * width) < 1.05
    assert all(
        offset % 64 == 0 for offset in Shard(shard_files("shards")[0]).header.offsets.values()
    )
