"""Sizes, lengths, labels, and how well the raters agree."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np

from embedcache.keys import text_of
from embedcache.tables import Reader
from trainers.auditing.agreement import alpha_of
from trainers.data.classes import names_in
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, read_any_scales
from trainers.metrics import spearman

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002ffff"
_PUNCTUATION = "\u3000-\u303f\uff00-\uff0f\uff1a-\uff20"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}{_PUNCTUATION}]+")
_BINS = 10


def stats(data: Data, *, reader: Reader | None = None, **reading: Any) -> dict[str, Any]:
    """Sizes, text lengths, labels and the raters' agreement, overall and in each group."""
    pairs = read_any_scales(data, reader, **reading)
    groups = sorted(set(pairs.groups.tolist()) - {""})
    by_group = {group: _describe(pairs.take(pairs.groups == group)) for group in groups}
    return _describe(pairs) | ({"groups": by_group} if groups else {})


def _describe(pairs: Pairs) -> dict[str, Any]:
    texts = {text for row in pairs.rows for text in row.texts}
    lengths = np.array([len(_WORD.findall(text_of(text))) for text in texts])
    report = {"pairs": len(pairs), "texts": len(texts), "length": _summary(lengths)}
    if pairs.task != "score":
        counts = Counter(name for label in pairs.labels for name in names_in(label))
        report["classes"] = dict(counts.most_common())
    elif not np.isnan(pairs.labels).any():
        report["label"] = _summary(pairs.labels)
    if rated := [votes for votes in pairs.votes if len(votes) > 1]:
        report["agreement"] = _agreement(rated, pairs.task)
    return report


def _summary(values: np.ndarray) -> dict[str, Any]:
    levels, counts = np.unique(values, return_counts=True)
    lows = highs = levels
    if len(levels) > _BINS:
        counts, edges = np.histogram(values, _BINS)
        lows, highs = edges[:-1], edges[1:]
    bins = zip(lows.tolist(), highs.tolist(), counts.tolist(), strict=True)
    return {
        "min": float(values.min()),
        "median": float(np.median(values)),
        "mean": round(float(np.sort(values).mean()), 6),
        "max": float(values.max()),
        "histogram": [{"from": low, "to": high, "count": count} for low, high, count in bins],
    }


def _agreement(rated: list[list[Any]], task: str) -> dict[str, Any]:
    """`rater_vs_rest` is the score of one more rater, and so about what a model can hope for."""
    values = [vote for cast in rated for vote in cast]
    units = np.repeat(np.arange(len(rated)), list(map(len, rated)))
    report = {"pairs": len(rated), "votes_per_pair": len(values) / len(rated)}
    alpha = alpha_of(values, units, task)(np.ones(len(values), bool))
    if task != "score":
        return report | {"alpha": alpha, "rater_vs_rest": _share_with_the_rest(rated)}
    votes = np.array(values)
    others = (np.bincount(units, votes)[units] - votes) / (np.bincount(units)[units] - 1)
    return report | {"alpha": alpha, "rater_vs_rest": spearman(votes, others.round(9))}


def _share_with_the_rest(rated: list[list[Any]]) -> float:
    """How often a vote is the others' commonest. A tie counts in part."""
    agreeing = 0.0
    for own in map(Counter, rated):
        for vote, number in own.items():
            others = own - Counter([vote])
            most = max(others.values())
            agreeing += number * (others[vote] == most) / list(others.values()).count(most)
    return agreeing / sum(map(len, rated))
