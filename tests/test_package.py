import shutil

import numpy as np
import pytest
from helpers import ROOT, assert_sound, cli, hasher, numbered, python, true_vectors

import embedcache
import trainers
from embedcache import Cache, Index, Span
from trainers import Scorer

FROZEN = ROOT / "tests/frozen"


def test_help_imports_nothing_heavy():
    code = """
import sys
from embedcache.commands.main import cli
cli.main(["--help"], standalone_mode=False)
print({"numpy", "torch", "faiss", "xgboost", "h5py"} & set(sys.modules))"""
    assert python(code).endswith("set()\n")


def test_every_public_name_imports_without_posix_or_extras():
    code = """
import os, sys
import click, numpy
absent = "fcntl resource pwd grp termios fastapi httpx gensim nltk ray pyarrow openpyxl"
sys.modules.update(dict.fromkeys(absent.split()))
del os.pread, os.fork
import embedcache, trainers
for package in (embedcache, trainers):
    [getattr(package, name) for name in package.__all__]
print(embedcache.Cache(sys.argv[1], "hasher", store_dtype="fp32").get("text 1").shape)
print({"torch", "faiss", "xgboost"} & set(sys.modules))
try:
    embedcache.Client()
except embedcache.EmbedcacheError as error:
    print(error)"""
    shape, heavy, message = python(code, FROZEN / "shards").splitlines()
    assert (shape, heavy) == ("(8,)", "set()") and 'pip install ".[service]"' in message


def test_version_completion_and_debug(monkeypatch):
    assert embedcache.__version__ in cli("--version").out
    with pytest.raises(embedcache.StoreError):
        cli("info", "--debug")
    monkeypatch.setenv("_EMBEDCACHE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "embedcache train xg")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert "xgboost" in python("from embedcache.commands.main import main; main()")


def test_the_frozen_cache_and_index_open(caplog):
    shutil.copytree(FROZEN / "shards", "shards")
    assert_sound("shards")
    texts = numbered(0, 24)
    for dtype in ("fp32", "fp16"):
        assert np.array_equal(
            Cache("shards", hasher(), store_dtype=dtype).get(texts), true_vectors(texts)
        )
    assert Cache("shards", pool="span").get(Span("ban kol", 4, 7)).shape == (32,)
    index = Index(Cache("shards", hasher()))
    assert index.update()["added"] == 0 and index.search("text 5", 1)[0][0].text == "text 5"
    assert not caplog.text


@pytest.mark.parametrize("name", sorted(path.name for path in (FROZEN / "runs").iterdir()))
def test_frozen_runs_score_as_they_did(name):
    stored = trainers.read_pairs(FROZEN / "runs" / name / "expected.csv")
    model = FROZEN / "words.vec" if "lstm" in name else None
    scorer = Scorer.load(FROZEN / "runs" / name, FROZEN / "shards", model=model, encode=False)
    assert scorer.score(stored) == pytest.approx(stored.labels, abs=1e-4)
