"""Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

_BUCKETS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)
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
        self._latency = Histogram(
            "embedcache_request_seconds",
            "Time to answer",
            ("route", "status"),
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self._series: dict[tuple[str, int], Any] = {}

    def observe(self, route: str, status: int, seconds: float) -> None:
        if (route, status) not in self._series:
            self._series[route, status] = self._latency.labels(route, status)
        self._series[route, status].observe(seconds)

    def collect(self) -> Iterator[Any]:
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"embedcache_{name}", meaning, getattr(self, name))
        rate = self.hits / max(1, self.hits + self.misses)
        yield GaugeMetricFamily("embedcache_hit_rate", "Share of hits since the start", rate)
