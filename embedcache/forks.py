"""What a forked child, such as a DataLoader's worker, must not take over from its parent."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

T = TypeVar("T")


@cache
def one_thread_in_children(set_threads: Callable[[int], object]) -> None:
    """OpenMP's threads do not survive a fork, and a child would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(set_threads, 1))


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Each process makes its own. Two that shared a connection would read each other's replies."""
    made = cache(lambda _: make())
    made(os.getpid())  # Now, before threads can race for it.
    return lambda: made(os.getpid())
