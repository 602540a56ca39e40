"""Dividing pairs so that what is alike stays on one side."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from embedcache import InputError
from trainers.data.pairs import Pairs


def clusters(pairs: Pairs, texts: bool = True, groups: bool = False) -> np.ndarray:
    """Number the pairs so that those linked by a block, a text or a group share a number."""
    parent = list(range(len(pairs)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first: dict[Hashable, int] = {}
    for index, row in enumerate(pairs.rows):
        links: list[Hashable] = [("block", row.block)] if row.block else []
        links += [*row.texts] * texts + [("group", row.group)] * groups
        for link in links:
            parent[root(index)] = root(first.setdefault(link, index))
    return np.unique([root(index) for index in range(len(pairs))], return_inverse=True)[1]


def assign(units: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    """Deal whole units to parts, so that each part gets about its share of every group."""
    sizes = np.bincount(units)
    group_of = np.unique(groups, return_inverse=True)[1][np.unique(units, return_index=True)[1]]
    order = np.random.default_rng(seed).permutation(len(sizes))
    # Units that could swamp a small part go first, where there is still room to even them out.
    large = sizes[order] > min(shares) * np.bincount(group_of, sizes)[group_of[order]] / 2
    order = np.concatenate(
        [order[large][np.argsort(-sizes[order[large]], kind="stable")], order[~large]]
    )
    filled = np.zeros((group_of.max() + 1, len(shares)))
    parts = np.empty(len(sizes), int)
    for unit in order:
        load = (filled[group_of[unit]] + sizes[unit] / 2) / shares
        parts[unit] = np.lexsort((filled.sum(axis=0), load))[0]
        filled[group_of[unit], parts[unit]] += sizes[unit]
    return parts[units]


def deal(pairs: Pairs, shares: Sequence[float], seed: int) -> np.ndarray:
    """Parts for validation: by block, else by shared texts, else, if all is linked, by row."""
    blocked = any(row.block for row in pairs.rows)
    options = [clusters(pairs, texts=False)] if blocked else []
    for units in [*options, clusters(pairs), np.arange(len(pairs))]:
        parts = assign(units, pairs.groups, shares, seed)
        counts = np.bincount(parts, minlength=len(shares))
        by_block = bool(options) and units is options[0]
        if (counts > (0 if by_block else len(pairs) * np.array(shares) / 3)).all():
            return parts
    raise InputError(f"{len(pairs)} pairs are too few to hold some out; add pairs, or give --dev.")


def folds(pairs: Pairs, count: int, seed: int) -> np.ndarray:
    """Each pair's fold. There are fewer than `count` where there are fewer blocks or pairs."""
    blocks = len({row.block for row in pairs.rows if row.block})
    count = min(count, blocks if blocks > 1 else len(pairs))
    return deal(pairs, [1 / count] * count, seed)


def split(
    pairs: Pairs, dev: float, test: float, seed: int = 0, groups: bool = False, texts: bool = True
) -> dict[str, Pairs]:
    """Train, dev and test sets that share no text and no block; with `groups`, no group either."""
    shares = {"train": 1 - dev - test, "dev": dev, "test": test}
    shares = {name: share for name, share in shares.items() if share > 0}
    units = clusters(pairs, texts, groups)
    strata = np.zeros(len(pairs)) if groups else pairs.groups
    parts = assign(units, strata, list(shares.values()), seed)
    result = {name: pairs.take(parts == number) for number, name in enumerate(shares)}
    if empty := [name for name, part in result.items() if not part.rows]:
        raise InputError(
            f"no pairs are left for {empty[0]}: {np.bincount(units).max()} of the {len(pairs)} are "
            "linked by their texts or groups. Raise its share, or pass --allow-shared-texts."
        )
    return result
