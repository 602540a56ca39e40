"""How well raters agree: all together, and each with the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trainers.data.votes.table import Votes
from trainers.metrics import centred_ranks, spearman

MIN_SHARED = 4  # A correlation has no interval on fewer rows.
_Z = 1.959964


def alpha_of(
    votes: list[Any], owners: np.ndarray, task: str
) -> Callable[[np.ndarray], float | None]:
    """A function from a mask of the votes to their Krippendorff's alpha.

    `owners` holds each vote's row, in order. Alpha is ordinal for scores and otherwise nominal,
    where a list of classes is one value.
    """
    numbers = {value: number for number, value in enumerate(sorted(set(votes)))}
    codes = np.array([numbers[value] for value in votes])
    cells = np.unique(owners * len(numbers) + codes, return_inverse=True)[1]

    def alpha(kept: np.ndarray) -> float | None:
        sizes = np.bincount(owners, kept)
        kept = kept & (sizes[owners] > 1)
        values, rows = codes[kept], owners[kept]
        if not len(values) or not np.ptp(values):
            return None
        if task == "score":
            return ordinal_alpha(values, np.cumsum(np.diff(rows, prepend=rows[0]) > 0))
        alike = np.bincount(cells[kept])[cells[kept]]
        observed = ((sizes[rows] - alike) / (sizes[rows] - 1)).sum()
        expected = (len(values) - np.bincount(values)[values]).sum() / (len(values) - 1)
        return float(1 - observed / expected)

    return alpha


def ordinal_alpha(values: np.ndarray, units: np.ndarray) -> float | None:
    """Agreement of the values given to each unit, of which every unit has two or more.

    The ordinal distance between two values is the difference of their mean ranks.
    """
    ranked = centred_ranks(values)(np.ones((len(values), 1)))[:, 0]
    if not (total := np.square(ranked).sum()):
        return None
    sizes = np.bincount(units)
    within = np.bincount(units, np.square(ranked - (np.bincount(units, ranked) / sizes)[units]))
    return float(1 - (len(values) - 1) / len(values) * (within * sizes / (sizes - 1)).sum() / total)


def against_the_rest(votes: Votes, task: str) -> Iterator[dict[str, Any]]:
    """For each rater, on the rows that others voted on too: bias, agreement and its interval."""
    from scipy.sparse import csr_array

    count, sizes = len(votes.rows), np.bincount(votes.rows)[votes.rows]
    own, classes = (np.array(votes.values), []) if task == "score" else votes.marks()
    membership = csr_array((np.ones(count), (np.arange(count), votes.rows)))
    others = membership @ (membership.T @ own) - own
    order = np.argsort(votes.raters, kind="stable")
    for cast in np.split(order, np.bincount(votes.raters).cumsum()[:-1]):
        shared = cast[sizes[cast] > 1]
        figures: dict[str, Any] = {"votes": len(cast), "shared": len(shared), "bias": None}
        figures |= {"favours": None} if task != "score" else {}
        figures |= {"agreement": None, "interval": None}
        if len(shared) and task == "score":
            figures |= _of_scores(own[shared], (others[shared] / (sizes[shared] - 1)).round(9))
        elif len(shared) and classes:
            shares = others[shared].multiply(1 / (sizes[shared, None] - 1))
            figures |= _of_classes(own[shared], shares, classes)
        yield figures


def _of_scores(own: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """Spearman's correlation, with Fisher's interval and Bonett and Wright's standard error."""
    figures: dict[str, Any] = {"bias": float(np.mean(own - others))}
    if (count := len(own)) < MIN_SHARED or not np.ptp(others):
        return figures
    agreement = spearman(own, others) or 0.0  # One who always votes the same tells nothing.
    centre = math.atanh(min(max(agreement, 1 / count - 1), 1 - 1 / count))
    reach = _Z * math.sqrt((1 + agreement**2 / 2) / (count - 3))
    low, high = math.tanh(centre - reach), math.tanh(centre + reach)
    return figures | {
        "agreement": agreement,
        "interval": [min(low, agreement), max(high, agreement)],
    }


def _of_classes(own: Any, others: Any, classes: list[str]) -> dict[str, Any]:
    """Cohen's kappa against the others' votes, with Wilson's interval on the observed agreement.

    Agreement is the F1 of the rater's classes against the others', which for one class a vote is
    the share of equal votes.
    """
    count, mine, theirs = own.shape[0], own.sum(axis=0), others.sum(axis=0)
    excess = ((mine - theirs) / count).round(9)
    figures: dict[str, Any] = {"bias": max(0.0, float(excess.max()))}
    figures["favours"] = classes[excess.argmax()] if figures["bias"] else None
    if count < MIN_SHARED or not (total := float(mine.sum() + theirs.sum()) / 2):
        return figures
    observed = min(1.0, float(own.multiply(others).sum()) / total)
    if (chance := float(mine @ theirs) / count / total) > 1 - 1e-9:
        return figures
    centre = (observed + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * math.sqrt(count * observed * (1 - observed) + _Z**2 / 4) / (count + _Z**2)
    low, agreement, high = (
        (share - chance) / (1 - chance) for share in (centre - reach, observed, centre + reach)
    )
    interval = [max(-1.0, min(low, agreement)), min(1.0, max(high, agreement))]
    return figures | {"agreement": agreement, "interval": interval}
