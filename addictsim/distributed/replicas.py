"""The service's two kinds of replica: the API with the fast simulator, and the LLM behind it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import ray
from fastapi import FastAPI
from ray import cloudpickle, serve
from ray.serve._private import replica
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from addictsim.basics import InputError, Progress
from addictsim.distributed.cluster import on_loopback
from addictsim.distributed.ledger import LedgerLink, node_threads
from addictsim.service.answers import Answerer
from addictsim.service.app import Busy, build_app
from addictsim.service.config import ServeConfig
from addictsim.service.messages import MAX_VIEWS, OPEN_STUDIES, SimulateRequest, StudyRequest, WhatifRequest
from addictsim.service.metrics import Tally
from addictsim.service.replies import RunDescription, StudyStatus

BATCHED_VIEWS = 20_000
"""A larger request gains nothing from a batch, and would hold up its mates."""
LARGE_REQUESTS, LARGE_VIEWS = 32, 3 * MAX_VIEWS
"""How much of the rest a replica takes on, which bounds the wait."""
_REPORT_SECONDS = 2
_ONE_AT_A_TIME = ThreadPoolExecutor(1)


class Served(Protocol):
    """A run, as a recipe that any process of the cluster can open."""

    @property
    def llm(self) -> str | None: ...

    def open(self, simulator: str, threads: int) -> Answerer: ...

    def describe(self, fast: Answerer) -> RunDescription: ...

    def study(self, run: str, request: str, threads: int, progress: Progress) -> str:
        """From JSON to JSON. `run` is the version that the caller was promised."""


class Llm:
    """Takes one request at a time, as its answers would otherwise depend on their batch mates."""

    def __init__(self, served: Served) -> None:
        _keep_on_loopback()
        self._answerer = served.open(served.llm or "", node_threads())

    async def answer(self, request: SimulateRequest | WhatifRequest) -> Any:
        # If a caller hangs up, Serve sends the next request at once. The one thread keeps it out of the model.
        return await asyncio.get_running_loop().run_in_executor(_ONE_AT_A_TIME, _alone, self._answerer, request)


class Api:
    def __init__(self, served: Served, config: ServeConfig, digest: bytes | None, llm: DeploymentHandle | None) -> None:
        _keep_on_loopback()
        context = serve.get_replica_context()
        self._served, self._config, self._digest, self._llm = served, config, digest, llm
        self._fast = served.open("fast", 1)
        self._fast.warm_up()
        self._ledger, self._tally = LedgerLink(context.app_name), Tally(context.replica_tag, self._fast.run)
        self._large: list[int] = []
        self._batched.set_max_batch_size(config.batch_requests)  # type: ignore[attr-defined]
        self._reporter = asyncio.create_task(self._keep_reporting())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_app(self._served.describe(self._fast), self, self._tally, self._digest)

    async def answer(self, request: SimulateRequest | WhatifRequest, views: int) -> Any:
        if self._llm and request.simulator != "fast":
            try:
                answer = await self._llm.answer.remote(request)
            except (BackPressureError, DeploymentUnavailableError, ray.exceptions.RayActorError):
                raise Busy("simulator: the LLM is busy or starting. Try again shortly.") from None
        elif isinstance(request, SimulateRequest) and views + _looking_up(request) <= BATCHED_VIEWS:
            answer = await self._batched(request)
        else:
            if len(self._large) >= LARGE_REQUESTS or sum(self._large) + views > LARGE_VIEWS:
                raise Busy("sessions: too many large requests are waiting. Try again shortly.")
            self._large.append(views)
            try:
                answer = await asyncio.get_running_loop().run_in_executor(_ONE_AT_A_TIME, _alone, self._fast, request)
            finally:
                self._large.remove(views)
        if isinstance(answer, Exception):
            raise answer
        return answer

    # Nothing waits for a batch to fill: it is whatever arrived while the one before was played.
    @serve.batch(batch_wait_timeout_s=0)
    async def _batched(self, requests: list[SimulateRequest]) -> list[Any]:
        self._tally.batches.append(len(requests))
        return await asyncio.to_thread(self._fast.simulate, requests)

    async def submit(self, name: str, request: StudyRequest) -> StudyStatus:
        config, work = self._config, partial(self._served.study, self._fast.run, request.model_dump_json())
        options = {
            "num_cpus": config.replica_cpus,
            "num_gpus": 0 if request.simulator == "fast" else config.llm_gpus,
            "runtime_env": ray.get_runtime_context().runtime_env,
        }
        if status := await self._ledger.call("submit", name, cloudpickle.dumps(work), options, config.running_studies):
            return status
        raise Busy(f"studies: {OPEN_STUDIES} are queued or running. Wait for one, or cancel it.")

    async def look_up(self, name: str, cancel: bool, result: bool) -> tuple[StudyStatus, str | None] | None:
        return await self._ledger.call("look_up", name, cancel, result)

    async def metrics(self) -> bytes:
        await self._ledger.call("record", self._tally.take())
        return await self._ledger.call("metrics")

    async def _keep_reporting(self) -> None:
        while True:
            with suppress(ray.exceptions.RayError):
                await self._ledger.call("record", self._tally.take())
            await asyncio.sleep(_REPORT_SECONDS)


def _alone(answerer: Answerer, request: SimulateRequest | WhatifRequest) -> Any:
    """A mistake is returned, since Ray would wrap a raised one in a traceback."""
    if isinstance(request, SimulateRequest):
        return answerer.simulate([request])[0]
    try:
        return answerer.compare(request, request.sessions)
    except InputError as error:
        return error


def _looking_up(request: SimulateRequest) -> int:
    """Roughly what it costs to get to know the request's users and videos, in simulated views."""
    past = sum(len(session) for user in request.users for session in user.history)
    return 100 * len(request.sessions) + 10 * (len(request.users) + len(request.videos) + past)


def _keep_on_loopback() -> None:
    """A replica opens a port of its own on every interface, and Ray has no setting for that."""
    if on_loopback():
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
