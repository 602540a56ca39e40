"""A shortcut for one text that fits its window, as a service or an interactive caller sends.

Planning a pass for it would take longer than a small model does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from embedcache.encoders.base import Encoded, finish
from embedcache.encoders.transformer.batch import Backend, Batch
from embedcache.encoders.transformer.passes import Planner
from embedcache.keys import Text, text_of
from embedcache.spec import Spec


def encode(
    texts: Sequence[Text],
    index: int,
    spec: Spec,
    planner: Planner,
    backend: Backend,
    in_full: Callable[[], Iterator[Encoded]],
) -> Iterator[Encoded]:
    """All that is not plain, such as a cut text or an overflow, is left to `in_full`."""
    if spec.spans or planner.by_text or backend.device.type != "cpu":
        return in_full()
    ids = planner.tokeniser.ids(spec.prompt + text_of(texts[index]))
    if not 0 < len(ids) <= min(spec.max_tokens or len(ids), backend.budget.tokens):
        return in_full()

    def run() -> Iterator[Encoded]:
        pool, view = planner.pooling if spec.pool == "model" else spec.pool, planner.view_of(spec)
        start, end = len(ids) - 1 if pool == "lasttoken" else 0, 1 if pool == "cls" else len(ids)
        batch = Batch(np.array(ids, np.int64), np.array([0, len(ids)], np.int64))
        try:
            vectors = backend(batch, {view: np.array([[0, start, end]], np.int64)})[view].numpy()
        except (RuntimeError, MemoryError):  # The full pass knows which are a lack of memory.
            vectors = None
        if vectors is None or not np.isfinite(vectors).all():
            yield from in_full()
            return
        tokens = np.array([len(ids)], np.uint32)
        yield Encoded(spec, np.array([index]), finish(spec, vectors), tokens, np.zeros(1, bool))

    return run()
