"""What two texts share on the surface."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from itertools import chain, repeat

import numpy as np

from embedcache import Span
from embedcache.keys import Text, text_of

_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u9fff]+")
_CHARACTERS = 1000  # of each text, for its n-grams
_BLOCK_PAIRS = 64  # With that, few enough letters for a pair and a trigram to fit in 63 bits.


def dice(first: Set[str], second: Set[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))


def whitespace_dice(first: Text, second: Text) -> float:
    """SemRel's baseline: Dice over case-sensitive whitespace tokens."""
    return dice(set(text_of(first).split()), set(text_of(second).split()))


def tokenise(texts: Iterable[Text]) -> list[list[str]]:
    return [_TOKEN.findall(text_of(text).casefold()) for text in texts]


def rarity(tokens: list[list[str]]) -> dict[str, float]:
    """Each recurring word's inverse document frequency, from 0 to 1. An unseen word counts as 1."""
    counts = Counter(chain.from_iterable(map(set, tokens)))
    most = math.log(len(tokens) + 1)
    return {word: round(1 - math.log(n) / most, 3) for word, n in sorted(counts.items()) if n > 1}


def overlaps(
    texts: list[Text], tokens: list[list[str]], sides: np.ndarray, weights: Mapping[str, float]
) -> np.ndarray:
    """Return (pairs, 7): words as written, folded and weighted; trigrams; and the target's form."""
    written, folded = [set(text_of(text).split()) for text in texts], list(map(set, tokens))

    def mass(words: Set[str]) -> float:
        return math.fsum(map(weights.get, words, repeat(1.0)))

    masses = list(map(mass, folded))
    forms = [t.text[t.start : t.end].casefold() if isinstance(t, Span) else None for t in texts]
    rows = []
    for (a, b), grams in zip(sides.tolist(), _trigram_dice(tokens, sides).tolist(), strict=True):
        shared = mass(folded[a] & folded[b])
        weighted = 2 * shared / max(1e-9, masses[a] + masses[b])
        contained = shared / max(1e-9, min(masses[a], masses[b]))
        plain = (dice(written[a], written[b]), dice(folded[a], folded[b]), grams)
        rows.append((*plain, weighted, math.sqrt(weighted), contained, forms[a] == forms[b]))
    return np.array(rows, np.float32).reshape(-1, 7)


def _trigram_dice(tokens: list[list[str]], sides: np.ndarray) -> np.ndarray:
    """Each trigram is one number, so that sorting counts those of many pairs at once."""
    lines = [f" {' '.join(words)[:_CHARACTERS]} " for words in tokens]
    blocks = np.array_split(sides, range(_BLOCK_PAIRS, len(sides), _BLOCK_PAIRS))
    return np.concatenate([_block_dice([lines[at] for at in block.flat]) for block in blocks])


def _block_dice(lines: list[str]) -> np.ndarray:
    """Every two lines in a row are a pair."""
    codes = np.frombuffer("".join(lines).encode("utf-32-le"), "<u4")
    alphabet = np.cumsum(np.bincount(codes) > 0)
    letters, base = alphabet[codes], alphabet[-1] + 1
    grams = (letters[:-2] * base + letters[1:-1]) * base + letters[2:]
    owners = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    pair, side = np.divmod(owners[:-2], 2)
    keys = np.sort((2 * (pair * base**3 + grams) + side)[owners[:-2] == owners[2:]])
    keys = keys[np.diff(keys, prepend=-1) != 0] // 2  # A shared trigram is now there twice.
    pair, count = keys // base**3, len(lines) // 2
    shared = np.bincount(pair[1:][keys[1:] == keys[:-1]], minlength=count)
    return 2 * shared / np.maximum(1, np.bincount(pair, minlength=count))


def lengths(texts: list[Text], sides: np.ndarray) -> np.ndarray:
    """Return (pairs, 2): the logarithms of the shorter and the longer text's lengths."""
    return np.sort(np.log1p([len(text_of(text)) for text in texts])[sides], axis=1)
