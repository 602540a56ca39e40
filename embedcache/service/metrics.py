"""Prometheus metrics."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

_BUCKETS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, math.inf)
_COUNTERS = {
    "hits": "Texts found in the cache",
    "misses": "Texts not found in the cache",
    "encoded": "Texts encoded",
    "tokens_saved": "Tokens of the texts that were answered without being encoded for that request",
    "tokens_encoded": "Tokens of the texts encoded",
    "truncated": "Texts asked for that are longer than the token limit",
    "evicted": "Vectors erased to stay under --max-size",
}


class Metrics:
    """The counts are plain numbers, changed only on the event loop, and read at each scrape."""

    def __init__(self) -> None:
        self.hits = self.misses = self.encoded = self.truncated = self.evicted = 0
        self.tokens_saved = self.tokens_encoded = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.queue = Gauge(
            "embedcache_queue", "Texts that wait to be encoded", registry=self.registry
        )
        self._counts: dict[tuple[str, int], list[int]] = defaultdict(lambda: [0] * len(_BUCKETS))
        self._seconds: dict[tuple[str, int], float] = defaultdict(float)

    def observe(self, route: str, status: int, seconds: float) -> None:
        """The library's own histogram takes locks, which slow a hit."""
        self._counts[route, status][bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[route, status] += seconds

    def collect(self) -> Iterator[Any]:
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"embedcache_{name}", meaning, getattr(self, name))
        rate = self.hits / max(1, self.hits + self.misses)
        yield GaugeMetricFamily("embedcache_hit_rate", "Share of hits since the start", rate)
        latency = HistogramMetricFamily(
            "embedcache_request_seconds", "Time to answer", labels=("route", "status")
        )
        for (route, status), counts in self._counts.items():
            buckets = zip(map(floatToGoString, _BUCKETS), accumulate(counts), strict=True)
            latency.add_metric((route, str(status)), list(buckets), self._seconds[route, status])
        yield latency
