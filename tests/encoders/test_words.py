import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, python

from embedcache import Cache, ModelError, WordVectors

TABLE = {"cat": [1, 2], "Dog": [3, 6], ",": [5, 1]}
TEXT = "".join(f"{word} {a} {b}\n" for word, (a, b) in TABLE.items()).encode()
BINARY = b"".join(word.encode() + b" " + np.float32(row).tobytes() for word, row in TABLE.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.vec", b"3 2\n" + TEXT),
        ("glove.txt", TEXT),
        ("v.bin", b"3 2\n" + BINARY),
        ("v.bin.gz", gzip.compress(b"3 2\n" + BINARY)),
        ("word-vectors.bin", gzip.compress(TEXT)),
    ],
    ids=["text", "glove", "binary", "gzip", "gzip in a bundle"],
)
def test_pretrained_files_give_mean_vectors(name, content):
    Path(name).write_bytes(content)
    assert Cache("shards", name).encode(["Cat, Dog bird", "bird"]).tolist() == [[3, 3], [0, 0]]


def test_other_files_are_refused():
    Path("v.model").write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(ModelError, match="cannot read word vectors"):
        Cache("shards", "v.model").encode("cat")


@pytest.mark.parametrize("kind", ["word2vec", "fasttext"])
def test_training_gives_the_same_space_in_another_process(kind, corpus):
    words = ["word-vectors", kind, corpus / "train.csv", "--dim", 8, "--epochs", 2, "--out"]
    cli(*words, "a"), cli(*words, "c", "--seed", 1)
    python(
        "from embedcache.commands.main import main; main()",
        *words,
        "b",
        env={"PYTHONHASHSEED": "5"},
    )
    ids = [Cache("shards", folder).space.id for folder in "abc"]
    assert ids[0] == ids[1] != ids[2]
    assert len(WordVectors("a").sequence("ban bankol")) == (2 if kind == "fasttext" else 1)


def test_training_never_replaces_its_own_input(corpus):
    data = shutil.copy(corpus / "train.csv", shutil.copytree(corpus / "words", "words"))
    cli("word-vectors", "word2vec", data, "--out", "words", "--overwrite", code=2)
    assert Path(data).exists()
