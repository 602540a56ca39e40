"""A row's numbers and categories as features."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainers.data.splits import Split
from trainers.dataset import Dataset

_QUANTILES = np.linspace(0.01, 0.99, 33)
_MAX_INDICATORS = 8
_PRIOR_ROWS = 10  # A category's mean label is shrunk as if it had so many more, average, rows.


def of_fields(
    data: Dataset, arrays: dict[str, np.ndarray], split: Split | None
) -> Iterator[np.ndarray]:
    """Yield each field's columns. With a `split` of these rows, it first fits `arrays`."""
    for number, field in enumerate(data.task.fields):
        values, key = data.fields[:, number], f"field{number}"
        if field.kind == "number":
            if split:
                known = values[~np.isnan(values)]
                arrays[key] = np.quantile(known if len(known) else [0.0], _QUANTILES)
                arrays[f"{key}.missing"] = np.array([len(known) < len(values)])
            yield _of_numbers(values, arrays[key], arrays[f"{key}.missing"][0])
        elif field.kind == "category":
            if split:
                arrays[key] = np.unique(values)
            yield _of_categories(data, values, arrays, key, split)


def _of_numbers(values: np.ndarray, quantiles: np.ndarray, may_be_missing: bool) -> np.ndarray:
    """The rank and the value, both bounded, so that one wild number cannot decide a prediction."""
    missing = np.isnan(values)
    filled = np.where(missing, np.median(quantiles), values).clip(quantiles[0], quantiles[-1])
    knots, inverse = np.unique(quantiles, return_inverse=True)
    ranks = np.interp(filled, knots, np.bincount(inverse, _QUANTILES) / np.bincount(inverse))
    scaled = (filled - quantiles[0]) / (np.ptp(quantiles) or 1)
    return np.column_stack([ranks, scaled, *[missing] * bool(may_be_missing)])


def _of_categories(
    data: Dataset, values: np.ndarray, arrays: dict[str, np.ndarray], key: str, split: Split | None
) -> np.ndarray:
    """Indicators for a few, and else each one's mean label. An unseen one is the average."""
    known = arrays[key]
    codes = np.searchsorted(known, values).clip(max=len(known) - 1)
    codes = np.where(known[codes] == values, codes, len(known))
    if split is None:
        return arrays[f"{key}.table"][codes]
    if len(known) <= _MAX_INDICATORS:
        arrays[f"{key}.table"] = np.vstack([np.eye(len(known)), np.bincount(codes) / len(codes)])
        return arrays[f"{key}.table"][codes]
    targets = data.targets.reshape(len(data), -1)[:, bool(data.task.positive) :]

    def table(rows: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(known) + 1, targets.shape[1]))
        np.add.at(sums, codes[rows], targets[rows] - targets[rows].mean(axis=0))
        return sums / (np.bincount(codes[rows], minlength=len(sums))[:, None] + _PRIOR_ROWS)

    arrays[f"{key}.table"] = table(np.arange(len(data)))
    return split.out_of_fold(lambda inside, held: table(inside)[codes[held]])
