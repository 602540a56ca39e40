"""Rows as fine-tuning's loss sees them, and which of them go into a batch together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from embedcache import InputError, Span
from embedcache.encoders.transformer.tunable import Tokens, Tunable
from embedcache.keys import text_of
from trainers.data.pairs import Pairs
from trainers.tasks import Task

Windows = list[tuple[Tokens, ...]]  # For each row: one for each text, or one for both.


class Examples(NamedTuple):
    windows: Windows
    targets: np.ndarray  # Scores run from 0 to 1 within their data set.
    weights: np.ndarray
    sets: np.ndarray  # Each row's data set.

    @staticmethod
    def of(
        sets: list[Pairs], scales: list[Pairs], task: Task, windows: Callable[[Pairs], Windows]
    ) -> Examples:
        """Each set's scores are brought from the range of its twin among `scales` to 0-1."""
        targets = [task.targets(pairs) for pairs in sets]
        if not task.classes:
            both = zip(targets, (pairs.labels for pairs in scales), strict=False)
            targets = [(x - y.min()) / (np.ptp(y) or 1) for x, y in both]
        return Examples(
            [row for pairs in sets for row in windows(pairs)],
            np.concatenate(targets),
            np.concatenate(list(map(task.weights, sets))),
            np.repeat(np.arange(len(sets)), list(map(len, sets))),
        )

    def tokens(self, distinct: bool = True) -> int:
        windows = [window for row in self.windows for window in row]
        return sum(len(window.ids) for window in (set(windows) if distinct else windows))

    def take(self, rows: np.ndarray) -> Examples:
        windows = [self.windows[row] for row in rows.tolist()]
        return Examples(windows, self.targets[rows], self.weights[rows], self.sets[rows])


def joined_windows(encoder: Tunable, pairs: Pairs, directed: bool) -> Windows:
    both: list[Any] = [tuple(map(text_of, row.texts)) for row in pairs.rows]
    if not directed:  # One order for both, so that the score is the same.
        both = [sorted(texts, key=lambda text: (len(text), text)) for texts in both]
    return [(window,) for window in encoder.joined(both)]


def separate_windows(encoder: Tunable, pairs: Pairs, spans: bool) -> Windows:
    texts: list[Any] = list(dict.fromkeys(text for row in pairs.rows for text in row.texts))
    if spans:
        for row in pairs.rows:
            if not all(isinstance(text, Span) for text in row.texts):
                raise InputError(
                    f"{row.place}: a text has no target word, which this model reads; "
                    "give its offsets, as with --span."
                )
        windows = encoder.targets(texts)
    else:
        windows = encoder.windows(list(map(text_of, texts)))
    found = dict(zip(texts, windows, strict=True))
    return [tuple(found[text] for text in row.texts) for row in pairs.rows]


def linked_rows(windows: Windows, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Sets of the pairs among up to `size` texts, in a random order, until each text is in one.

    A step costs by the text. Where a text is in many pairs, such a set holds several for each.
    """
    partners: dict[Tokens, list[tuple[int, Tokens]]] = defaultdict(list)
    for row, (first, second) in enumerate(windows):
        partners[first].append((row, second))
        partners[second].append((row, first))
    texts, covered, used = list(partners), set[Tokens](), set[int]()

    def grown_from(text: Tokens) -> np.ndarray:
        """The next text is the one that adds the most pairs, or else one that is in no set yet."""
        members, rows, links = set[Tokens](), list[int](), Counter[Tokens]()
        while True:
            members.add(text)
            covered.add(text)
            for row, other in partners[text]:
                if row not in used and other in members:
                    rows.append(row)
                    used.add(row)
                elif row not in used:
                    links[other] += 1
            if len(members) == size or not links:
                return np.array(rows, int)
            text = max(links, key=lambda x: (links[x], x not in covered, random.random()))
            del links[text]

    starts = (texts[at] for at in random.permutation(len(texts)))
    found = [grown_from(text) for text in starts if text not in covered]
    return [found[at] for at in random.permutation(len(found))]
