"""Ray's Jobs API: send a command with its code, and follow it."""

import asyncio
import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from addictsim.basics import InputError
from addictsim.distributed.cluster import in_background, refused_token
from addictsim.distributed.local import environment


class Jobs:
    """A cluster's Jobs API, whose failures become one-line errors."""

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        fix = "give the address of its dashboard, as in http://HOST:8265"
        if not self.address.startswith(("http://", "https://")) or "@" in address:
            raise InputError(f"--address is not one that takes jobs: {fix}, with the token in RAY_AUTH_TOKEN.")
        for chatty in (
            "dashboard.modules.dashboard_sdk",
            "dashboard.modules.job.sdk",
            "_private.runtime_env.packaging",
        ):
            logging.getLogger(f"ray.{chatty}").setLevel(logging.ERROR)
        # Ray lets the environment override the address that it is given.
        with (
            self._explained(f"No Ray cluster takes jobs at {self.address}: {fix}."),
            environment({"RAY_API_SERVER_ADDRESS": self.address}),
        ):
            self._client = JobSubmissionClient(self.address)

    def start(self, job: str, command: list[str], code: Path) -> None:
        """Upload the folder `code`, and run the command in it under the id `job`."""
        with self._explained(f"The cluster at {self.address} did not take the job: see its dashboard's log."):
            # Ray hands the entry point to a shell.
            entrypoint = shlex.join(["exec", *command])
            self._client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env={"working_dir": str(code)})

    def follow(self, job: str, write: Callable[[str], object]) -> tuple[str, int]:
        """Pass on the job's output until it ends. Returns its status and its exit code."""

        written = 0

        async def tail() -> None:
            nonlocal written
            async for text in self._client.tail_job_logs(job):
                write(text)
                written += len(text)

        async def until_ended() -> JobDetails:
            # The stream lags the job's end by three seconds, so its last lines are fetched instead.
            tailing = asyncio.create_task(tail())
            while not (info := await asyncio.to_thread(self._client.get_job_info, job)).status.is_terminal():
                if tailing.done():
                    tailing.result()
                await asyncio.sleep(0.25)
            tailing.cancel()
            write(self._client.get_job_logs(job)[written:])
            return info

        with self._explained(f"Lost contact with the cluster, where the job may go on. {self.hints(job)}"):
            # A notebook's own thread already has an event loop.
            info = in_background(lambda: asyncio.run(until_ended())).result()
        if info.status == JobStatus.FAILED and info.driver_exit_code is None:
            write(f"{info.message}\n")
        # As a shell does, report the end by a signal as 128 plus its number.
        code = info.driver_exit_code or int(info.status != JobStatus.SUCCEEDED)
        return info.status.value.lower(), code if code >= 0 else 128 - code

    def hints(self, job: str) -> str:
        """The commands that follow or stop a job."""
        where = shlex.join(["--address", self.address, job])
        return f"Follow it with `ray job logs --follow {where}`, or end it with `ray job stop {where}`."

    @contextmanager
    def _explained(self, message: str) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise refused_token(self.address) from error
        except BrokenPipeError:
            raise
        except (OSError, RuntimeError, ValueError, KeyError, aiohttp.ClientError) as error:
            raise InputError(message) from error
