"""The real app and a real run over real HTTP, with jobs in threads. Under Ray Serve, each restart takes a minute."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from addictsim import InputError
from addictsim.basics import no_progress
from addictsim.pipeline.hosting import ServedRun
from addictsim.pipeline.options import Options
from addictsim.service.app import build_app
from addictsim.service.messages import StudyStatus
from addictsim.service.middleware import RequestCounts, token_digest


class Restartable:
    """A service that keeps its address, and loses its jobs when it stops."""

    def __init__(self, port=0):
        self.port, self.jobs, self._server = port, {}, None
        self.may_finish = threading.Event()
        """Clear it to keep jobs running."""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def start(self, run):
        self.stop()
        self.may_finish.set()
        self.jobs, self._pool = {}, ThreadPoolExecutor(1)
        self._served = ServedRun.checked(run, Options("serve", {"llm_replicas": 0}))
        self.run = self._served.describe(self._served.open("fast", 1) if self._served.has_videos else None)
        app = build_app(self.run, self, RequestCounts("only", self.run.run), token_digest("127.0.0.1"))
        listening = socket.create_server(("127.0.0.1", self.port))
        self.port, self._server = listening.getsockname()[1], uvicorn.Server(uvicorn.Config(app, log_level="error"))
        self._thread = threading.Thread(target=self._server.run, args=([listening],))
        self._thread.start()

    def stop(self):
        if self._server:
            self._server.should_exit = True
            self._thread.join()
            self.may_finish.set()
            self._pool.shutdown(cancel_futures=True)
            self._server = None

    async def submit(self, name, request):
        if name not in self.jobs:
            job = self.jobs[name] = {"id": name, "state": "running", "progress": 0, "error": None}
            self._pool.submit(self._carry_out, job, request.model_dump_json())
        return StudyStatus(**self.jobs[name])

    async def look_up(self, name, cancel, result):
        if job := self.jobs.get(name):
            if cancel and job["state"] == "running":
                job["state"] = "cancelled"
            return StudyStatus(**job), job.get("result")

    def _carry_out(self, job, request):
        self.may_finish.wait()
        if job["state"] == "running":
            try:
                job.update(result=self._served.study(self.run.run, request, 1, no_progress), state="done")
            except Exception as error:
                job.update(error=str(error) if isinstance(error, InputError) else repr(error), state="failed")
