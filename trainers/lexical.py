"""What two texts share on the surface."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set

import numpy as np

from embedcache import Span
from embedcache.keys import Text, text_of

_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u9fff]+")
_CHARACTERS = 1000  # of each text, for its n-grams


def dice(first: Set[str], second: Set[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))


def whitespace_dice(first: Text, second: Text) -> float:
    """SemRel's baseline: Dice over case-sensitive whitespace tokens."""
    return dice(set(text_of(first).split()), set(text_of(second).split()))


def _tokens(text: Text) -> list[str]:
    return _TOKEN.findall(text_of(text).casefold())


def rarity(texts: Iterable[Text]) -> dict[str, float]:
    """Each recurring word's inverse document frequency, from 0 to 1. An unseen word counts as 1."""
    sets = [set(_tokens(text)) for text in texts]
    counts = Counter(word for words in sets for word in words)
    most = math.log(len(sets) + 1)
    return {word: round(1 - math.log(n) / most, 3) for word, n in sorted(counts.items()) if n > 1}


def overlaps(texts: list[Text], sides: np.ndarray, weights: Mapping[str, float]) -> np.ndarray:
    """Return (pairs, 7): words as written, folded and weighted; trigrams; and the target's form."""

    def profile(text: Text) -> tuple[set[str], set[str], float, set[str], str | None]:
        tokens = _tokens(text)
        line = f" {' '.join(tokens)[:_CHARACTERS]} "
        folded = set(tokens)
        mass = math.fsum([weights.get(word, 1.0) for word in folded])
        target = text.text[text.start : text.end].casefold() if isinstance(text, Span) else None
        grams = {line[i : i + 3] for i in range(len(line) - 2)}
        return set(text_of(text).split()), folded, mass, grams, target

    profiles = list(map(profile, texts))
    rows = []
    for left, right in sides.tolist():
        (raw_a, a, mass_a, grams_a, form_a) = profiles[left]
        (raw_b, b, mass_b, grams_b, form_b) = profiles[right]
        shared = math.fsum([weights.get(word, 1.0) for word in a & b])
        weighted = 2 * shared / max(1e-9, mass_a + mass_b)
        contained = shared / max(1e-9, min(mass_a, mass_b))
        plain = (dice(raw_a, raw_b), dice(a, b), dice(grams_a, grams_b))
        rows.append((*plain, weighted, math.sqrt(weighted), contained, form_a == form_b))
    return np.array(rows, np.float32).reshape(-1, 7)


def lengths(texts: list[Text], sides: np.ndarray) -> np.ndarray:
    """Return (pairs, 2): the logarithms of the shorter and the longer text's lengths."""
    return np.sort(np.log1p([len(text_of(text)) for text in texts])[sides], axis=1)
