import errno
import os
import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import (
    assert_sound,
    cli,
    flip,
    hashed_cache,
    hasher,
    numbered,
    python,
    shard_files,
    true_vectors,
)
from xxhash import xxh3_64_intdigest

import embedcache
from embedcache import Cache, MissingVectors, StoreError, lookup
from embedcache.store import taught
from embedcache.store.shard import Shard

TEXTS = numbered(0, 40)


@pytest.fixture
def shard():
    hashed_cache("shards").encode(TEXTS)
    return shard_files("shards")[0]


def served(mmap=True):
    """The texts that are still served, having checked that each is served right."""
    cache = hashed_cache("shards", mmap=mmap)
    kept = [text for text, hit in zip(TEXTS, cache.contains(TEXTS), strict=True) if hit]
    assert np.array_equal(cache.get(kept), true_vectors(kept))
    return kept


def test_no_flipped_byte_gives_a_wrong_vector_or_escapes_verify(shard):
    for offset in range(0, shard.stat().st_size, 13):
        flip(shard, offset)
        assert len(served(mmap=offset % 2)) >= len(TEXTS) - 1, offset
        assert not embedcache.verify("shards")["ok"], offset
        flip(shard, offset)
    assert_sound("shards")


@pytest.mark.parametrize("part", ["keys", "rows", "vectors"])
def test_the_next_build_encodes_only_the_damaged_row(shard, part, caplog):
    flip(shard, Shard(shard).header.offsets[part] + 1)
    calls = []
    assert embedcache.build(TEXTS, "shards", hasher(calls)).encoded == 1 == len(calls)
    assert f"{shard.name} is damaged" in caplog.text
    assert served() == TEXTS


def test_one_text_alone_is_checked_too(shard):
    flip(shard, Shard(shard).header.offsets["vectors"])
    cache = Cache("shards")
    [lost] = set(TEXTS) - set(served())
    with pytest.raises(MissingVectors):
        cache.get(lost)


@pytest.mark.parametrize("zeros", [False, True], ids=["cut", "half copied"])
def test_a_cut_shard_keeps_its_whole_rows_and_heals_when_the_copy_ends(shard, zeros):
    whole, end = shard.read_bytes(), Shard(shard).header.offsets["vectors"] + 10 * 32 + 5
    shard.write_bytes(whole[:end].ljust(len(whole) * zeros, b"\0"))
    cache = Cache("shards")
    assert cache.contains(TEXTS).sum() == 10 == len(served())
    shard.write_bytes(whole)
    assert np.array_equal(cache.get(TEXTS), true_vectors(TEXTS))


@pytest.mark.parametrize("mmap", [True, False])
def test_overwriting_an_open_shard_does_not_kill_the_reader(mmap):
    code = f"""
from helpers import *
cache, texts = hashed_cache("shards", mmap={mmap}), numbered(0, 3000)
cache.encode(texts), cache.get(texts)
os.truncate(shard_files("shards")[0], 100)
print(cache.contains(texts).sum())"""
    assert python(code) == "0\n"


def test_damage_is_kept_until_a_repair_saves_the_good_rows(shard):
    hashed_cache("shards").encode(numbered(40, 45))
    flip(shard, Shard(shard).header.offsets["vectors"])
    flip(shard, Shard(shard).header.offsets["texts"] + 60)
    cli("compact")
    assert shard.exists()
    assert "39 of its 40 rows are sound" in cli("verify", code=1).out
    assert "Nothing was removed" in cli("remove", "--text", "text 41", code=1).err
    cli("verify", "--repair")
    assert cli("verify", "--json").json["rows"] == 44
    assert len(served()) == 39 and not shard.exists()
    assert cli("remove", "--text", "text 41", "--json").json["removed"] == 1


def repack(path, user_block):
    """As `h5repack -f GZIP=4` does, which copies the user block unless it is told not to."""
    with h5py.File(path) as old:
        size = old.userblock_size * user_block
        with h5py.File("repacked", "w", userblock_size=size) as new:
            new.attrs.update(old.attrs)
            for name, dataset in old.items():
                new.create_dataset(name, data=dataset[:], compression="gzip")
    with open("repacked", "r+b") as file:
        file.write(path.read_bytes()[:size])
    os.replace("repacked", path)


