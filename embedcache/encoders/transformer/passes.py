"""Planning and running passes: each distinct window runs once, and feeds every spec that has it."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count

import numpy as np

from embedcache.encoders.base import Encoded, Wanted, finish
from embedcache.encoders.devices import is_out_of_memory
from embedcache.encoders.transformer.batch import Backend, Batch, View, fetch
from embedcache.encoders.transformer.windows import Cutter, Tokeniser, Windows
from embedcache.errors import ModelError, TextError
from embedcache.keys import Text, text_of
from embedcache.spec import Spec

log = logging.getLogger(__name__)


class _Demand:
    """The windows that one spec needs. It gathers their vectors, and averages a text's chunks."""

    def __init__(
        self, spec: Spec, view: View, windows: Windows, picks: np.ndarray, tokens: np.ndarray
    ) -> None:
        """A pick is a window's place in the pass, and the tokens [start, end) to average."""
        self.spec, self.view, self._tokens = spec, view, tokens
        order = picks[:, 0].argsort(kind="stable")
        self.picks, self.owners = picks[order], windows.owners[order]
        self._weights = windows.weights[order]
        self._counts = np.bincount(self.owners, minlength=len(tokens))
        self._chunks: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)

    def settle(self, rows: slice, vectors: np.ndarray) -> Encoded:
        """The texts that these windows' vectors complete."""
        indexes = self.owners[rows]
        done = self._counts[indexes] == 1
        if not done.all():
            for row in np.flatnonzero(~done).tolist():
                done[row] = self._add_chunk(indexes[row], self._weights[rows][row], vectors[row])
            indexes, vectors = indexes[done], vectors[done]
        tokens = self._tokens[indexes]
        is_cut = tokens > (self.spec.max_tokens or np.inf)
        truncated = is_cut & (self.spec.long != "chunk")
        return Encoded(self.spec, indexes, finish(self.spec, vectors), tokens, truncated)

    def _add_chunk(self, text: int, weight: int, vector: np.ndarray) -> bool:
        """Whether the text is complete; if so, `vector` has become the mean of its chunks."""
        self._chunks[text].append((weight, vector.copy()))
        if len(self._chunks[text]) < self._counts[text]:
            return False
        weights, vectors = zip(*self._chunks.pop(text), strict=True)
        vector[:] = np.average(vectors, 0, weights)
        return True


@dataclass(frozen=True)
class Pass:
    windows: Batch  # Longest first, so that memory runs out early or never.
    demands: list[_Demand]


@dataclass(frozen=True)
class Planner:
    tokeniser: Tokeniser
    view_of: Callable[[Spec], View]
    pooling: str | None  # What the model's own pooling reads.
    by_text: bool  # For a model that tokenises for itself.
    chunks_by_text: bool = False  # Whether its own pooling takes a chunk as a text of its own.

    def plan(self, texts: Sequence[Text], wanted: Wanted) -> list[Pass]:
        groups: dict[tuple[str, int | None], dict[Spec, np.ndarray]] = defaultdict(dict)
        for spec, indexes in wanted.items():
            if len(indexes):
                limit = spec.max_tokens if self.by_text else None
                groups[spec.prompt, limit][spec] = np.asarray(indexes, np.int64)
        return [self._plan(texts, group, *shared) for shared, group in groups.items()]

    def _plan(
        self, texts: Sequence[Text], wanted: dict[Spec, np.ndarray], prompt: str, limit: int | None
    ) -> Pass:
        is_needed = np.zeros(len(texts), bool)
        for indexes in wanted.values():
            is_needed[indexes] = True
        strings = list(map(text_of, compress(texts, is_needed.tolist())))
        row_of = dict(zip(dict.fromkeys(strings), count()))  # Several spans may share a string.
        cutter = Cutter(self.tokeniser, list(row_of), list(wanted))
        rows = np.zeros(len(texts), np.int64)
        rows[is_needed] = np.fromiter(map(row_of.__getitem__, strings), np.int64, len(strings))
        cuts = {}
        for spec, indexes in wanted.items():
            alone = self.chunks_by_text and (spec.pool, spec.long) == ("model", "chunk")
            cuts[spec] = cutter.cut(spec, texts, indexes, rows[indexes], alone)

        batch = replace(cutter.batch(with_texts=self.by_text), prompt=prompt, limit=limit)
        is_used = np.zeros(len(batch), bool)
        for windows in cuts.values():
            is_used[windows.numbers] = True
        order = np.flatnonzero(is_used)[np.argsort(-batch.lengths[is_used], kind="stable")]
        places = np.empty(len(batch), np.int64)
        places[order] = np.arange(len(order))
        demands = []
        for spec, windows in cuts.items():
            pool = self.pooling if spec.pool == "model" else spec.pool
            ranges = _pooled(pool, batch.lengths[windows.numbers], windows.targets)
            picks = np.column_stack([places[windows.numbers], *ranges])
            tokens = cutter.counts(spec)[rows].astype(np.uint32)
            demands.append(_Demand(spec, self.view_of(spec), windows, picks, tokens))
        return Pass(batch.take(order), demands)


