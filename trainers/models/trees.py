"""Decision trees as plain arrays, which need no library to predict and any release can read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainers.features.extraction import Arrays
from trainers.matrix import Matrix

_BLOCK_NODES = 1_000_000  # Rows times trees at once.


class Tree(NamedTuple):
    """Each node's. A row goes right where its feature is above the threshold."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray  # negative at a leaf
    threshold: np.ndarray
    value: np.ndarray


def to_arrays(trees: Sequence[Tree]) -> Arrays:
    sizes = [len(tree.feature) for tree in trees]
    roots, joined = (
        np.cumsum([0, *sizes[:-1]]),
        Tree(*map(np.concatenate, zip(*trees, strict=True))),
    )
    children = np.c_[joined.left, joined.right] + roots.repeat(sizes)[:, None]
    nodes = {"feature": joined.feature, "threshold": joined.threshold, "value": joined.value}
    return {"roots": roots, "children": children} | nodes


def leaves(arrays: Arrays, x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (some rows, trees): the leaf at which each row ends."""
    roots, feature, threshold = arrays["roots"], arrays["feature"], arrays["threshold"]
    step = max(1, _BLOCK_NODES // len(roots))
    for block in (x[start : start + step] for start in range(0, len(x), step)):
        nodes = np.tile(roots, (len(block), 1))
        while (inner := feature[nodes] >= 0).any():
            at = nodes[inner]
            right = block[inner.nonzero()[0], feature[at]] > threshold[at]
            nodes[inner] = arrays["children"][at, right.astype(int)]
        yield nodes


def boosted(arrays: Arrays, features: Matrix) -> np.ndarray:
    """Return (rows, outputs): each output's `start`, plus the leaves of the trees for it."""
    owners = np.eye(len(arrays["start"]))[arrays["outputs"]]
    blocks = leaves(arrays, with_groups(features))
    return np.concatenate([arrays["value"][each] @ owners for each in blocks]) + arrays["start"]


def with_groups(features: Matrix) -> np.ndarray:
    """Boosted trees also see a column for each of several groups."""
    if (count := features.group_count) == 1:
        return features.x
    return np.hstack([features.x, features.groups[:, None] == np.arange(count)], dtype=np.float32)
