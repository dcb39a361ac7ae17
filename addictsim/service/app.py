"""The routes, and how a mistake is answered."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from addictsim.basics import InputError
from addictsim.service.answers import Answerer
from addictsim.service.messages import MAX_BODY_BYTES, RunDescription, SimulateAnswer, SimulateRequest, WhatifRequest
from addictsim.studies.results import Comparison


def build_app(answerer: Answerer) -> FastAPI:
    app = FastAPI(title="AddictSim", docs_url=None, redoc_url=None)
    # Otherwise a web page could reach this loopback port under a name of its own (DNS rebinding).
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.middleware("http")
    async def limit_body(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if "transfer-encoding" in request.headers:
            return _refusal(411, "body: send it with a Content-Length.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _refusal(413, f"body: it is over {MAX_BODY_BYTES >> 20} MiB. Send fewer sessions at a time.")
        return await proceed(request)

    @app.exception_handler(InputError)
    def on_mistake(_request: Request, error: InputError) -> Response:
        return _refusal(422, str(error))

    @app.exception_handler(RequestValidationError)
    def on_invalid(_request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/run")
    def describe() -> RunDescription:
        """What the served run holds."""
        return answerer.describe()

    @app.post("/v1/simulate")
    def simulate(request: SimulateRequest) -> SimulateAnswer:
        """Play each feed as given. Answers come in the order of the sessions."""
        return answerer.simulate(request)

    @app.post("/v1/whatif")
    def whatif(request: WhatifRequest) -> Comparison:
        """Compare policies on the given sessions."""
        return answerer.compare(request)

    return app


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)
