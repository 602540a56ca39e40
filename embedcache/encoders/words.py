"""Word vectors (word2vec, fastText, GloVe) through gensim, and the mean of them as an encoder."""

from __future__ import annotations

import gzip
import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.encoders.fingerprint import fingerprint_files
from embedcache.encoders.hub import Located
from embedcache.errors import ModelError, first_line, require
from embedcache.files import PathLike
from embedcache.keys import Text, text_of
from embedcache.spec import Origin, Spec

VECTORS_FILE = "word-vectors.bin"
_FASTTEXT_MAGIC = struct.pack("<i", 793712314)
_GZIP_MAGIC = b"\x1f\x8b"


@cache
def _tokenizer() -> Any:
    return require("nltk.tokenize", "words").NLTKWordTokenizer()


def split_words(text: str) -> list[str]:
    """NLTK's Treebank rules, which need no download."""
    return list(_tokenizer().tokenize(text))


def vectors_file(path: Path) -> Path | None:
    """The word vectors that a model path stands for, if it stands for any."""
    file = path / VECTORS_FILE if path.is_dir() else path
    return file if file.is_file() else None


def fingerprint_words(file: Path) -> str:
    return fingerprint_files({VECTORS_FILE: file})


class WordVectors:
    """A file of word vectors in word2vec's, fastText's or GloVe's format, gzipped or not."""

    def __init__(self, path: PathLike) -> None:
        file = vectors_file(Path(path).expanduser())
        if file is None:
            raise ModelError(f"{path} holds no word vectors; run `embedcache word-vectors`.")
        self._vectors = _load(file)
        self.dim = int(self._vectors.vector_size)

    def sequence(self, text: str) -> np.ndarray:
        """Return float32 (known words, dim). A word is tried as it is, then in lower case."""
        known, rows = self._vectors.key_to_index, []
        for word in split_words(text):
            word = word if word in known else word.lower()
            if word in self._vectors:  # fastText makes any word out of its character n-grams.
                rows.append(self._vectors[word])
        return np.array(rows, np.float32).reshape(len(rows), self.dim)


class WordEncoder:
    """A text's vector is the mean of its known words."""

    def __init__(self, located: Located, fingerprint: str) -> None:
        self._words = WordVectors(located.path)
        source = located.source
        self.origin = Origin("words", source, source, fingerprint, self._words.dim)

    def prepare(self, specs: Sequence[Spec]) -> None:
        """Every spec of word vectors can be given as it is."""

    def encode(self, texts: Sequence[Text], wanted: Wanted) -> Iterator[Encoded]:
        for spec, indexes in wanted.items():
            found = [self._words.sequence(spec.prompt + text_of(texts[index])) for index in indexes]
            means = np.array([rows.sum(axis=0) / max(1, len(rows)) for rows in found])
            counts = np.array([len(rows) for rows in found])
            whole = np.zeros(len(found), bool)
            yield Encoded(spec, np.asarray(indexes), finish(spec, means), counts, whole)


def _load(file: Path) -> Any:
    """The format is told from the content. Gensim's own format is a pickle, and is never read."""
    try:
        with open(file, "rb") as stream:
            zipped = stream.read(2) == _GZIP_MAGIC
        if not zipped or file.suffix == ".gz":
            return _parse(file)
        # Gensim unzips by a file's name, and a copy of a model is always named VECTORS_FILE.
        with tempfile.TemporaryDirectory() as folder:
            return _parse(shutil.copyfile(file, Path(folder, "vectors.gz")))
    except (ValueError, EOFError, OSError, AssertionError, struct.error) as error:
        raise ModelError(
            f"cannot read word vectors from {file} ({first_line(error)}); give a word2vec, "
            "fastText or GloVe file, or a transformer's folder."
        ) from error


def _parse(file: Path) -> Any:
    models = require("gensim.models", "words")
    with gzip.open(file) if file.suffix == ".gz" else open(file, "rb") as stream:
        first, second = stream.readline(1 << 20), stream.readline(1 << 20)
    if first.startswith(_FASTTEXT_MAGIC):
        return models.fasttext.load_facebook_vectors(str(file))
    fields = first.split()
    headed = len(fields) == 2 and all(field.isdigit() for field in fields)
    binary = headed and not _is_text_row(second, int(fields[1]))
    if not headed and not _is_text_row(first, len(fields) - 1):
        raise ValueError("its first line is neither a header nor a word with numbers")
    return models.KeyedVectors.load_word2vec_format(
        str(file), binary=binary, no_header=not headed, unicode_errors="replace"
    )


def _is_text_row(line: bytes, dim: int) -> bool:
    try:
        return len([float(field) for field in line.split()[1:]]) == dim > 0
    except ValueError:
        return False
