"""Whether files with one vote a row share a scale, so that their scores can be averaged."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from embedcache.tables import Row
from trainers.data.checks import may_be_whole, scales_differ
from trainers.data.numbers import label_parser
from trainers.data.pairs import Pairs

_UNUSED_SHARE = 0.3  # 1 to 4 leaves a quarter of 1 to 5 unused, and 1 to 5 a third of 1 to 7.
_SOME_VOTES, _MANY_VOTES = 8, 30  # Fewer than many may miss an end of their scale by chance.
_TYPOS = 0.05  # The share of a file's votes, at each end, that sets no scale.


def check_votes_share_scale(rows: list[Row], decimal: str | None) -> None:
    """Raters differ more than data sets do: a strict or lenient one leaves an end unused."""
    if len({row.source for row in rows}) < 2:
        return
    files = _by_source(rows, decimal)
    bottom = min(files, key=lambda each: (_ends(each)[0], -each.labels.max()))
    top = max(files, key=lambda each: _ends(each)[1])
    low, high = _ends(bottom)[0], _ends(top)[1]
    unused = max(_UNUSED_SHARE * (high - low), 1 if high - low >= 3 else 0)
    for each in files:
        own, width = each.labels, np.ptp(each.labels)
        fills_little = len(own) >= _SOME_VOTES and width < (high - low) / 10
        whole = len(own) >= _MANY_VOTES and may_be_whole(own)
        shorter = whole and high - low - width > unused
        # As 1 to 5 is beside 0 to 4.
        shifted = whole and len(bottom) >= _MANY_VOTES and own.min() > low
        shifted &= _ends(each)[1] > bottom.labels.max()
        if width and (fills_little or shorter or shifted):
            other = top if high - own.max() > own.min() - low else bottom
            raise scales_differ(each, other, f"those of {other.rows[0].source}")


def _by_source(rows: list[Row], decimal: str | None) -> list[Pairs]:
    """With each vote as a label."""
    cast = [(row, vote) for row in rows for vote in row.ratings or () if vote is not None]
    read, found = label_parser([(row.place, x) for row, x in cast], decimal), defaultdict(list)
    for row, vote in cast:
        if (score := read(vote)) is not None:
            found[row.source].append(replace(row, label=score))
    return list(map(Pairs, found.values()))


def _ends(votes: Pairs) -> tuple[float, float]:
    ordered, cut = np.sort(votes.labels), round(_TYPOS * len(votes))
    return ordered[cut], ordered[-1 - cut]
