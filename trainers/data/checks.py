"""What looks wrong in labelled rows, or between two sets of them."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from embedcache import InputError, UsageError
from trainers.data.classes import listed
from trainers.data.numbers import TRUTH, to_number
from trainers.data.pairs import Pairs

log = logging.getLogger(__name__)

_TINY_GROUP = 5
_OUTLIER_SPREADS = 3


def check_alike(
    pairs: Pairs, name: str, reference: Pairs, reference_name: str, labels: bool = True
) -> None:
    """Refuse to mix pairs with single texts, and warn of scores on another scale."""
    if pairs.paired != reference.paired:
        kinds = ["pairs" if each.paired else "single texts" for each in (pairs, reference)]
        raise InputError(
            f"{name} holds {kinds[0]}, and {reference_name} {kinds[1]}; name the texts with "
            "--column, or --text-a and --text-b."
        )
    if labels and is_on_other_scale(pairs, reference):
        log.warning(
            "The labels of %s run from %g to %g, and those of %s from %g to %g. If the scales "
            "differ, MSE and alpha mean nothing; `embedcache data merge` rescales labels.",
            *(name, pairs.labels.min(), pairs.labels.max()),
            *(reference_name, reference.labels.min(), reference.labels.max()),
        )


def check_positive(pairs: Pairs, positive: str | None) -> None:
    """The later class by name may be "no match", and finding that would score well."""
    if positive is None or positive.casefold() in TRUTH or to_number(positive, "") is not None:
        return
    if np.mean(pairs.labels == positive) >= 0.5:
        raise UsageError(
            f"cannot tell which of {listed(sorted({*pairs.labels}))} is the one to find; name it "
            "with --positive."
        )


def is_on_other_scale(pairs: Pairs, reference: Pairs) -> bool:
    """Whether many scores of one lie well outside the other's range, or all fill little of it.

    Where both layouts state a scale, that decides, unless the votes give other kinds of label.
    """
    if not pairs.task == reference.task == "score":
        return False
    own, other = pairs.rows[0].scale, reference.rows[0].scale
    if own and other and (own != other or pairs.target == reference.target):
        return own != other
    labels, first = pairs.labels, reference.labels
    outside = _lie_outside(labels, first) or (may_be_whole(labels) and _lie_outside(first, labels))
    return bool(outside or _fill_little(labels, first) or _fill_little(first, labels))


def may_be_whole(labels: np.ndarray) -> bool:
    """Scales start at 0 or 1, or centre on 0. A batch from 2 to 4 only covers a part of one."""
    return any(abs(labels.min() - x) <= np.ptp(labels) / 10 for x in (0, 1, -labels.max()))


def _lie_outside(labels: np.ndarray, reference: np.ndarray) -> bool:
    low, high = reference.min(), reference.max()
    margin = (high - low) / 10
    by_chance = 4 / (len(reference) + 1)  # Twice the share that a sample of their kind leaves out.
    return bool(np.mean((labels < low - margin) | (labels > high + margin)) > 0.05 + by_chance)


def _fill_little(labels: np.ndarray, reference: np.ndarray) -> bool:
    shares = labels.min() == 0 and labels.max() <= 1 < reference.max() / 2
    return bool(len(labels) >= 30 and (shares or np.ptp(labels) < np.ptp(reference) / 4))


def check_can_leave_out(auxiliary: Sequence[Pairs], main: Pairs) -> None:
    """Refuse a set that seems to be on another scale, but may only cover a part of the main one."""
    for pairs in auxiliary:
        stated = pairs.rows[0].scale and main.rows[0].scale
        if not (stated or {*pairs.labels.tolist()} == {0, 1}):
            raise scales_differ(pairs, main)


def scales_differ(pairs: Pairs, first: Pairs, whose: str = "the first set's") -> InputError:
    return InputError(
        f"{pairs.rows[0].place}: this set's labels run from {pairs.labels.min():g} to "
        f"{pairs.labels.max():g}, and {whose} from {first.labels.min():g} to "
        f"{first.labels.max():g}. If they share a scale, put them in one file. If not, take them "
        "one at a time, or join them with `embedcache data merge` and each one's --scale."
    )


def warn_of_tiny_groups(pairs: Pairs, source: str) -> None:
    sizes = Counter(row.group or "" for row in pairs.rows)
    if len(sizes) > 1 and (tiny := [name for name, size in sizes.items() if size < _TINY_GROUP]):
        log.warning(
            "%s: the groups %s have fewer than %d rows each, yet count fully in a mean score.",
            source,
            listed(tiny),
            _TINY_GROUP,
        )


def warn_of_outliers(pairs: Pairs) -> None:
    """A mistyped vote or a row of totals would stretch the scale of every score."""
    if not isinstance(pairs.rows[0].label, float) or pairs.rows[0].scale is not None:
        return
    cast = pairs.votes if pairs.target else [[row.label] for row in pairs.rows]
    values = np.concatenate(cast)
    owners = np.repeat(np.arange(len(cast)), list(map(len, cast)))
    cut = max(1, len(values) // 20)
    if len(values) < 2 * cut + 5:
        return
    low, high = np.sort(values)[[cut, -1 - cut]]
    reach = _OUTLIER_SPREADS * (high - low)
    far = np.flatnonzero((values < low - reach) | (values > high + reach))
    if reach and len(far):
        log.warning(
            "Most values run from %g to %g. Far from them (%d): %s. Check for typos and totals.",
            low,
            high,
            len(far),
            "; ".join(f"{values[at]:g} at {pairs.rows[owners[at]].place}" for at in far[:5]),
        )
