"""Texts as sparse bags of hashed words and character n-grams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from embedcache.keys import Text, text_of
from trainers.dataset import Dataset
from trainers.features.lexical import TOKEN

_HASHES = 2**20
_CLASSES_AT_ONCE = 64  # An array of the vocabulary by a thousand classes would take gigabytes.
OPENING = 300
_LENGTHS = {
    "words": None,
    "characters": 2000,
    "opening": OPENING,
}  # The characters that each reads.
_WORD_OR_MARK = rf"{TOKEN.pattern}|\S"


def counts(data: Dataset, numbers: np.ndarray, feature: str = "words") -> Any:
    """Return CSR (texts, hashes): of 2 to 5 characters, or of words and a single text's bigrams."""
    kind = feature if feature in _LENGTHS else "words"
    if (key := ("bags", kind, data.paired)) not in data.by_text:
        data.by_text[key] = _count(data.texts, kind, data.paired)
    return data.by_text[key][numbers]


def _count(texts: Sequence[Text], kind: str, paired: bool) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    options: dict[str, Any] = (
        {"analyzer": "char_wb", "ngram_range": (2, 5)}
        if kind == "characters"
        else {"token_pattern": _WORD_OR_MARK, "ngram_range": (1, 1 if paired else 2)}
    )
    vectoriser = HashingVectorizer(
        n_features=_HASHES, alternate_sign=False, norm=None, dtype=np.float32, **options
    )
    return vectoriser.transform(text_of(text)[: _LENGTHS[kind]] for text in texts)


def vocabulary(bags: Any, least: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """The hashes that are in at `least` so many texts, and their inverse document frequencies."""
    hashes, frequencies = np.unique(bags.indices, return_counts=True)
    kept = frequencies >= least
    rarities = 1 + np.log((1 + bags.shape[0]) / (1 + frequencies[kept]))
    return hashes[kept].astype(np.int32), rarities.astype(np.float32)


def tf_idf(bags: Any, rarities: np.ndarray) -> Any:
    """Rows of unit length, from the logarithm of each count."""
    bags.data = (1 + np.log(bags.data)) * rarities[bags.indices]
    bags.data /= np.repeat(np.sqrt(squared_lengths(bags)), np.diff(bags.indptr))
    return bags


def chi_squared(bags: Any, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column, in proportion to χ²: how strongly its presence goes with the targets."""
    present, targets = bags.sign().T, targets.reshape(len(weights), -1)
    centred = weights[:, None] * (targets - np.average(targets, axis=0, weights=weights))
    shares = present @ weights / weights.sum()
    spread = np.maximum(shares * (1 - shares), 0.5 / len(weights))
    parts = np.array_split(centred, 1 + centred.shape[1] // _CLASSES_AT_ONCE, axis=1)
    return np.asarray(sum(((present @ part) ** 2).sum(axis=1) for part in parts) / spread)


def side_by_side(bags: Any, sides: np.ndarray) -> Any:
    from scipy.sparse import hstack

    return hstack([bags[sides[:, 0]], bags[sides[:, 1]]], "csr")


def squared_lengths(rows: Any) -> np.ndarray:
    return np.asarray(rows.multiply(rows).sum(axis=1), np.float32).ravel()
