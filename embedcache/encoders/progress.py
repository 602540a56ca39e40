"""Progress of encoding: a bar on a terminal, and a line each minute in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_SECONDS = 60.0


@contextmanager
def progress_of(
    expected: Callable[[], int | None], shown: bool, unit: str = "text"
) -> Iterator[Callable[[int], None]]:
    """Yield the function that is told how many more are done. `expected` may change its answer."""
    if not shown:
        yield lambda _: None
        return
    from tqdm import tqdm

    done, started, last = 0, time.monotonic(), time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last
        done, total, now = done + count, expected(), time.monotonic()
        bar.total = total
        bar.update(count)
        if bar.disable and done and now - last >= LINE_SECONDS:
            last, rate = now, done / (now - started)
            line = f"{done:,} {unit}s encoded, {rate:,.1f} a second"
            if total is not None:
                left = max(0, total - done)
                line += f"; about {left:,} to go, in {tqdm.format_interval(left / rate)}"
            print(line, file=sys.stderr, flush=True)

    with tqdm(unit=unit, disable=None) as bar:  # None: only on a terminal.
        yield advance
