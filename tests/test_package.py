import pkgutil

import click
import pytest
from helpers import ROOT, cli, python

import embedcache
from embedcache.commands.help import Command, Group
from embedcache.commands.main import COMMANDS

FROZEN = ROOT / "tests/frozen"


def test_help_imports_nothing_heavy():
    code = """
import sys
from embedcache.commands.main import cli
cli.main(["--help"], standalone_mode=False)
print({"numpy", "torch", "faiss", "xgboost", "h5py"} & set(sys.modules))"""
    assert python(code).endswith("set()\n")


def test_help_has_every_command_and_flag_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    commands = {name: pkgutil.resolve_name(target) for name, target in COMMANDS.items()}
    commands |= {f"data {name}": each for name, each in commands["data"].commands.items()}
    for name, command in commands.items():
        *group, _ = words = name.split()
        listed, own = ("".join(cli(*each, "--help").out.split()) for each in (group, words))
        assert "".join(command.help.split("\n\n")[0].split()) in listed
        assert isinstance(command, Command | Group), f"{name} needs cls=Command"
        for flag in [each for each in command.params if isinstance(each, click.Option)]:
            assert flag.help and "".join(flag.help.split()) in own, (name, flag.name)
    common, _, rest = cli("train", "--help").out.partition("Columns:")
    assert "--encode-missing" in common and "--separator" not in common and "--separator" in rest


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
