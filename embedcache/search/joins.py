"""A similarity join: all pairs of unit vectors at or above a cosine.

A large join compares only the vectors that share a leaf of a random projection tree. It grows
trees until probe pairs, made to lie exactly at the threshold, have nearly all shared a leaf.
A cluster of near-duplicates can be larger than any leaf, so each is then compared in full.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from embedcache.encoders.base import unit

_LEAF_ROWS = 256
_BLOCK_ROWS = 2048
_PROBES = 1000
_RECALL = 0.99  # Of pairs at the threshold. Closer pairs are found more surely.
_ROUNDING = 1e-6
_COMPARISONS_PER_PAIR = 256  # The most that a cluster may cost, for each pair found in it so far.

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, later rows, and their cosines


def join(vectors: np.ndarray, threshold: float, split: int | None, exact: bool) -> Pairs:
    """With `split`, only pairs of a row before it and a row from it on."""
    count = len(vectors)
    comparisons = count * count // 2 if split is None else split * (count - split)
    trees = (
        None if exact else _forest(vectors, threshold, comparisons // max(1, count * _LEAF_ROWS))
    )
    if trees is None:
        return _within(vectors, [np.arange(count)], threshold, split)
    found = _within(vectors, (leaf for tree in trees for leaf in tree), threshold, split)
    return _distinct([found, _within(vectors, _clusters(found, count), threshold, split)], count)


def _within(
    vectors: np.ndarray, groups: Iterable[np.ndarray], threshold: float, split: int | None
) -> Pairs:
    """The pairs that lie within any of the groups of rows."""
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    size = limit = 1 << 20
    for rows in groups:
        for pairs in _compare(vectors, rows, threshold - _ROUNDING, split):
            found.append(pairs)
            size += len(pairs[0])
        if size > 2 * limit:  # Most trees find a close pair again.
            found = [_distinct(found, len(vectors))]
            size = limit = max(limit, len(found[0][0]))
    return _distinct(found, len(vectors))


def _clusters(pairs: Pairs, count: int) -> Iterator[np.ndarray]:
    """The rows of each connected component that may hide a pair, unless it is large and sparse."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second, _ = pairs
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    total, labels = connected_components(graph, directed=False)
    sizes, found = np.bincount(labels), np.bincount(labels[first], minlength=total)
    possible = sizes * (sizes - 1) // 2
    rows, ends = labels.argsort(kind="stable"), sizes.cumsum()
    for label in np.flatnonzero((found < possible) & (possible <= _COMPARISONS_PER_PAIR * found)):
        yield rows[ends[label] - sizes[label] : ends[label]]


def _distinct(parts: list[Pairs], count: int) -> Pairs:
    first, second, cosines = map(np.concatenate, zip(*parts, strict=True))
    once = np.unique(first.astype(np.int64) * count + second, return_index=True)[1]
    return first[once], second[once], cosines[once].clip(-1, 1)


def _compare(
    vectors: np.ndarray, rows: np.ndarray, threshold: float, split: int | None
) -> Iterator[Pairs]:
    """Compare some rows, which are sorted, block by block."""
    left, right = (rows, rows) if split is None else np.split(rows, [rows.searchsorted(split)])
    for start in range(0, len(left), _BLOCK_ROWS):
        ours = left[start : start + _BLOCK_ROWS]
        block = vectors[ours]
        for other in range(start if split is None else 0, len(right), _BLOCK_ROWS):
            theirs = right[other : other + _BLOCK_ROWS]
            same = split is None and other == start
            cosines = (block @ (block if same else vectors[theirs]).T).ravel()
            at = np.flatnonzero(cosines >= threshold)
            first, second = ours[at // len(theirs)], theirs[at % len(theirs)]
            later = first < second
            yield first[later], second[later], cosines[at[later]]


def _forest(vectors: np.ndarray, threshold: float, most: int) -> list[list[np.ndarray]] | None:
    """Each tree's leaves; None if more than `most` are needed, as comparing all is then faster."""
    if not most:
        return None
    rng = np.random.default_rng(0)

    def differences(count: int) -> np.ndarray:
        """Directions in which the data varies."""
        first, second = rng.integers(len(vectors), size=(2, count))
        noise = 1e-3 * unit(rng.standard_normal((count, vectors.shape[1]), np.float32))
        return vectors[first] - vectors[second] + noise

    anchors = rng.integers(len(vectors), size=_PROBES)
    base, away = vectors[anchors], differences(_PROBES)
    away = unit(away - base * (away * base).sum(axis=1, keepdims=True))
    probes = threshold * base + max(0.0, 1 - threshold**2) ** 0.5 * away
    depth = max(1, round(np.log2(len(vectors) / _LEAF_ROWS)))
    trees: list[list[np.ndarray]] = []
    met = np.zeros(_PROBES, bool)
    while met.mean() < _RECALL:
        if len(trees) == most:
            return None
        directions = differences(depth)
        leaves, together = _tree(directions @ vectors.T, directions @ probes.T, anchors, rng)
        trees.append(leaves)
        met |= together
    return trees


def _tree(
    projections: np.ndarray, probes: np.ndarray, anchors: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Halve every node at its median, a level for each projection.

    Return the leaves' rows, and which probes stay on their anchor's side of every cut.
    """
    # Shuffled, so that equal vectors fall differently in each tree.
    nodes = [rng.permutation(projections.shape[1]).astype(np.int32)]
    together = np.ones(len(anchors), bool)
    cuts = np.empty(projections.shape[1], np.float32)
    for values, probed in zip(projections, probes, strict=True):
        halves = []
        for rows in nodes:
            middle = len(rows) // 2
            rows = rows[values[rows].argpartition(middle)]
            cuts[rows] = values[rows[middle]]
            halves += [rows[:middle], rows[middle:]]
        together &= (values[anchors] < cuts[anchors]) == (probed < cuts[anchors])
        nodes = halves
    return [np.sort(rows) for rows in nodes], together
