"""A trained run in the service. Its vectors come through the lanes, as all others do."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from embedcache.errors import TextError
from embedcache.group import CacheGroup
from embedcache.keys import Text
from embedcache.service.lanes import Lane
from embedcache.service.limits import Refusal

# Loads a `trainers.Scorer` that reads its vectors from the given object. It also returns the
# `CacheGroup` which that object stands in for, the range of the run's scores, its task, and whether
# it takes pairs.
LoadScorer = Callable[[Any], tuple[Any, CacheGroup, tuple[float, float], Any, bool]]


class ServedRun:
    """`lanes` must be set to those of `group`'s spaces."""

    def __init__(self, load: LoadScorer) -> None:
        self._scorer, self.group, self.score_range, self.task, self.paired = load(self)
        # Whether an input has one score: on the labels' scale, or the positive class's probability.
        self.ranks = (self.task.name, len(self.task.classes)) in (("score", 0), ("class", 2))
        self.lanes: list[Lane] = []
        self._threads = ThreadPoolExecutor(4, "embedcache-scorer")
        self._fetched = threading.local()

    def vectors(self, texts: Sequence[Text], **_: Any) -> list[np.ndarray]:
        """For the scorer: what was fetched for the request that this thread is scoring."""
        rows = [self._fetched.rows[text] for text in texts]
        return [table[rows] for table in self._fetched.tables]

    async def outputs(
        self, inputs: Sequence[Sequence[Text]], group: str | None
    ) -> tuple[np.ndarray, int]:
        """The scores or the classes' probabilities, and how many texts were truncated."""
        method = self._scorer.probabilities if self.task.classes else self._scorer.score
        return await self._ask(lambda: method(inputs, group), inputs)

    async def rank(self, query: str, texts: list[str], group: str | None) -> tuple[np.ndarray, int]:
        pairs = [(query, text) for text in texts]
        return await self._ask(lambda: self._scorer.score(pairs, group), pairs, unkept=[query])

    async def _ask(
        self, call: Callable[[], Any], inputs: Sequence[Sequence[Text]], unkept: Sequence[Text] = ()
    ) -> tuple[Any, int]:
        kept = list(dict.fromkeys(text for each in inputs for text in each if text not in unkept))
        fetches = [self._fetch(kept, True, inputs), self._fetch(unkept, False, inputs)]
        first, second = await asyncio.gather(*fetches)
        answers = list(zip(first, second, strict=True))

        def in_thread() -> Any:
            self._fetched.rows = {text: row for row, text in enumerate([*kept, *unkept])}
            self._fetched.tables = [np.concatenate([a.vectors, b.vectors]) for a, b in answers]
            try:
                return call()
            finally:
                vars(self._fetched).clear()

        result = await asyncio.get_running_loop().run_in_executor(self._threads, in_thread)
        return result, max((a.truncated + b.truncated for a, b in answers), default=0)

    async def _fetch(
        self, texts: Sequence[Text], keep: bool, inputs: Sequence[Sequence[Text]]
    ) -> list[Any]:
        try:
            return await asyncio.gather(*(lane.vectors(texts, keep=keep) for lane in self.lanes))
        except TextError as error:
            number = next(n for n, each in enumerate(inputs) if texts[error.index] in each)
            raise Refusal(400, f"entry {number}: {error.reason}.") from None
        except Refusal as refusal:
            if refusal.missing:  # Those positions are among the distinct texts.
                raise Refusal(404, "some of the texts are not cached.", code="not_cached") from None
            raise
