"""Which pairs belong together, and the splits that keep them together.

Two pairs are linked if they share a block or a text, or are duplicates. Texts are compared without
case, spacing and punctuation. A *unit* is a connected set of linked pairs. The holdout, folds,
`data split` and the bootstrap all work on whole units.
"""

from __future__ import annotations

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedcache import InputError, Span, UsageError
from embedcache.keys import Text, text_of
from embedcache.tables import Reader
from trainers.data.classes import names_in
from trainers.data.pairs import Pairs
from trainers.data.reading import Data, read_pairs

log = logging.getLogger(__name__)

_SEPARATORS = re.compile(r"[\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f]+")
# The links to respect, strictest first. All but "row" keep duplicate pairs together.
_LEVELS = (("block", "text"), ("block",), ("text",), ("pair",), ("row",))
_MIN_FILL = 1 / 3  # A part with no more than this fraction of its share is too small.
_MIN_HELD_OUT = 3

Keys = list[frozenset[Hashable]]


@dataclass(frozen=True)
class Split:
    """Each pair's part and unit, numbered from 0."""

    parts: np.ndarray
    units: np.ndarray
    by: str  # What was kept together, such as "block and text".
    broken: tuple[str, ...]  # Of "block" and "text", those that had to be divided.

    def warn(self, what: str) -> None:
        if self.broken:
            log.warning(
                "%s by %s, since keeping each %s whole leaves too few independent sets. "
                "Results on new %s may be worse.",
                what,
                self.by,
                " and ".join(self.broken),
                " and ".join(f"{link}s" for link in self.broken),
            )


def _text_key(text: Text) -> tuple[str, int]:
    def letters(part: str) -> str:
        return _SEPARATORS.sub("", unicodedata.normalize("NFKC", part).casefold())

    before = len(letters(text.text[: text.start])) if isinstance(text, Span) else -1
    return letters(text_of(text)) or text_of(text), before


def pair_keys(pairs: Pairs) -> Keys:
    """Keys that are equal for duplicates: pairs that differ in case, punctuation or order alone."""
    keys = {text: _text_key(text) for text in {text for row in pairs.rows for text in row.texts}}
    return [frozenset(keys[text] for text in row.texts) for row in pairs.rows]


def find_units(
    pairs: Pairs, keys: Keys, links: Collection[str], groups: Collection[str] = ()
) -> np.ndarray:
    """Number the connected components under these `links`. Each of `groups` is linked too."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if "row" in links:
        return np.arange(len(pairs))
    first: dict[Hashable, int] = {}
    edges = []
    for index, (row, key) in enumerate(zip(pairs.rows, keys, strict=True)):
        shared: list[Hashable] = list(key) if "text" in links else [key]
        if "block" in links and row.block:
            shared.append(("block", row.block))
        if row.group in groups:
            shared.append(("group", row.group))
        edges += [(index, first.setdefault(each, index)) for each in shared]
    graph = coo_array((np.ones(len(edges)), np.transpose(edges)), shape=(len(pairs), len(pairs)))
    return connected_components(graph, directed=False)[1]


def find_strata(units: np.ndarray, groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each unit's stratum: its group, or a common one for groups too small to give every share."""
    group = np.unique(groups, return_inverse=True)[1][np.unique(units, return_index=True)[1]]
    few_units = np.bincount(group) < len(shares)
    few_pairs = np.bincount(group, np.bincount(units)) * min(shares) < 1
    return np.unique(np.where((few_units | few_pairs)[group], -1, group), return_inverse=True)[1]


def _class_numbers(pairs: Pairs) -> np.ndarray:
    """Each row's class, or its rarest one, numbered from the rarest."""
    labels = list(map(names_in, pairs.labels))
    counts = Counter(name for names in labels for name in names)
    numbers = {name: n for n, name in enumerate(sorted(counts, key=lambda x: (counts[x], x)))}
    return np.array(
        [min((numbers[name] for name in each), default=len(numbers)) for each in labels]
    )


