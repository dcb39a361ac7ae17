"""Who may call, and how much they may send. Both are decided before the body is read."""

import hashlib
import hmac
import ipaddress
import os

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from addictsim.basics import InputError
from addictsim.service.config import TOKEN_VARIABLE
from addictsim.service.messages import MAX_BODY_BYTES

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

    def __init__(self, app: ASGIApp, digest: bytes | None) -> None:
        self._app, self._digest = app, digest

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
        elif scope["path"].removeprefix(scope.get("root_path", "")) not in OPEN_PATHS:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = hashlib.sha256(token.strip().encode("latin-1")).digest()
            if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._digest):
                return refusal(401, "Authorization: send the service's token as 'Bearer TOKEN'.")
        if "transfer-encoding" in headers:
            return refusal(411, "body: send it with a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(413, f"body: it is over {MAX_BODY_BYTES >> 20} MiB. Send fewer sessions at a time.")
        return None
