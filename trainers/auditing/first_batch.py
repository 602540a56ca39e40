"""The first rows to label, where none has a label: a typical one from each part of the data."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from trainers.dataset import Dataset
from trainers.features.vectors import unit

_MAX_ROWS = 20_000  # A sample of so many shows the parts of any number.
_DIMENSIONS = 64


class Pick(NamedTuple):
    row: int
    share: float  # Of the distinct rows, those that it stands for.


def first_batch(data: Dataset, count: int, guesses: np.ndarray | None, seed: int) -> list[Pick]:
    """The row at the centre of each of `count` clusters (k-means).

    `guesses` are each row's probabilities by the classes' names. Each class then gets an equal
    share of the clusters, so that a rare one is not missed.
    """
    from sklearn.decomposition import PCA

    rows = np.unique(data.pairs.hashes[:, 0], return_index=True)[1]
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[: max(_MAX_ROWS, count)])
    sides = data.sides[rows]
    x = np.hstack([unit(table[side]) for table in data.tables.values() for side in sides.T])
    if min(x.shape) > _DIMENSIONS:
        x = PCA(_DIMENSIONS, svd_solver="randomized", random_state=seed).fit_transform(x)
    x, parts = unit(x - x.mean(axis=0)), np.zeros(len(rows), int)
    if guesses is not None:
        parts = guesses[rows].argmax(axis=1)
    picks = []
    for part, quota in enumerate(_quotas(np.bincount(parts), count)):
        inside = np.flatnonzero(parts == part)
        for at, size in _centres(x[inside], quota, seed) if quota else ():
            picks.append(Pick(int(rows[inside[at]]), size / len(rows)))
    return sorted(picks, key=lambda pick: -pick.share)


def _quotas(sizes: np.ndarray, count: int) -> np.ndarray:
    """The parts take turns, the largest first, for as long as they have rows."""
    turns = sorted((turn, -size, part) for part, size in enumerate(sizes) for turn in range(size))
    return np.bincount([part for *_, part in turns[:count]], minlength=len(sizes))


def _centres(x: np.ndarray, count: int, seed: int) -> list[tuple[int, int]]:
    """Each cluster's most central row, and its size."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal vectors.
        means = KMeans(count, n_init=3, random_state=seed).fit(x)
    clusters = [np.flatnonzero(means.labels_ == number) for number in range(count)]
    return [
        (int(rows[(x[rows] @ centre).argmax()]), len(rows))
        for rows, centre in zip(clusters, means.cluster_centers_, strict=True)
        if len(rows)
    ]
