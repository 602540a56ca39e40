"""Training word2vec or fastText on the user's texts, repeatably."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from embedcache.encoders.words import VECTORS_FILE, split_words
from embedcache.errors import InputError, UsageError, require
from embedcache.files import Output, PathLike
from embedcache.keys import Entry, Text, as_entries, text_of

_BUCKETS_PER_WORD = 4
_KINDS = ("word2vec", "fasttext")
_SETTINGS_FILE = "settings.json"


def train_word_vectors(
    kind: str,
    texts: Iterable[Text | Entry],
    out: PathLike,
    *,
    dim: int = 100,
    window: int = 5,
    min_count: int = 1,
    epochs: int = 20,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train skip-gram vectors on the distinct texts, in lower case, into a folder for `--model`.

    One thread is used, so that the same texts and seed give the same file, and so the same space.
    """
    if kind not in _KINDS:
        raise UsageError(f"the kind is {kind!r}; use word2vec or fasttext.")
    output = Output(out, overwrite, owned=_our_files)
    models = require("gensim.models", "words")
    distinct = dict.fromkeys(text_of(entry.text) for entry in as_entries(texts))
    sentences = [[word.lower() for word in split_words(text)] for text in distinct]
    settings = {"window": window, "min_count": min_count, "epochs": epochs, "seed": seed}
    shared = {"vector_size": dim, "sg": 1, "workers": 1, **settings}
    if kind == "word2vec":
        model = models.Word2Vec(**shared)
    else:
        # fastText's own two million buckets would make 800 MB of a small corpus.
        words = len({word for sentence in sentences for word in sentence})
        model = models.FastText(bucket=min(2_000_000, _BUCKETS_PER_WORD * words + 1), **shared)
    model.build_vocab(sentences)
    if not len(model.wv):
        raise InputError(f"no word occurs {min_count} times; add texts, or lower --min-count.")
    model.train(sentences, total_examples=len(sentences), epochs=epochs)
    report = {"kind": kind, "texts": len(sentences), "words": len(model.wv), "dim": dim, **settings}
    with output.writing() as draft:
        if kind == "word2vec":
            model.wv.save_word2vec_format(str(draft / VECTORS_FILE), binary=True)
        else:
            models.fasttext.save_facebook_model(model, str(draft / VECTORS_FILE))
        (draft / _SETTINGS_FILE).write_text(json.dumps(report, indent=2) + "\n")
    return report


def _our_files(folder: Path) -> list[str] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / _SETTINGS_FILE).read_bytes())["kind"] in _KINDS:
            return [VECTORS_FILE, _SETTINGS_FILE]
    return None
