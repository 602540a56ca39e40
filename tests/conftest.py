import os

import pytest
import toy_models
from helpers import cli, related_pairs, write_csv
from hypothesis import settings

os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "LANGSMITH_TRACING": "false",
}
os.environ.pop("EMBEDCACHE_DIR", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_user_cache(tmp_path_factory):
    """Downloaded models stay where they are; our own notes go to a scratch folder."""
    from huggingface_hub import constants

    os.environ.setdefault("HF_HOME", constants.HF_HOME)
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("user-cache"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_records(tmp_path, monkeypatch):
    """Models are proved afresh, as on a new machine."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return toy_models.save_encoder(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def prompted(tmp_path_factory, bert):
    prompts = {"query": "ban kol: ", "passage": "mis: "}
    return toy_models.save_stack(tmp_path_factory.mktemp("prompted"), bert, prompts=prompts)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, bert):
    """train.csv, test.csv, their vectors in shards/, and word vectors in words/."""
    folder = tmp_path_factory.mktemp("corpus")
    files = [
        write_csv(folder / "train.csv", related_pairs(240, seed=1)),
        write_csv(folder / "test.csv", related_pairs(60, seed=2)),
    ]
    cli("build", *files, "--model", bert, "--shards", folder / "shards")
    cli("word-vectors", "word2vec", files[0], "--out", folder / "words", "--dim", 24, "--epochs", 1)
    return folder


@pytest.fixture(scope="session")
def run(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("run")
    cli(
        "train",
        "linear",
        "--shards",
        corpus / "shards",
        "--train",
        corpus / "train.csv",
        "--out",
        folder,
    )
    return folder
