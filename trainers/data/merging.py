"""Merging data sets."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from embedcache import InputError, Span, UsageError
from embedcache.files import PathLike
from embedcache.keys import Text, text_of
from embedcache.tables import Reader, Row
from trainers.data.pairs import Data, Pairs, read_pairs, sources_of

log = logging.getLogger(__name__)


def merge(
    sources: Mapping[str, Data] | Sequence[PathLike],
    *,
    scales: Mapping[str, tuple[float, float]] | None = None,
    reader: Reader | None = None,
) -> Pairs:
    """Rescale each data set's labels to 0-1, and average the pairs that recur, in either order.

    `sources` are paths, or data sets by name. `scales` gives a source's lowest and highest label.
    """
    named = sources if isinstance(sources, Mapping) else {str(p): p for p in sources_of(sources)}
    scales = scales or {}
    if unknown := set(scales) - set(named):
        raise UsageError(f"--scale names {unknown.pop()!r}, which is not among the DATA.")
    merged: dict[frozenset[Text], list[tuple[str, Row, float]]] = defaultdict(list)
    for name, data in named.items():
        pairs = read_pairs(data, reader)
        known = pairs.rows[0].scale
        if known is not None and pairs.target == "disagreement":
            known = (0.0, known[1] - known[0])
        low, high = scales.get(name) or known or (pairs.labels.min(), pairs.labels.max())
        if name not in scales and known is None:
            log.warning(
                "%s is taken to run from %g to %g, as its labels do; see --scale.", name, low, high
            )
        for row in pairs.rows:
            if not low <= row.label <= high or low == high:
                raise InputError(
                    f"{row.place}: the label {row.label:g} does not fit the scale {low:g} to "
                    f"{high:g}; give the scale with --scale {name}=LOW:HIGH."
                )
            merged[frozenset(row.texts)].append((name, row, (row.label - low) / (high - low)))
    rows = []
    for duplicates in merged.values():
        row, label = duplicates[0][1], fmean(value for *_, value in duplicates)
        row = replace(row, label=label, ratings=None, scale=(0.0, 1.0), id=None)
        cells = plain_record(row) | {
            "origin": "; ".join(dict.fromkeys(name for name, *_ in duplicates))
        }
        rows.append(replace(row, cells=cells))
    return Pairs(rows)


def plain_record(row: Row) -> dict[str, Any]:
    """A row under the usual column names, which every command reads without flags."""
    first, second = row.texts
    record: dict[str, Any] = {"id": row.id, "text_a": text_of(first), "text_b": text_of(second)}
    for name, text in (("span_a", first), ("span_b", second)):
        record[name] = f"{text.start}:{text.end}" if isinstance(text, Span) else None
    record |= {"label": row.label, "group": row.group, "block": row.block}
    record["judgments"] = row.ratings and list(row.ratings)
    return {name: value for name, value in record.items() if value is not None}