def assign_parts(units: np.ndarray, pairs: Pairs, shares: Sequence[float], seed: int) -> np.ndarray:
    """Each pair's part. Units stay whole, and a part gets its share of every stratum and class."""
    sizes, strata = np.bincount(units), find_strata(units, pairs.groups, shares)
    totals = np.bincount(strata, sizes)
    order = np.random.default_rng(seed).permutation(len(sizes))
    if pairs.task != "score":  # Taken one class after another, each is spread over the parts.
        classes = np.bincount(units, _class_numbers(pairs)) / sizes
        order = order[np.argsort(classes[order], kind="stable")]
    # Units that could swamp a small part go first, where there is still room to even them out.
    large = sizes[order] > min(shares) * totals[strata[order]] / 2
    order = np.concatenate(
        [order[large][np.argsort(-sizes[order[large]], kind="stable")], order[~large]]
    )
    filled, parts = np.zeros((len(totals), len(shares))), np.empty(len(sizes), int)
    for unit in order:
        load = (filled[strata[unit]] + sizes[unit] / 2) / shares
        parts[unit] = np.lexsort((filled.sum(axis=0), load))[0]
        filled[strata[unit], parts[unit]] += sizes[unit]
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


def holdout(pairs: Pairs, share: float, seed: int) -> Split:
    """Part 1 is held out for validation, and part 0 is trained on."""
    share = min(0.5, max(share, _MIN_HELD_OUT / len(pairs)))
    return _strictest_split(pairs, [1 - share, share], seed)


def assign_folds(pairs: Pairs, count: int, seed: int) -> Split:
    """The parts are folds. There are fewer than `count` where there are fewer units."""
    return _strictest_split(pairs, [1 / count] * count, seed)


def _strictest_split(pairs: Pairs, wanted: Sequence[float], seed: int) -> Split:
    """Split at the first of the levels that leaves no part too small."""
    keys, blocks = pair_keys(pairs), {row.block for row in pairs.rows if row.block}
    # A correlation needs two pairs of a group. Where many groups cannot spare two, they stay whole.
    names, sizes = np.unique(pairs.groups, return_counts=True)
    small = set(names[sizes * min(wanted) < 2].tolist())
    whole = small if len(small) * min(wanted) >= 1 else set()
    for links in [links for links in _LEVELS if blocks or "block" not in links]:
        units = find_units(pairs, keys, links, whole)
        shares = np.array(wanted[: units.max() + 1])
        shares /= shares.sum()
        parts = assign_parts(units, pairs, shares.tolist(), seed)
        counts = np.bincount(parts, minlength=len(shares))
        usable = len(shares) > 1 and (counts > _MIN_FILL * shares * len(pairs)).all()
        if links == ("block",) and len(blocks) > 1:  # Uneven parts are better than divided blocks.
            usable |= counts.all() and len(pairs) - counts.max() >= _MIN_HELD_OUT
        if usable:
            dropped = [link for link in ("block", "text") if link not in links]
            broken = tuple(link for link in dropped if _divides(pairs, keys, parts, link))
            by = ("group", *links) if whole and "row" not in links else links
            return Split(parts, units, " and ".join(by), broken)
    raise InputError(f"{len(pairs)} pairs are too few to hold some out; add pairs, or give --dev.")


def _divides(pairs: Pairs, keys: Keys, parts: np.ndarray, link: str) -> bool:
    """Whether some block, or some text, is in two parts."""
    if link == "block" and not any(row.block for row in pairs.rows):
        return False
    units = find_units(pairs, keys, [link])
    return len(set(zip(units.tolist(), parts.tolist(), strict=True))) > units.max() + 1


def out_of_fold(
    folds: np.ndarray, fit_predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Predict each fold from the rest, and return the predictions in the pairs' order.

    `fit_predict` gets the masks of the training and the held-out pairs. Pairs in fold -1 are only
    trained on, and get no prediction.
    """
    found = [fit_predict(folds != fold, folds == fold) for fold in range(folds.max() + 1)]
    positions = np.argsort(folds[folds >= 0], kind="stable")
    return np.concatenate(found)[np.argsort(positions)]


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
    units = find_units(pairs, pair_keys(pairs), links, whole)
    parts = assign_parts(units, pairs, list(shares.values()), seed)
    result = {name: pairs.take(parts == number) for number, name in enumerate(shares)}
    if empty := [name for name, part in result.items() if not part.rows]:
        raise InputError(
            f"no pairs are left for {empty[0]}: {np.bincount(units).max()} of the {len(pairs)} are "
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
        pair_keys(read_pairs(each, reader, labels=None, **reading)) for each in (train, test)
    )
    first_ours, first_theirs = (
        {key: index for index, key in reversed(list(enumerate(keys)))} for keys in (ours, theirs)
    )
    found = {(index, first_theirs[key]) for index, key in enumerate(ours) if key in first_theirs}
    found |= {(first_ours[key], index) for index, key in enumerate(theirs) if key in first_ours}
    return sorted(found)
