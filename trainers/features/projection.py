"""A low-rank projection, learned from the labels, under which the cosine follows them better.

It is linear discriminant analysis on the pairs' differences: directions in which dissimilar pairs
differ are stretched, and those in which similar pairs differ too are shrunk.
"""

from __future__ import annotations

import numpy as np

from trainers.data.splits import Split
from trainers.features.vectors import PairedVectors

_RANK = 128
_SHRINKAGE = 1.0  # times the mean variance of similar pairs' differences
_STRETCH = 0.75  # The power of its variance ratio that a direction is scaled by.
_FEW_PAIRS = 1.0  # Further shrinkage, over the number of pairs for each dimension.


def fit(
    texts: PairedVectors,
    sides: np.ndarray,
    similarity: np.ndarray,
    weights: np.ndarray,
    split: Split,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a projection for each fold, and each pair's cosine under the one that never saw it.

    `texts` has a row for each text, which `sides` points to. `similarity` runs from 0 to 1.
    """
    from scipy.linalg import eigh

    shares = np.stack([similarity**3, 1 - similarity]) * weights
    masks = [held for _, held in split.folds()]
    scatters = [_scatters(texts, sides[own], shares[:, own]) for own in masks]
    total, width = np.sum(scatters, axis=0), texts.vectors.shape[1]
    projections, held_out = [], np.empty((len(sides), 1), np.float32)
    for own, scatter in zip(masks, scatters, strict=True):
        similar, dissimilar = (each / max(np.trace(each) / width, 1e-6) for each in total - scatter)
        similar += _SHRINKAGE * np.eye(width)
        # With few pairs, both tend to the identity, and the cosine to the plain one.
        prior = _FEW_PAIRS * width / np.sum(~own) * np.eye(width)
        ratios, directions = eigh(np.float32(dissimilar + prior), np.float32(similar + prior))
        projections.append((directions * ratios.clip(0) ** _STRETCH)[:, -_RANK:])
        held_out[own] = cosines(texts, sides[own], projections[-1][None])
    return np.array(projections), held_out


def cosines(texts: PairedVectors, sides: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """Return (pairs, 1): the mean of the cosines under each of the projections."""
    used, own = np.unique(sides, return_inverse=True)
    found = []
    for projection in projections:
        table = np.concatenate([block @ projection for _, block, _ in texts.blocks(used)])
        found.append(PairedVectors(table, own.reshape(sides.shape)).cosines())
    return np.mean(found, axis=0)


def _scatters(texts: PairedVectors, sides: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each row of shares, the sum of share * (u - v)(u - v)' over the pairs.

    It goes through the graph's Laplacian, which costs by the text and not by the pair.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import laplacian

    used, own = np.unique(sides, return_inverse=True)
    table = np.concatenate([block for _, block, _ in texts.blocks(used)])
    edges, shape = own.reshape(sides.shape).T, (len(used), len(used))
    graphs = (coo_array((np.float32(each), edges), shape).tocsr() for each in shares)
    return np.array(
        [table.T @ (laplacian(graph + graph.T).tocsr() @ table) for graph in graphs], float
    )
