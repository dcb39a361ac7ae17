"""Prometheus metrics. Each replica keeps a `Tally`, and one `Metrics` adds them up, so any replica can be scraped.

`ray.util.metrics` cannot be read back. Ray exports it for each node on a port of its own, under a `ray_` prefix.
"""

import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import prometheus_client as prometheus
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LIVE_SECONDS = 10
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


@dataclass
class Tally:
    """What a replica has done since it last reported."""

    replica: str
    run: str
    requests: deque[tuple[str, int, float]] = field(default_factory=lambda: deque(maxlen=100_000))
    """Route, status and seconds."""
    batches: deque[int] = field(default_factory=lambda: deque(maxlen=100_000))

    def take(self) -> "Tally":
        """A copy, after which this one starts again."""
        taken = Tally(self.replica, self.run, self.requests.copy(), self.batches.copy())
        self.requests.clear()
        self.batches.clear()
        return taken


class Timing:
    """ASGI middleware that enters each request in a tally, under its route's pattern, which holds no caller's text."""

    def __init__(self, app: ASGIApp, tally: Tally) -> None:
        self._app, self._tally = app, tally

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass on one request, and time it."""
        started, status = time.perf_counter(), 499  # stays if the caller hangs up first

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception:
            status = 500
            raise
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self._tally.requests.append((route, status, time.perf_counter() - started))


class Metrics:
    """The sums over all replicas of a service."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "addictsim", "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Requests that reached a replica.", ["route", "status"], **own)
        self._seconds = prometheus.Histogram(
            "request_seconds", "Time in the replica.", ["route"], buckets=_SECONDS, **own
        )
        self._batches = prometheus.Histogram(
            "batch_requests", "Requests in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64), **own
        )
        self._studies = prometheus.Gauge("studies", "Study jobs that are kept.", ["state"], **own)
        self._replicas = prometheus.Gauge("replicas", "Replicas of the fast simulator.", ["run"], **own)
        self._heard: dict[str, tuple[str, float]] = {}

    def add(self, tally: Tally) -> None:
        """Count a replica's report, and the replica itself as live."""
        now = time.monotonic()
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[1] < _LIVE_SECONDS}
        self._heard[tally.replica] = tally.run, now
        for route, status, seconds in tally.requests:
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(seconds)
        for size in tally.batches:
            self._batches.observe(size)

    def text(self, studies: Mapping[str, int]) -> bytes:
        """Prometheus's text format, given the number of studies in each state."""
        replicas = Counter(run for run, _ in self._heard.values())
        for gauge, counts in ((self._studies, studies), (self._replicas, replicas)):
            gauge.clear()
            for label, count in counts.items():
                gauge.labels(label).set(count)
        return prometheus.generate_latest(self._registry)
