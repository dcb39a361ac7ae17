"""What all replicas of a service share: its study jobs and its metrics. One actor, which outlives a rollout."""

import asyncio
import logging
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import ray
from ray import cloudpickle

from addictsim.basics import InputError
from addictsim.distributed.private_api import HEAD_NODE_RESOURCE_NAME
from addictsim.service.messages import (
    KEPT_STUDIES,
    OPEN_STUDIES,
    STUDY_KEPT_SECONDS,
    STUDY_SECONDS,
    StudyState,
    StudyStatus,
)
from addictsim.service.middleware import Metrics, RequestCounts

_ABANDONED_SECONDS = 300
"""With no report from any replica for this long, the service is gone and the registry ends."""


@dataclass
class _Job:
    id: str
    state: StudyState = "queued"
    progress: float = 0.0
    error: str | None = None
    result: str | None = None
    ended: float | None = None
    task: asyncio.Task[None] | None = None

    def end(self, state: StudyState, error: str | None = None) -> None:
        if self.ended is None:
            self.state, self.error, self.ended = state, error, time.monotonic()

    @property
    def status(self) -> StudyStatus:
        return StudyStatus(id=self.id, state=self.state, progress=self.progress, error=self.error)


class JobRegistry:
    """The actor that queues and runs a service's studies, and adds up its replicas' metrics."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._metrics, self._heard = Metrics(), time.monotonic()
        self._slots: dict[int, asyncio.Semaphore] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def record(self, counts: RequestCounts) -> None:
        """Add a replica's report, which also shows that the service is still up."""
        self._watcher = self._watcher or asyncio.create_task(self._end_when_abandoned())
        self._heard = time.monotonic()
        self._metrics.add(counts)
        self._forget()

    async def metrics(self) -> bytes:
        """The sums over all replicas, as Prometheus text."""
        counts = Counter(job.state for job in self._jobs.values())
        return self._metrics.text({state: counts[state] for state in get_args(StudyState)})

    async def submit(self, name: str, work: bytes, options: dict[str, Any], at_once: int) -> StudyStatus | None:
        """`work` stays pickled, so that this process loads no simulator. None means that there is no room."""
        if name not in self._jobs:
            if sum(job.ended is None for job in self._jobs.values()) >= OPEN_STUDIES:
                return None
            job = self._jobs[name] = _Job(name)
            slots = self._slots.setdefault(at_once, asyncio.Semaphore(at_once))
            job.task = asyncio.create_task(self._run(job, work, options, slots))
            self._forget()
        return self._jobs[name].status

    async def advance(self, name: str, progress: float) -> None:
        """Note the share of a study that is done."""
        if (job := self._jobs.get(name)) and job.ended is None:
            job.state, job.progress = "running", progress

    async def look_up(self, name: str, cancel: bool, result: bool) -> tuple[StudyStatus, str | None] | None:
        """A study's status, with its result if asked for and after cancelling it if asked. None if it is unknown."""
        if not (job := self._jobs.get(name)):
            return None
        if cancel and job.task:
            job.end("cancelled")
            job.task.cancel()
            job.task = None
        return job.status, job.result if result else None

    async def _run(self, job: _Job, work: bytes, options: dict[str, Any], slots: asyncio.Semaphore) -> None:
        async with slots:
            running = _execute.options(**options).remote(work, ray.get_runtime_context().current_actor, job.id)
            try:
                outcome = await asyncio.wait_for(running, STUDY_SECONDS)
            except TimeoutError:
                cause = "Ask for less" if job.state == "running" else "The cluster had no room for it"
                job.end("failed", f"The study did not finish in {STUDY_SECONDS // 60} minutes. {cause}.")
            except Exception:
                logging.getLogger(__name__).exception("A study failed.")
                job.end("failed", "The study's process failed: see Ray's logs.")
            else:
                if isinstance(outcome, InputError):
                    job.end("failed", str(outcome))
                else:
                    job.result, job.progress = outcome, 1.0
                    job.end("done")
            finally:
                ray.cancel(running, force=True)
                job.task = None

    def _forget(self) -> None:
        ended = sorted(((job.ended, job.id) for job in self._jobs.values() if job.ended is not None), reverse=True)
        for rank, (when, name) in enumerate(ended):
            if rank >= KEPT_STUDIES or time.monotonic() - when > STUDY_KEPT_SECONDS:
                del self._jobs[name]

    async def _end_when_abandoned(self) -> None:
        while time.monotonic() - self._heard < _ABANDONED_SECONDS:
            await asyncio.sleep(5)
        ray.kill(ray.get_runtime_context().current_actor)


@ray.remote(max_calls=1, max_retries=1)
def _execute(work: bytes, registry: Any, name: str) -> str | InputError:
    """In a process of its own, which yields the CPU to the replicas and gives its memory back."""
    os.nice(19)
    registry.advance.remote(name, 0.0)
    try:
        return cloudpickle.loads(work)(node_threads(), lambda done, total: registry.advance.remote(name, done / total))
    except InputError as error:
        return error


def node_threads() -> int:
    """Ray would give PyTorch one thread."""
    own = ray.get_runtime_context().get_node_id()
    return max(next(int(node["Resources"].get("CPU", 1)) for node in ray.nodes() if node["NodeID"] == own), 1)


class JobRegistryClient:
    """A replica's handle on the registry of its application, which is started by whoever first needs it."""

    def __init__(self, application: str) -> None:
        self._name = f"job-registry-{application}"
        self._actor: Any = None

    async def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the registry, starting a new one if it has died."""
        if self._actor is not None:
            with suppress(ray.exceptions.RayActorError):
                return await getattr(self._actor, method).remote(*arguments)
        # On the head, like Serve's controller, so that it keeps no worker node from being scaled away.
        place = {"namespace": "addictsim", "num_cpus": 0, "resources": {HEAD_NODE_RESOURCE_NAME: 0.001}}
        registry = ray.remote(JobRegistry).options(name=self._name, lifetime="detached", get_if_exists=True, **place)
        self._actor = await asyncio.to_thread(registry.remote)
        return await getattr(self._actor, method).remote(*arguments)