def _pooled(pool: str | None, lengths: np.ndarray, targets: np.ndarray) -> Sequence[np.ndarray]:
    """The tokens [start, end) of each window that a pooling averages."""
    if pool == "span":
        return targets[:, 0], targets[:, 1]
    starts = np.maximum(lengths - 1, 0) if pool == "lasttoken" else np.zeros_like(lengths)
    return starts, np.minimum(lengths, 1) if pool == "cls" else lengths


def run(work: Pass, backend: Backend, exact: Callable[[], Backend] | None) -> Iterator[Encoded]:
    """Each batch is queued before the last one's results are read, which keeps a GPU busy.

    Rows that are not finite are computed again by `exact`, or left as they are without one.
    """
    waiting = None
    start = 0
    while start < len(work.windows):
        end = _fill(work.windows, start, backend)
        try:
            running = _Running(work, start, end, backend)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if end - start == 1:
                raise ModelError("out of memory on a single text; lower --max-tokens.") from error
            backend.budget.halve(int(work.windows.lengths[start:end].sum()))
            log.warning("Out of memory; going on with batches of %d tokens.", backend.budget.tokens)
            continue
        backend.budget.fitted()
        if waiting:
            yield from waiting.results(exact)
        waiting, start = running, end
        if backend.device.type != "cuda":  # A finished batch should not wait to be committed.
            yield from running.results(exact)
            waiting = None
    if waiting:
        yield from waiting.results(exact)


def _fill(windows: Batch, start: int, backend: Backend) -> int:
    """Where the batch that begins with this window ends."""
    budget, length = backend.budget.tokens, int(windows.lengths[start])
    if backend.padded:
        end = start + budget // max(1, length)
    else:
        end = int(windows.bounds.searchsorted(windows.bounds[start] + budget, "right")) - 1
    if backend.same_length:
        end = min(end, int((-windows.lengths).searchsorted(-length, "right")))
    return min(max(end, start + 1), len(windows))


class _Running:
    """A batch that has been handed to a backend."""

    def __init__(self, work: Pass, start: int, end: int, backend: Backend) -> None:
        self._batch = work.windows.take(np.arange(start, end))
        self._shares: dict[View, list[tuple[_Demand, slice]]] = defaultdict(list)
        for demand in work.demands:
            rows = slice(*demand.picks[:, 0].searchsorted([start, end]).tolist())
            if rows.start < rows.stop:
                self._shares[demand.view].append((demand, rows))
        self._picks = {
            view: np.concatenate([demand.picks[rows] for demand, rows in shares]) - [start, 0, 0]
            for view, shares in self._shares.items()
        }
        self._wait = fetch(backend(self._batch, self._picks))

    def results(self, exact: Callable[[], Backend] | None) -> Iterator[Encoded]:
        for view, vectors in self._wait().items():
            if exact is not None and not np.isfinite(vectors).all():
                self._redo(view, vectors, exact())
            start = 0
            for demand, rows in self._shares[view]:
                end = start + rows.stop - rows.start
                encoded, start = demand.settle(rows, vectors[start:end]), end
                if len(encoded.indexes):
                    yield encoded

    def _redo(self, view: View, vectors: np.ndarray, backend: Backend) -> None:
        """Half precision can overflow, so compute those rows again in fp32, together."""
        bad = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
        bad = bad[self._picks[view][bad, 0].argsort(kind="stable")]
        picks = self._picks[view][bad]
        windows = self._batch.take(picks[:, 0])
        picks[:, 0], start = np.arange(len(bad)), 0
        while start < len(bad):
            end = _fill(windows, start, backend)
            chosen = {view: picks[start:end] - [start, 0, 0]}
            wait = fetch(backend(windows.take(np.arange(start, end)), chosen))
            vectors[bad[start:end]], start = wait()[view], end
        for row in bad[~np.isfinite(vectors[bad]).all(axis=1)]:
            owners = np.concatenate([demand.owners[rows] for demand, rows in self._shares[view]])
            raise TextError(
                int(owners[row]),
                "its vector is not finite, even in fp32; drop the text or use another model",
            )


def vectors_of(
    texts: Sequence[Text], specs: Sequence[Spec], planner: Planner, backend: Backend
) -> list[np.ndarray]:
    """A few probe texts' vectors under each spec, just as the backend gives them."""
    # Probes must not trip over the user's rule for long texts.
    specs = [replace(spec, long="truncate") for spec in specs]
    found = {spec: np.empty((len(texts), spec.dim), np.float32) for spec in specs}
    with np.errstate(invalid="ignore", over="ignore"):
        for work in planner.plan(texts, dict.fromkeys(specs, range(len(texts)))):
            for part in run(work, backend, None):
                found[part.spec][part.indexes] = part.vectors
    return [found[spec] for spec in specs]
