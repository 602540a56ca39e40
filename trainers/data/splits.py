"""Which rows belong together, the splits that keep them together, and the one loop over folds.

Two rows are linked if they share a block or a text, or are duplicates. Texts are compared without
case, spacing and punctuation. A *unit* is a connected set of linked rows. The holdout, folds,
`data split` and the bootstrap all work on whole units.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedcache import InputError, UsageError
from embedcache.tables import Reader
from trainers import pacing
from trainers.data.classes import names_in
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, read_any_scales, read_pairs

log = logging.getLogger(__name__)

# The links to respect, strictest first. All but "row" keep duplicate pairs together.
_LEVELS = (("block", "text"), ("block",), ("text",), ("pair",), ("row",))
_MIN_FILL = 1 / 3  # A part with no more than this fraction of its share is too small.
_MIN_HELD_OUT = 3


@dataclass(frozen=True)
class Split:
    """Each row's fold and unit, numbered from 0. Rows in fold -1 are only trained on."""

    parts: np.ndarray
    units: np.ndarray
    by: str  # What was kept together, such as "block and text".
    broken: tuple[str, ...] = ()  # Of "block" and "text", those that had to be divided.

    def __len__(self) -> int:
        return int(self.parts.max()) + 1

    @property
    def held(self) -> np.ndarray:
        return self.parts >= 0

    def first(self, count: int) -> Split:
        """Only so many of the folds are held out."""
        return replace(self, parts=np.where(self.parts < count, self.parts, -1))

    def folds(self, title: str | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The masks of each fold's training and held-out rows. With a title, they show progress."""
        for fold in pacing.steps(range(len(self)), title) if title else range(len(self)):
            pacing.check_time()
            yield self.parts != fold, self.parts == fold

    def in_order(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """Join what each fold gave for its held-out rows, in the rows' order."""
        return np.concatenate(by_fold)[np.argsort(np.argsort(self.parts[self.held], kind="stable"))]

    def out_of_fold(self, fit_predict: Callable[[np.ndarray, np.ndarray], Any]) -> np.ndarray:
        return self.in_order([fit_predict(*masks) for masks in self.folds()])

    def warn(self, what: str) -> None:
        if self.broken:
            log.warning(
                "%s by %s, since keeping each %s whole leaves too few independent sets. "
                "Results on new %s may be worse.",
                *(what, self.by, " and ".join(self.broken)),
                " and ".join(f"{link}s" for link in self.broken),
            )


def find_units(pairs: Pairs, links: Collection[str], groups: Collection[str] = ()) -> np.ndarray:
    """Number the connected components under these `links`. Each of `groups` is linked too."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    every = np.arange(len(pairs))
    if "row" in links:
        return every
    shared = pairs.hashes[:, 1:] if "text" in links else pairs.hashes[:, :1]
    in_groups = np.isin(pairs.groups, list(groups))
    ties = [(every.repeat(shared.shape[1]), shared), (every[in_groups], pairs.groups[in_groups])]
    if "block" in links:
        blocks = np.array([row.block or "" for row in pairs.rows])
        ties.append((every[blocks != ""], blocks[blocks != ""]))
    edges = []
    for rows, values in ties:  # Each row is joined to the first one with its value.
        _, first, inverse = np.unique(values.ravel(), return_index=True, return_inverse=True)
        edges.append([rows, rows[first][inverse]])
    ends = np.hstack(edges)
    graph = coo_array((np.ones(ends.shape[1]), ends), shape=(len(pairs), len(pairs)))
    return connected_components(graph, directed=False)[1]


def find_strata(units: np.ndarray, groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each unit's stratum: its group, or a common one for groups too small to give every share."""
    group = np.unique(groups, return_inverse=True)[1][np.unique(units, return_index=True)[1]]
    few_units = np.bincount(group) < len(shares)
    few_pairs = np.bincount(group, np.bincount(units)) * min(shares) < 1
    return np.unique(np.where((few_units | few_pairs)[group], -1, group), return_inverse=True)[1]


def _label_bands(pairs: Pairs, units: np.ndarray, score_band: int, scored: bool) -> np.ndarray:
    """For each unit: its class, or its rarest one; or its band of so many with like scores.

    Rows that will be `scored` are not spread by a lead that one class may have by chance. Every
    fold would share that lead with its training rows, and on 40 coin flips would score 0.56.
    """
    sizes = np.bincount(units)
    if pairs.task == "score":
        means = np.nan_to_num(np.bincount(units, pairs.labels) / sizes)
        below = np.searchsorted(np.sort(means), means)
        return below // score_band if score_band else np.zeros(len(sizes))
    labels = list(map(names_in, pairs.labels))
    counts = Counter(name for names in labels for name in names)
    numbers = {name: n for n, name in enumerate(sorted(counts, key=lambda x: (counts[x], x)))}
    most = max(counts.values(), default=0)
    level = [name for name, count in counts.items() if most - count < 2 * (most + count) ** 0.5]
    if scored and any(most - counts[name] > 1 for name in level):  # Equal counts are by design.
        numbers |= dict.fromkeys(level, len(numbers) - 1)
    rarest = [min((numbers[name] for name in each), default=len(numbers)) for each in labels]
    return np.bincount(units, rarest) / sizes


def assign_parts(
    units: np.ndarray, pairs: Pairs, shares: Sequence[float], seed: int, bands: np.ndarray
) -> np.ndarray:
    """Each row's part. Units stay whole, and a part gets its share of every stratum and band."""
    sizes, strata = np.bincount(units), find_strata(units, pairs.groups, shares)
    totals = np.bincount(strata, sizes)
    order = np.random.default_rng(seed).permutation(len(sizes))
    # Taken one band after another, each is spread over the parts.
    order = order[np.argsort(bands[order], kind="stable")]
    # Units that could swamp a small part go first, where there is still room to even them out.
    large = sizes[order] > min(shares) * totals[strata[order]] / 2
    order = np.concatenate(
        [order[large][np.argsort(-sizes[order[large]], kind="stable")], order[~large]]
    )
    counts, overall = [[0] * len(shares) for _ in totals], [0] * len(shares)
    parts = np.empty(len(sizes), int)
    for unit, size, own in zip(order, sizes[order].tolist(), strata[order].tolist(), strict=True):
        loads = [(n + size / 2) / share for n, share in zip(counts[own], shares, strict=True)]
        *_, part = min(zip(loads, overall, range(len(shares)), strict=True))
        parts[unit] = part
        counts[own][part] += size
        overall[part] += size
    filled = np.array(counts)
    # Where every unit is larger than a part's share, that part takes the smallest spare one.
    floors = _MIN_FILL * np.outer(totals, shares)
    for stratum, part in np.argwhere(filled <= floors):
        surplus = filled[stratum] - floors[stratum]
        fits = (strata == stratum) & (sizes < surplus[parts]) & (sizes > -surplus[part])
        if fits.any():
            unit = min(order[fits[order]], key=sizes.__getitem__)
            filled[stratum, [parts[unit], part]] += [-sizes[unit], sizes[unit]]
            parts[unit] = part
    return parts[units]


def holdout(pairs: Pairs, share: float, seed: int, scored: bool = False) -> Split:
    """One fold, of about this share of the rows."""
    share = min(0.5, max(share, _MIN_HELD_OUT / len(pairs)))
    split = _strictest_split(pairs, [1 - share, share], seed, True, scored)
    return replace(split, parts=split.parts - 1)


def assign_folds(
    pairs: Pairs, count: int, seed: int, blocks: bool = True, scored: bool = False
) -> Split:
    """There are fewer than `count` where there are fewer units. `blocks` are kept whole."""
    return _strictest_split(pairs, [1 / count] * count, seed, blocks, scored)


def _strictest_split(
    pairs: Pairs, wanted: Sequence[float], seed: int, keep: bool, scored: bool
) -> Split:
    """Split at the first of the levels that leaves no part too small.

    Scores are spread evenly too. Otherwise a fold with high labels is predicted by a model of low
    ones, which makes the joined predictions run against the labels.
    """
    blocks = {row.block for row in pairs.rows if row.block and keep}
    # A correlation needs two pairs of a group. Where many groups cannot spare two, they stay whole.
    names, sizes = np.unique(pairs.groups, return_counts=True)
    small = set(names[sizes * min(wanted) < 2].tolist())
    whole = small if len(small) * min(wanted) >= 1 else set()
    for links in [links for links in _LEVELS if blocks or "block" not in links]:
        units = find_units(pairs, links, whole)
        shares = np.array(wanted[: units.max() + 1])
        shares /= shares.sum()
        bands = _label_bands(pairs, units, round(1 / shares.min()), scored)
        parts = assign_parts(units, pairs, shares.tolist(), seed, bands)
        counts = np.bincount(parts, minlength=len(shares))
        usable = len(shares) > 1 and (counts > _MIN_FILL * shares * len(pairs)).all()
        if links == ("block",) and len(blocks) > 1:  # Uneven parts are better than divided blocks.
            usable |= counts.all() and len(pairs) - counts.max() >= _MIN_HELD_OUT
        if usable:
            dropped = [link for link in ("block", "text")[not blocks :] if link not in links]
            broken = tuple(link for link in dropped if _divides(pairs, parts, link))
            by = ("group", *links) if whole and "row" not in links else links
            return Split(parts, units, " and ".join(by), broken)
    raise InputError(f"{len(pairs)} rows are too few to hold some out; add rows, or give --dev.")


def _divides(pairs: Pairs, parts: np.ndarray, link: str) -> bool:
    """Whether some block, or some text, is in two parts."""
    units = find_units(pairs, [link])
    return len(np.unique(units * len(pairs) + parts)) > units.max() + 1


def folds(
    data: Data, count: int = 5, *, seed: int = 0, reader: Reader | None = None, **reading: Any
) -> np.ndarray:
    """Each pair's fold, from 0. Linked pairs share a fold, so there may be fewer than `count`."""
    found = assign_folds(read_pairs(data, reader, labels=None, **reading), count, seed)
    found.warn("The folds are split")
    return found.parts


def split(
    data: Data,
    *,
    dev: float = 0.1,
    test: float = 0.1,
    seed: int = 0,
    keep_groups: bool = False,
    allow_shared_texts: bool = False,
    reader: Reader | None = None,
    **reading: Any,
) -> dict[str, Pairs]:
    """Return train, dev and test sets that share no text or block; with `keep_groups`, no group."""
    if min(dev, test) < 0 or dev + test >= 1:
        raise UsageError("--dev and --test must be shares that leave something to train on.")
    pairs = read_pairs(data, reader, labels=None, **reading)
    shares = {"train": 1 - dev - test, "dev": dev, "test": test}
    shares = {name: share for name, share in shares.items() if share > 0}
    whole = set(pairs.groups.tolist()) if keep_groups else set()
    links = ("block",) if allow_shared_texts else ("block", "text")
    units = find_units(pairs, links, whole)
    parts = assign_parts(
        units, pairs, list(shares.values()), seed, _label_bands(pairs, units, 0, False)
    )
    result = {name: pairs.take(parts == number) for number, name in enumerate(shares)}
    if empty := [name for name, part in result.items() if not part.rows]:
        raise InputError(
            f"no rows are left for {empty[0]}: {np.bincount(units).max()} of the {len(pairs)} are "
            "linked by their texts or groups. Raise its share, or pass --allow-shared-texts."
        )
    return result


def leaks(
    train: Data, test: Data, *, reader: Reader | None = None, **reading: Any
) -> list[tuple[int, int]]:
    """Positions in train and in test of pairs that are equal but for case, punctuation and order.

    Every such row is listed, with its first duplicate on the other side.
    """
    ours, theirs = (
        read_any_scales(each, reader, **reading).hashes[:, 0].tolist() for each in (train, test)
    )
    first_ours, first_theirs = (
        {key: index for index, key in reversed(list(enumerate(keys)))} for keys in (ours, theirs)
    )
    found = {(index, first_theirs[key]) for index, key in enumerate(ours) if key in first_theirs}
    found |= {(first_ours[key], index) for index, key in enumerate(theirs) if key in first_ours}
    return sorted(found)
