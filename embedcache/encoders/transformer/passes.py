"""Planning passes: each distinct window runs once, and feeds every spec that shares it."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.encoders.devices import is_out_of_memory
from embedcache.encoders.transformer.batch import Backend, Batch, Picks, View, fetch
from embedcache.encoders.transformer.numerics import default_numerics
from embedcache.encoders.transformer.windows import Tokeniser, Window, cut
from embedcache.errors import ModelError, TextError
from embedcache.keys import Text
from embedcache.spec import Spec

log = logging.getLogger(__name__)


class _Use(NamedTuple):
    """One text's claim on a window."""

    tally: _Tally
    text: int
    start: int
    end: int
    weight: int


class _Tally:
    """Gathers one spec's vectors, and adds up the chunks of long texts."""

    def __init__(self, spec: Spec, view: View, count: int) -> None:
        self.spec, self.view = spec, view
        self.tokens = np.zeros(count, np.uint32)
        self.truncated = np.zeros(count, bool)
        self.chunks: dict[int, tuple[int, list[tuple[int, np.ndarray]]]] = {}

    def settle(self, uses: list[_Use], vectors: np.ndarray) -> Encoded:
        indexes = np.array([use.text for use in uses])
        if self.chunks:
            done = np.array([self._add(use, vectors[row]) for row, use in enumerate(uses)])
            indexes, vectors = indexes[done], vectors[done]
        vectors = finish(self.spec, vectors)
        return Encoded(self.spec, indexes, vectors, self.tokens[indexes], self.truncated[indexes])

    def _add(self, use: _Use, vector: np.ndarray) -> bool:
        """Whether the text is complete; if so, `vector` has become the mean of its chunks."""
        if use.text not in self.chunks:
            return True
        count, parts = self.chunks[use.text]
        parts.append((use.weight, vector.copy()))
        if len(parts) < count:
            return False
        vector[:] = np.average([part for _, part in parts], 0, [weight for weight, _ in parts])
        del self.chunks[use.text]
        return True


@dataclass(frozen=True)
class Pass:
    """Windows that share a prompt, longest first, so that memory runs out early or never."""

    prompt: str
    limit: int | None
    windows: list[Window]
    uses: list[list[_Use]]


def plan(
    texts: Sequence[Text],
    wanted: Wanted,
    tokeniser: Tokeniser,
    view_of: Callable[[Spec], View],
    own_pooling: str | None,
    by_text: bool,
) -> list[Pass]:
    """`by_text` is for a model that tokenises for itself, and so cannot share by token ids."""
    passes = []
    kinds = {spec: (spec.prompt, spec.max_tokens if by_text else None) for spec in wanted}
    for prompt, limit in dict.fromkeys(kinds.values()):
        specs = [spec for spec in wanted if kinds[spec] == (prompt, limit)]
        needed = sorted({index for spec in specs for index in wanted[spec]})
        tokens = dict(zip(needed, tokeniser([texts[i] for i in needed], prompt), strict=True))
        shared: dict[object, tuple[Window, list[_Use]]] = {}
        for spec in specs:
            tally = _Tally(spec, view_of(spec), len(texts))
            pool = own_pooling if spec.pool == "model" else spec.pool
            for index in wanted[spec]:
                windows, tally.truncated[index] = cut(index, texts[index], tokens[index], spec)
                tally.tokens[index] = len(tokens[index].ids)
                if len(windows) > 1:
                    tally.chunks[index] = len(windows), []
                for window in windows:
                    end = 1 if pool == "cls" else len(window.ids)
                    start, end = window.target if pool == "span" else (0, end)
                    key = (window.ids, window.text) if by_text else window.ids
                    use = _Use(tally, index, start, end, window.weight)
                    shared.setdefault(key, (window, []))[1].append(use)
        ordered = sorted(shared.values(), key=lambda entry: -len(entry[0].ids))
        passes.append(
            Pass(prompt, limit, [window for window, _ in ordered], [u for _, u in ordered])
        )
    return passes


def run(work: Pass, backend: Backend, exact: Callable[[], Backend]) -> Iterator[Encoded]:
    """Each batch is queued before the last one's results are read, which keeps a GPU busy."""
    waiting = None
    start = 0
    while start < len(work.windows):
        end = _fill(work.windows, start, backend)
        try:
            running = _Running(work, range(start, end), backend)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if end - start == 1:
                raise ModelError("out of memory on a single text; lower --max-tokens.") from error
            backend.budget = sum(len(window.ids) for window in work.windows[start:end]) // 2
            log.warning("Out of memory; going on with batches of %d tokens.", backend.budget)
            continue
        if waiting:
            yield from waiting.results(exact)
        waiting, start = running, end
        if not running.in_background:  # Then a finished batch should not wait to be committed.
            yield from running.results(exact)
            waiting = None
    if waiting:
        yield from waiting.results(exact)


def _fill(windows: list[Window], start: int, backend: Backend) -> int:
    end, total = start, 0
    while end < len(windows):
        if backend.same_length and len(windows[end].ids) != len(windows[start].ids):
            break
        total += max(1, len(windows[start if backend.padded else end].ids))
        if total > backend.budget and end > start:
            break
        end += 1
    return end


def _call(backend: Backend, batch: Batch, picks: Picks) -> dict[View, Tensor]:
    with default_numerics(backend.device.type):
        return backend(batch, picks)


class _Running:
    """A batch that has been handed to a backend."""

    def __init__(self, work: Pass, chosen: range, backend: Backend) -> None:
        self._batch = Batch(work.windows[chosen.start : chosen.stop], work.prompt, work.limit)
        self._uses: dict[View, list[_Use]] = defaultdict(list)
        picks = defaultdict(list)
        for position, number in enumerate(chosen):
            for use in work.uses[number]:
                self._uses[use.tally.view].append(use)
                picks[use.tally.view].append((position, use.start, use.end))
        self._picks: Picks = {view: np.array(rows) for view, rows in picks.items()}
        tensors = _call(backend, self._batch, self._picks)
        self.in_background = any(tensor.is_cuda for tensor in tensors.values())
        self._wait = fetch(tensors)

    def results(self, exact: Callable[[], Backend]) -> Iterator[Encoded]:
        for view, vectors in self._wait().items():
            uses = self._uses[view]
            for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1)).tolist():
                vectors[row] = self._redo(view, row, exact())
            rows = defaultdict(list)
            for row, use in enumerate(uses):
                rows[use.tally].append(row)
            for tally, chosen in rows.items():
                encoded = tally.settle([uses[row] for row in chosen], vectors[chosen])
                if len(encoded.indexes):
                    yield encoded

    def _redo(self, view: View, row: int, backend: Backend) -> np.ndarray:
        """Half precision can overflow, so compute one vector again in fp32."""
        position, start, end = self._picks[view][row]
        alone = replace(self._batch, windows=[self._batch.windows[position]])
        vector = fetch(_call(backend, alone, {view: np.array([[0, start, end]])}))()[view][0]
        if not np.isfinite(vector).all():
            raise TextError(
                self._uses[view][row].text,
                "its vector is not finite, even in fp32; drop the text or use another model",
            )
        return vector
