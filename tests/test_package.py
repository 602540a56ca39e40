import pytest
from helpers import ROOT, cli, python

import embedcache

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