@pytest.mark.parametrize(
    ("change", "saved"),
    [
        (lambda path: repack(path, True), 40),
        (lambda path: repack(path, False), 40),
        (lambda path: os.truncate(path, Shard(path).header.offsets["vectors"] + 10 * 32), 10),
        (lambda path: path.write_bytes(b"my own text 1"), 0),
    ],
    ids=["repacked", "repacked without its header", "cut", "no shard"],
)
def test_a_repair_keeps_a_file_that_it_cannot_read_whole(shard, change, saved):
    change(shard)
    content = shard.read_bytes()
    assert shard.name in cli("remove", "--text", "text 1", code=1).err
    assert f"{saved} rows were saved" in cli("verify", "--repair").out
    [kept] = shard.parent.glob("*.damaged")
    assert kept.read_bytes() == content and len(served()) == saved
    assert cli("verify", "--json").json["rows"] == saved
    assert kept.name in cli("remove", "--text", "text 1", code=1).err
    kept.unlink()
    if saved == 40:
        assert embedcache.Index(Cache("shards")).search("text 1", 1)[0][0].text == "text 1"
        assert cli("remove", "--text", "text 1", "--json").json["removed"] == 1


def test_a_newer_format_is_named_and_left_alone(shard, caplog):
    covered = struct.pack("<II", 2, 2) + b"{}"
    newer = shard.with_name("newer.h5")
    newer.write_bytes(b"EMBCACHE" + struct.pack("<Q", xxh3_64_intdigest(covered)) + covered)
    assert served() == TEXTS
    assert "format version 2" in caplog.text
    cli("compact")
    assert "upgrade embedcache" in cli("verify", "--repair", code=1).out
    assert newer.exists()


def test_a_shard_in_another_spaces_folder_is_not_served(shard):
    other = Cache("shards", hasher(version="2"))
    other.encode("x")
    shutil.copy(shard, f"shards/{other.space.id}")
    assert not other.contains(TEXTS).any()
    assert "move it there" in cli("verify", code=1).out


@pytest.mark.parametrize("limit", [0, 3000, 20000])
def test_a_full_disk_gives_a_message_and_loses_nothing(shard, limit):
    code = f"""
import resource
from helpers import *
import h5py
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    hashed_cache("shards").encode(numbered(0, 2000))
except embedcache.StoreError as error:
    print(error)"""
    assert "free some space" in python(code)
    assert os.listdir(shard.parent) == [shard.name]
    assert served() == TEXTS


def test_a_read_only_folder_reads_and_declines_the_rest(shard, tmp_path):
    for folder in (tmp_path, shard.parent.parent, shard.parent):
        folder.chmod(0o555)
    code = """
import ctypes
from helpers import *
# Root writes anywhere until it gives up its capabilities.
if os.geteuid() == 0:
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0
print(len(hashed_cache("shards").encode(numbered(0, 40))))
for attempt in (lambda: hashed_cache("shards").encode("new"), lambda: embedcache.compact("shards")):
    try:
        attempt()
    except embedcache.StoreError as error:
        print(error)"""
    read, write, compact = python(code).splitlines()
    assert (read, write[:12], compact[:11]) == ("40", "cannot write", "cannot lock")


def test_without_locks_writes_work_and_compaction_declines(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", refuse)
    cache = hashed_cache("shards")
    for text in TEXTS[:10]:
        cache.encode(text)
    assert len(shard_files("shards")) == 10 == len(served())
    with pytest.raises(StoreError, match="cannot lock"):
        embedcache.compact("shards")


def test_a_damaged_list_of_fine_tuning_rows_is_reported_kept_and_mended_by_a_merge():
    hashed_cache("shards").encode("a")
    [space] = embedcache.spaces("shards")
    taught.record(folder := Path("shards", space.id), np.arange(5))
    shutil.copytree("shards", "copy")
    flip(path := next(folder.glob("*.taught")), 3)
    for flags in ([], ["--repair"]):
        assert path.name in cli("verify", *flags, code=1).out
    with pytest.raises(embedcache.StoreError, match="another copy"):
        lookup.taught_rows("shards", space)
    embedcache.merge("copy", "shards")
    assert lookup.taught_rows("shards", space).tolist() == [0, 1, 2, 3, 4]
    assert_sound("shards")
