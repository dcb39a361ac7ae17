"""What every request passes through: the guard on who may call and how much they may send, and the metrics."""

import hashlib
import hmac
import ipaddress
import os
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import prometheus_client as prometheus
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from addictsim.basics import InputError
from addictsim.service import TOKEN_VARIABLE
from addictsim.service.messages import MAX_BODY_BYTES
from addictsim.service.pages import Page

OPEN_PATHS = ("", "/", "/healthz")


def token_digest(host: str) -> bytes | None:
    """What replicas check callers against, so that the token itself is in nothing that Ray stores or logs."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return hashlib.sha256(os.fsencode(token)).digest()
    if not is_loopback(host):
        raise InputError(f"Other machines could reach {host!r}: set {TOKEN_VARIABLE}, or listen on 127.0.0.1.")
    return None


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a host."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def refusal(status: int, detail: str) -> Response:
    """A JSON answer that gives the cause and the fix."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": detail[:1000].encode(errors="replace").decode()}, status, headers)


class Guard:
    """Plain ASGI middleware: Starlette's other kind costs more than simulating a session."""

    def __init__(self, app: ASGIApp, digest: bytes | None, ask_for_token: Page) -> None:
        self._app, self._digest, self._ask_for_token = app, digest, ask_for_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._objection(scope) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._digest is None:
            # Otherwise a web page could reach this loopback port under a name of its own (DNS rebinding).
            name = headers.get("host", "")
            if not (is_loopback(name) or is_loopback(name.rpartition(":")[0])):
                return refusal(400, f"Host: without {TOKEN_VARIABLE}, the service answers only as localhost.")
        elif (path := scope["path"].removeprefix(scope.get("root_path", ""))) not in OPEN_PATHS:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = hashlib.sha256(token.strip().encode("latin-1")).digest()
            if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._digest):
                # A browser cannot send the token when it follows a link, so its refusal is a page that asks for it.
                if path == "/docs" and "text/html" in headers.get("accept", ""):
                    return self._ask_for_token.response(401, {"WWW-Authenticate": "Bearer"})
                return refusal(401, "Authorization: send the service's token as 'Bearer TOKEN'.")
        if "transfer-encoding" in headers:
            return refusal(411, "body: send it with a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, f"body: it is over {MAX_BODY_BYTES >> 20} MiB. Send fewer sessions at a time.")
        return None


_LIVE_SECONDS = 10
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


@dataclass
class RequestCounts:
    """What a replica has done since it last reported."""

    replica: str
    run: str
    requests: deque[tuple[str, int, float]] = field(default_factory=lambda: deque(maxlen=100_000))
    """Route, status and seconds."""
    batches: deque[int] = field(default_factory=lambda: deque(maxlen=100_000))

    def take(self) -> RequestCounts:
        """A copy, after which this one starts again."""
        taken = RequestCounts(self.replica, self.run, self.requests.copy(), self.batches.copy())
        self.requests.clear()
        self.batches.clear()
        return taken


class RequestTimer:
    """ASGI middleware that enters each request in a counts, under its route's pattern, which holds no caller's text."""

    def __init__(self, app: ASGIApp, counts: RequestCounts) -> None:
        self._app, self._counts = app, counts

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
                self._counts.requests.append((route, status, time.perf_counter() - started))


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

    def add(self, counts: RequestCounts) -> None:
        """Count a replica's report, and the replica itself as live."""
        now = time.monotonic()
        self._heard = {name: heard for name, heard in self._heard.items() if now - heard[1] < _LIVE_SECONDS}
        self._heard[counts.replica] = counts.run, now
        for route, status, seconds in counts.requests:
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(seconds)
        for size in counts.batches:
            self._batches.observe(size)

    def text(self, studies: Mapping[str, int]) -> bytes:
        """Prometheus's text format, given the number of studies in each state."""
        replicas = Counter(run for run, _ in self._heard.values())
        for gauge, counts in ((self._studies, studies), (self._replicas, replicas)):
            gauge.clear()
            for label, count in counts.items():
                gauge.labels(label).set(count)
        return prometheus.generate_latest(self._registry)
