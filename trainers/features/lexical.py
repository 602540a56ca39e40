"""What two texts share on the surface."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import chain

import numpy as np
from xxhash import xxh64_intdigest

from embedcache import Span
from embedcache.keys import Text, text_of
from trainers.features import records

TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u9fff]+")
_CHARACTERS = 1000  # of each text, for its n-grams
_SPELLING_SIZES = (2, 4, 6)
_ALIGNED_WORDS = 100  # of each text
_ALIKE = 0.6  # The Dice coefficient of letter pairs from which two words count as one.
_REMEMBERED_WORDS = 100_000
_BLOCK_PAIRS = 64  # With that, few enough letters for a pair and a trigram to fit in 63 bits.

Mass = Callable[[Set[str]], float]  # The summed rarity of some words.
Rows = list[list[float]]


def dice(first: Set[str], second: Set[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))


def whitespace_dice(first: Text, second: Text) -> float:
    """SemRel's baseline: Dice over case-sensitive whitespace tokens."""
    return dice(set(text_of(first).split()), set(text_of(second).split()))


def _tokens(text: Text) -> list[str]:
    return TOKEN.findall(text_of(text).casefold())


def rarity(texts: Sequence[Text]) -> dict[str, np.ndarray]:
    """Each recurring word's inverse document frequency, from 0 to 1. An unseen word counts as 1."""
    counts = Counter(chain.from_iterable(set(_tokens(text)) for text in texts))
    most = math.log(len(texts) + 1)
    return hashed({word: round(1 - math.log(n) / most, 3) for word, n in counts.items() if n > 1})


def hashed(rarities: Mapping[str, float]) -> dict[str, np.ndarray]:
    """A model keeps only the words' hashes, since it is shipped without its training texts."""
    hashes = np.array([_hash(word) for word in rarities], np.uint64)
    order = np.argsort(hashes)
    return {"rarity.hashes": hashes[order], "rarity.values": np.array([*rarities.values()])[order]}


def _hash(word: str) -> int:
    return xxh64_intdigest(word.encode())


def mass_of(arrays: Mapping[str, np.ndarray]) -> Mass:
    hashes, values = arrays["rarity.hashes"], arrays["rarity.values"]
    by_hash = dict(zip(hashes.tolist(), values.tolist(), strict=True))
    of_word = lru_cache(_REMEMBERED_WORDS)(lambda word: by_hash.get(_hash(word), 1.0))
    return lambda words: math.fsum(map(of_word, words))


def overlaps(
    names: Sequence[str], texts: list[Text], sides: np.ndarray, mass: Mass
) -> list[np.ndarray]:
    """Return (pairs, width) for each of these `OVERLAPS`. Only a block's tokens are held."""
    found: list[list[np.ndarray]] = [[] for _ in names]
    for start in range(0, len(sides), _BLOCK_PAIRS):
        own = [texts[at] for at in sides[start : start + _BLOCK_PAIRS].flat]
        tokens = list(map(_tokens, own))
        for name, blocks in zip(names, found, strict=True):
            blocks.append(np.array(OVERLAPS[name](own, tokens, mass), np.float32))
    return list(map(np.concatenate, found))


