"""A trained run in the service. Its vectors come through the lanes, as all others do."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from embedcache.errors import TextError
from embedcache.keys import Text
from embedcache.service.lanes import Lane
from embedcache.service.limits import Refusal


class ServedRun:
    """Of a `trainers.Scorer`. `lanes` must be set to those of `group`'s spaces."""

    def __init__(self, scorer: Any) -> None:
        self._scorer, self.task, self.group = scorer, scorer.task, scorer.opened.cache
        self.score_range, self.paired = scorer.opened.run.label_range, scorer.opened.run.paired
        # Whether an input has one score: on the labels' scale, or the positive class's probability.
        self.ranks = bool(self.task.positive or not self.task.classes)
        self._keeps = scorer.opened.shards is not None  # A bundle has no cache until given one.
        self.lanes: list[Lane] = []
        self._threads = ThreadPoolExecutor(4, "embedcache-scorer")

    async def rank(self, query: str, texts: list[str], group: str | None) -> tuple[np.ndarray, int]:
        outputs, truncated = await self.outputs([(query, text) for text in texts], group, [query])
        return self.task.scores(outputs), truncated

    async def outputs(
        self,
        inputs: Sequence[Sequence[Text]],
        group: str | None,
        unkept: Sequence[Text] = (),
        fields: Sequence[dict[str, Any]] | None = None,
    ) -> tuple[np.ndarray, int]:
        """The scores or the classes' probabilities, and how many texts were truncated."""
        names = [each.name for each in self.task.fields]
        if any({*each} != {*names} for each in fields or [{}]):
            wanted = f"give /score each entry's {', '.join(names)}, with null where one is missing"
            raise Refusal(400, f"fields: {wanted if names else 'the run has none'}.", "fields")
        rows: Any = inputs
        if names:
            rows, inputs = self._scorer.opened.rows(inputs, fields)
        kept = list(dict.fromkeys(text for each in inputs for text in each if text not in unkept))
        fetches = [self._fetch(kept, self._keeps, inputs), self._fetch(unkept, False, inputs)]
        answers = list(zip(*await asyncio.gather(*fetches), strict=True))
        positions = {text: row for row, text in enumerate([*kept, *unkept])}

        def vectors(texts: list[Text]) -> dict[str, np.ndarray]:
            at = [positions[text] for text in texts]
            return {
                space.id: np.concatenate([first.vectors, second.vectors])[at]
                for space, (first, second) in zip(self.group.spaces, answers, strict=True)
            }

        loop = asyncio.get_running_loop()
        outputs = await loop.run_in_executor(
            self._threads, self._scorer.outputs, rows, group, vectors
        )
        return outputs, max((a.truncated + b.truncated for a, b in answers), default=0)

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
