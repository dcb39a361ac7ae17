"""The routes, and how a mistake is answered."""

import hashlib
import secrets
from importlib.metadata import version
from typing import Annotated, Any, Protocol

from fastapi import FastAPI, Header, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from addictsim.basics import InputError
from addictsim.service import messages, pages
from addictsim.service.answers import check_request
from addictsim.service.messages import RunDescription, SimulateRequest, StudyRequest, StudyStatus, WhatifRequest
from addictsim.service.middleware import OPEN_PATHS, Guard, RequestCounts, RequestTimer, refusal
from addictsim.service.scenarios import ScenarioAnswer

StudyId = Annotated[str, Path(max_length=64)]
JobKey = Annotated[str | None, Header(max_length=256)]


class Busy(Exception):
    """There is no room for this request now."""


class Backend(Protocol):
    """Where the work is done."""

    async def answer(self, request: SimulateRequest | WhatifRequest, views: int) -> Any:
        """Answer a request that simulates at most this many views."""

    async def submit(self, name: str, request: StudyRequest) -> StudyStatus:
        """Start a study, unless one has this name."""

    async def look_up(self, name: str, cancel: bool, result: bool) -> tuple[StudyStatus, str | None] | None:
        """A study's status, and its result if that is asked for."""

    async def metrics(self) -> bytes:
        """Prometheus text."""


def build_app(run: RunDescription, backend: Backend, counts: RequestCounts, digest: bytes | None) -> FastAPI:
    """With the `digest` of a token, callers need that token."""
    app = FastAPI(
        title="AddictSim",
        version=version("addictsim"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": messages.Refusal, "description": "Refused"}},
    )
    app.add_middleware(Guard, digest=digest, ask_for_token=pages.reference(None))
    app.add_middleware(RequestTimer, counts=counts)
    _answer_mistakes(app)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """Whether a replica answers."""
        return {"status": "ok"}

    @app.get("/v1/run")
    async def describe() -> RunDescription:
        """What the served run holds."""
        return run

    @app.post("/v1/simulate")
    async def simulate(request: SimulateRequest) -> messages.SimulateAnswer:
        """Play each feed as given. Answers come in the order of the sessions."""
        return await backend.answer(request, check_request(request, run))

    @app.post("/v1/whatif")
    async def whatif(request: WhatifRequest) -> messages.WhatifAnswer:
        """Compare policies on the given sessions."""
        return await backend.answer(request, check_request(request, run))

    @app.post("/v1/studies", status_code=202)
    async def submit(request: StudyRequest, idempotency_key: JobKey = None) -> StudyStatus:
        """Compare policies in a job. The same request under the same Idempotency-Key is the same job."""
        check_request(request, run)
        content = f"{idempotency_key or secrets.token_hex()}\n{request.model_dump_json()}"
        return await backend.submit(hashlib.sha256(content.encode()).hexdigest()[:32], request)

    @app.post("/v1/scenarios", status_code=202)
    async def submit_scenario(request: messages.ScenarioRequest, idempotency_key: JobKey = None) -> StudyStatus:
        """Start a study whose result is a ScenarioAnswer, which may be shared. The analyst's page asks this way."""
        if request.run not in (None, run.run):
            raise HTTPException(409, f"run: the service now serves another run, {run.run}. Ask that one.")
        job = messages.StudyJob(**request.model_dump(exclude={"run"}), seed=run.seed, scenario_of=run.run)
        return await submit(job, idempotency_key)

    async def look_up(name: str, cancel: bool = False, result: bool = False) -> tuple[StudyStatus, str | None]:
        if found := await backend.look_up(name, cancel, result):
            return found
        raise HTTPException(404, "id: there is no such study, or it is no longer kept. Submit it again.")

    @app.get("/v1/studies/{id}")
    async def poll(id: StudyId) -> StudyStatus:
        """How far a study has come."""
        return (await look_up(id))[0]

    @app.delete("/v1/studies/{id}")
    async def cancel(id: StudyId) -> StudyStatus:
        """Stop a study. One that has ended stays as it is."""
        return (await look_up(id, cancel=True))[0]

    @app.get("/v1/studies/{id}/result", response_model=messages.WhatifAnswer | messages.DaysAnswer | ScenarioAnswer)
    async def fetch(id: StudyId) -> Response:
        """What a study found, once it is done."""
        status, result = await look_up(id, result=True)
        if result is None:
            return refusal(409, f"id: the study has no result, as its state is {status.state}. {status.error or ''}")
        return Response(result, media_type="application/json")

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics, summed over the replicas."""
        return Response(await backend.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS or digest is None else [{"token": []}]
    analyst, reference = pages.analyst(), pages.reference(schema)
    app.add_route("/", lambda _: analyst.response(), include_in_schema=False)
    app.add_route("/docs", lambda _: reference.response(), include_in_schema=False)
    app.openapi = lambda: schema  # type: ignore[method-assign]
    return app


def _answer_mistakes(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def on_mistake(_request: Request, error: InputError) -> Response:
        return refusal(422, str(error))

    @app.exception_handler(Busy)
    async def on_busy(_request: Request, error: Busy) -> Response:
        return refusal(429, str(error))

    @app.exception_handler(RequestValidationError)
    async def on_invalid(_request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}")