def _overlap(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    """Words as written, folded and weighted; trigrams; and the target's form."""
    written, folded = [set(text_of(text).split()) for text in texts], list(map(set, tokens))
    masses = list(map(mass, folded))
    forms = [t.text[t.start : t.end].casefold() if isinstance(t, Span) else None for t in texts]
    trigrams = _block_dice([f" {' '.join(words)[:_CHARACTERS]} " for words in tokens])
    rows: Rows = []
    for a, grams in zip(range(0, len(texts), 2), trigrams.tolist(), strict=True):
        b = a + 1
        shared = mass(folded[a] & folded[b])
        weighted = 2 * shared / max(1e-9, masses[a] + masses[b])
        contained = shared / max(1e-9, min(masses[a], masses[b]))
        plain = (dice(written[a], written[b]), dice(folded[a], folded[b]), grams)
        rows.append([*plain, weighted, math.sqrt(weighted), contained, forms[a] == forms[b]])
    return rows


def _ngrams(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    """Each text's share of common n-grams, its own words, and its numbers; the lesser first."""
    rows: Rows = []
    for first, second in zip(tokens[::2], tokens[1::2], strict=True):
        a, b = set(first), set(second)
        row = [x for size in (1, 2, 3, 4) for x in sorted(_shared_grams(first, second, size))]
        numbers = [sum(map(_has_digit, words)) for words in (a - b, b - a, a & b)]
        sizes = [*sorted([mass(a - b), mass(b - a)]), *sorted(numbers[:2]), numbers[2]]
        rows.append([*row, *map(math.log1p, sizes)])
    return rows


def _direction(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    """How much more of the first text is in the second than the other way round."""
    rows: Rows = []
    for first, second in zip(tokens[::2], tokens[1::2], strict=True):
        a, b = set(first), set(second)
        sides = [_shared_grams(first, second, size) for size in (1, 2)]
        sides.append((math.log1p(mass(a - b)), math.log1p(mass(b - a))))
        sides += [(math.log1p(len(first)), math.log1p(len(second))), (a <= b, b <= a)]
        rows.append([x - y for x, y in sides])
    return rows


def _spelling(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    """Character n-grams of several sizes, which see through inflection and loose spelling."""
    lines = [f" {' '.join(words)[:_CHARACTERS]} " for words in tokens]
    rows: Rows = []
    for pair in zip(lines[::2], lines[1::2], strict=True):
        rows.append([])
        for size in _SPELLING_SIZES:
            a, b = (_character_grams(line, size) for line in pair)
            rows[-1] += [math.sqrt(dice(a, b)), len(a & b) / max(1, min(len(a), len(b)))]
    return rows


def _alignment(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    """How well each text's words find one spelt alike in the other; the lesser side first."""
    rows: Rows = []
    for pair in zip(tokens[::2], tokens[1::2], strict=True):
        words = [list(dict.fromkeys(each))[:_ALIGNED_WORDS] or [""] for each in pair]
        first, second = ([_character_grams(f" {word} ", 2) for word in each] for each in words)
        alike = np.array([[dice(a, b) for b in second] for a in first])
        sides = []
        for own, best in zip(words, (alike.max(axis=1), alike.max(axis=0)), strict=True):
            rarities = np.array([mass({word}) for word in own]) + 1e-6
            matches = np.array([best, best**3, best >= _ALIKE])
            sides.append(
                [*(matches @ rarities / rarities.sum()), math.log1p(matches[2] @ rarities)]
            )
        rows.append(np.sort(sides, axis=0).ravel().tolist())
    return rows


def _codes(texts: list[Text], tokens: list[list[str]], mass: Mass) -> Rows:
    return list(map(records.compare, map(text_of, texts[::2]), map(text_of, texts[1::2])))


def _character_grams(line: str, size: int) -> set[str]:
    return {line[start : start + size] for start in range(len(line) - size + 1)}


def _shared_grams(first: list[str], second: list[str], size: int) -> tuple[float, float]:
    a, b = (Counter(zip(*(x[n:] for n in range(size)), strict=False)) for x in (first, second))
    shared = (a & b).total()
    return shared / max(1, a.total()), shared / max(1, b.total())


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


# In each one's arguments, every two texts in a row are a pair.
OVERLAPS = {
    "overlap": _overlap,
    "ngrams": _ngrams,
    "spelling": _spelling,
    "alignment": _alignment,
    "codes": _codes,
    "direction": _direction,
}


def _block_dice(lines: list[str]) -> np.ndarray:
    """Each trigram is one number, so that sorting counts those of many pairs at once."""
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
    """The logarithms of each row's lengths, the shorter first."""
    return np.sort(np.log1p([len(text_of(text)) for text in texts])[sides], axis=1)
