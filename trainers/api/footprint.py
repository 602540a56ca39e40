"""What a run costs to ship: its size on disk, and its time for one new row."""

from __future__ import annotations

import logging
import statistics
import time
from dataclasses import replace
from typing import Any

from embedcache import ModelError, Span
from embedcache.encoders import model_files
from embedcache.keys import Text, text_of
from trainers.data.pairs import Pairs
from trainers.runs.loading import OpenRun
from trainers.runs.record import ENCODERS, HELD_OUT, PLOTS, owned_files

log = logging.getLogger(__name__)

_TIMED_ROWS = 15


def footprint(opened: OpenRun, pairs: Pairs) -> dict[str, Any]:
    """Both figures are None for a run whose encoder is a function or an API."""
    if all(space.origin.kind in ("transformer", "words") for space in opened.run.spaces):
        try:
            return {"bytes": _size(opened), "milliseconds": _latency(opened, pairs)}
        except ModelError as error:  # Its vectors were all cached, so nothing else needed it.
            log.warning("%s was not timed: %s", opened.run.encoder, error)
    return {"bytes": None, "milliseconds": None}


def _size(opened: OpenRun) -> int:
    """That of its bundle: the model and its encoders."""
    assert opened.folder
    names = owned_files(opened.folder) or ()
    own = [name for name in names if name.split("/")[0] not in (HELD_OUT, ENCODERS, *PLOTS)]
    encoders = {space.spec.model: space.origin for space in opened.run.spaces}
    paths = [opened.folder / name for name in own]
    for content, origin in encoders.items():
        paths += model_files.files_for(origin, opened.sources.get(content)).values()
    return sum(path.stat().st_size for path in paths)


def _latency(opened: OpenRun, pairs: Pairs) -> float:
    """The median. The first row is left out, since it loads the encoders."""

    def vectors(texts: list[Text]) -> dict[str, Any]:
        tables = opened.cache.vectors(texts, keep=False)
        return {space.id: table for space, table in zip(opened.cache.spaces, tables, strict=True)}

    times = []
    for row in pairs.rows[:: max(1, len(pairs) // _TIMED_ROWS)][: _TIMED_ROWS + 1]:
        new = Pairs([replace(row, texts=tuple(map(_uncached, row.texts)))])
        started = time.perf_counter()
        opened.pipeline.outputs(opened.dataset(new, vectors))
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times[1:]), 2)


def _uncached(text: Text) -> Text:
    longer = text_of(text) + " \t "
    return Span(longer, text.start, text.end) if isinstance(text, Span) else longer
