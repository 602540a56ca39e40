"""Windows and macOS, simulated, and folders that are no folders."""

import fcntl
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_sound, cli, hashed_cache, numbered, shard_files, true_vectors

import embedcache
from embedcache import Cache
from embedcache.store import handles
from embedcache.store.shard import Shard


def forbid_deleting(monkeypatch, is_open):
    real = Path.unlink

    def unlink(path, missing_ok=False):
        if path.suffix == ".h5" and is_open(path):
            raise PermissionError(13, "The file is being used by another process", str(path))
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)


def commit(step):
    hashed_cache("shards").encode(numbered(100 * step, 100 * step + 100))


def stored_rows():
    return embedcache.verify("shards")["rows"]


@pytest.mark.parametrize(("held_commits", "extra_rows"), [(30, 0), (7, 700)])
def test_shards_that_another_process_holds_open_are_not_copied_again_and_again(
    monkeypatch, held_commits, extra_rows
):
    held = set()

    def is_open(path):
        return path.name in held or (held_commits == 30 and Shard(path).rows == 100)

    with monkeypatch.context() as patch:
        forbid_deleting(patch, is_open)
        for step in range(30):
            commit(step)
            held |= {path.name for path in shard_files("shards") if step < held_commits}
        assert stored_rows() == 3000 + extra_rows
        for _ in range(3):
            assert "stop the programs" in cli("remove", "--text", "text 0", code=1).err
        assert stored_rows() <= 3000 + extra_rows
    assert embedcache.remove("shards", texts=["text 0"])["removed"] == 1
    assert embedcache.compact("shards")["shards_after"] == 1
    assert np.array_equal(Cache("shards").get(numbered(1, 3000)), true_vectors(numbered(1, 3000)))
    assert len(list(Path("shards").glob("*/*"))) == 1
    assert_sound("shards")


def test_this_processs_own_readers_never_hold_up_a_deletion(monkeypatch):
    forbid_deleting(monkeypatch, lambda p: any(h.path == str(p) for h in handles._open.values()))
    reader = hashed_cache("shards")
    for step in range(8):
        commit(step)
        reader.get(numbered(0, 100 * step + 100))
    assert len(shard_files("shards")) == 1
    assert embedcache.remove("shards", texts=["text 0"])["removed"] == 1


def test_macos_flushes_the_drives_cache(monkeypatch):
    hashed_cache("shards").encode("first")
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
        patch.setattr(os, "fsync", lambda _: commands.append("fsync"))
        hashed_cache("shards").encode("second")
    assert commands == [51, 51]  # The shard, then its folder.


def test_a_url_is_no_cache_folder():
    assert "sync it with rsync" in cli("info", "--shards", "s3://bucket/shards", code=2).err
    with pytest.raises(embedcache.UsageError, match="not a URL"):
        Cache(Path("gs://bucket/shards"))
    assert not list(Path().iterdir())
    hashed_cache("shards").encode("a")
    with pytest.raises(embedcache.UsageError, match="not a URL"):
        embedcache.export(["a"], "s3://bucket/shards", "shards")
