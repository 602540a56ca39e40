"""The deadline and the progress of long work, which every loop over folds or trials heeds."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

LINE_SECONDS = 20.0  # With no terminal, as in a log or a notebook, a line is printed this often.
_MIN_SHARE = 0.01  # Less of a job says nothing of the time that is left.
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| about {remaining} left"
_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """A deadline has passed."""


@contextmanager
def deadline(moment: float) -> Iterator[None]:
    """Within the block, `check_time` raises once this `time.monotonic` or an outer one is past."""
    token = _deadline.set(min(moment, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTime


class _Job:
    """One bar for nested loops: each loop divides the current step of the loop around it."""

    def __init__(self, bar: tqdm) -> None:
        self.step = 0.0, 1.0  # Its start and its length, as shares of the job.
        self._bar = bar
        self._started = self._printed = time.monotonic()

    def enter(self, start: float, length: float, title: str) -> None:
        self.step, now = (start, length), time.monotonic()
        self._bar.set_description_str(title, refresh=False)
        self._bar.update(start - self._bar.n)
        if self._bar.disable and start >= _MIN_SHARE and now - self._printed >= LINE_SECONDS:
            self._printed, left = now, (now - self._started) * (1 - start) / start
            print(f"{title}: {start:.0%}, about {tqdm.format_interval(left)} left", file=sys.stderr)


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def progress(shown: bool) -> Iterator[None]:
    """Show how far the `steps` within the block are, unless they end within seconds."""
    options = {"bar_format": _FORMAT, "delay": 2, "leave": False, "smoothing": 0, "miniters": 0}
    with tqdm(total=1.0, disable=None if shown else True, **options) as bar:
        token = _job.set(_Job(bar) if shown else None)
        try:
            yield
        finally:
            _job.reset(token)


def steps(items: Sequence[T], title: str) -> Iterator[T]:
    """Yield the items as equal steps of the job's current step."""
    job = _job.get()
    start, length = job.step if job else (0.0, 0.0)
    for number, item in enumerate(items):
        if job:
            job.enter(start + length * number / len(items), length / len(items), title)
        yield item


@contextmanager
def part(title: str, share: float) -> Iterator[None]:
    """The block takes this share of the job's current step, and what follows it takes the rest."""
    job = _job.get()
    start, length = job.step if job else (0.0, 0.0)
    if job:
        job.enter(start, length * share, title)
    yield
    if job:
        job.enter(start + length * share, length * (1 - share), title)
