"""Merging data sets."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from embedcache import InputError, Span, UsageError
from embedcache.keys import text_of
from embedcache.tables import Reader, Row, as_string
from trainers.data.checks import check_alike
from trainers.data.classes import majority
from trainers.data.pairs import Pairs, field_keys
from trainers.data.reading import Data, named_sources, read_pairs

log = logging.getLogger(__name__)


def merge(
    sources: Mapping[str, Data] | Sequence[Data],
    *,
    scales: Mapping[str, tuple[float, float]] | None = None,
    reader: Reader | None = None,
    **reading: Any,
) -> Pairs:
    """Rescale each data set's labels to 0-1, and average the pairs that recur, in either order.

    `sources` are paths, or data sets by name. `scales` gives a source's lowest and highest label.
    With classes, a recurring row takes its commonest label, and a pair's order counts.
    """
    named = sources if isinstance(sources, Mapping) else dict(named_sources(sources))
    scales = scales or {}
    if unknown := set(scales) - set(named):
        raise UsageError(f"--scale names {unknown.pop()!r}, which is not among the DATA.")
    read = {name: read_pairs(data, reader, **reading) for name, data in named.items()}
    merged: dict[tuple[Any, ...], list[tuple[str, Row, Any]]] = defaultdict(list)
    for name, pairs in read.items():
        first_name, first = next(iter(read.items()))
        check_alike(pairs, name, first, first_name, labels=False)
        if pairs.task != first.task:
            raise InputError(
                f"the task of {name} is {pairs.task}, and that of {first_name} is {first.task}; "
                "read both alike with --task."
            )
        if pairs.task != "score":
            for row in pairs.rows:
                merged[row.texts, *field_keys(row)].append((name, row, row.label))
            continue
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
            key = frozenset(row.texts), *field_keys(row)
            merged[key].append((name, row, (row.label - low) / (high - low)))
    rows, disputed = [], []
    for duplicates in merged.values():
        row, labels = duplicates[0][1], [value for *_, value in duplicates]
        if first.task == "score":
            row = replace(row, label=fmean(labels), ratings=None, scale=(0.0, 1.0), id=None)
            row = replace(row, code=None)
        else:
            disputed += [row.place] * (len(set(labels)) > 1)
            row = replace(row, label=majority(labels, first.task)[0], ratings=None, id=None)
        cells = plain_record(row) | {
            "origin": "; ".join(dict.fromkeys(name for name, *_ in duplicates))
        }
        if lost := [n for n, x in row.fields.items() if as_string(cells[n]) != as_string(x)]:
            raise InputError(
                f"{row.place}: the merged rows have a column {lost[0]!r} of their own, which would "
                "replace that field; rename its column in the data."
            )
        rows.append(replace(row, cells=cells))
    if disputed:
        log.warning("%d rows recur with other labels, first %s.", len(disputed), disputed[0])
    return Pairs(rows)


def plain_record(row: Row) -> dict[str, Any]:
    """A row under the usual column names, which every command reads without flags."""
    sides = list(zip(("_a", "_b") if len(row.texts) == 2 else ("",), row.texts, strict=True))
    record: dict[str, Any] = {"id": row.id} | {f"text{side}": text_of(x) for side, x in sides}
    record |= {f"span{side}": f"{x.start}:{x.end}" for side, x in sides if isinstance(x, Span)}
    label = list(row.label) if isinstance(row.label, tuple) else row.label
    record |= {"label": label, "group": row.group, "block": row.block}
    record["judgments"] = row.ratings and list(row.ratings)
    record["annotators"] = list(row.raters) if row.ratings and row.raters else None
    record = {name: value for name, value in record.items() if value is not None}
    return record | {name: cell for name, cell in row.fields.items() if name not in record}
