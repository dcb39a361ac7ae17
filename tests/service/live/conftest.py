"""One deployment for all these tests: serve/config.yaml, put on a local cluster by `serve deploy`, with a token."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import yaml
from ray.dashboard.modules.serve.sdk import ServeSubmissionClient

import addictsim
from addictsim.distributed.local import LocalCluster, environment, local_cluster
from addictsim.distributed.private_api import find_free_port
from addictsim.service.client import Client

TOKEN = "a-token-for-the-tests-only"


@dataclass
class Service:
    cluster: LocalCluster
    run: addictsim.Run
    port: int
    token: str = TOKEN

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def deploy(self, run, **settings):
        config = yaml.safe_load((Path(__file__).parents[3] / "serve" / "config.yaml").read_text())
        config["http_options"]["port"] = self.port
        config["applications"][0]["args"] |= {"run": run.location, "min_replicas": 2, "queued_requests": 16, **settings}
        file = self.cluster.folder / "serve.yaml"
        file.write_text(yaml.safe_dump(config))
        words = [Path(sys.executable).with_name("serve"), "deploy", file, "--address", self.cluster.dashboard]
        subprocess.run(words, check=True, capture_output=True)
        self.wait_until(lambda: self.application["status"] in ("RUNNING", "DEPLOY_FAILED"))
        assert self.application["status"] == "RUNNING", self.application

    @property
    def application(self):
        return ServeSubmissionClient(self.cluster.dashboard).get_serve_details()["applications"]["addictsim"]

    @property
    def replicas(self):
        return [own["pid"] for own in self.application["deployments"]["Api"]["replicas"] if own["state"] == "RUNNING"]

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.3)

    @contextmanager
    def http(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        with httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False) as client:
            yield client


@pytest.fixture(scope="package")
def service(tmp_path_factory, video_run, brief):
    folder = shutil.copytree(video_run.path, tmp_path_factory.mktemp("served") / "run")
    run = addictsim.train(folder, engine="local", quiet=True, **brief)
    with environment({"ADDICTSIM_TOKEN": TOKEN}), local_cluster(nodes=1, cpus=2) as cluster:
        served = Service(cluster, run, find_free_port())
        served.deploy(run)
        yield served


@pytest.fixture(scope="package")
def retrained(service, tmp_path_factory):
    folder = shutil.copytree(service.run.path, tmp_path_factory.mktemp("retrained") / "run")
    return addictsim.train(folder, simulator="fast", fast_members=2, fast_epochs=1, overwrite=True, quiet=True)


@pytest.fixture
def http(service):
    with service.http() as client:
        yield client


@pytest.fixture
def client(service):
    with Client(service.url, patience_seconds=300) as client:
        yield client


@pytest.fixture(scope="package")
def feeds(service):
    """Each user's first 20 videos."""
    return service.run.views.group_by("user_id", maintain_order=True).head(20).select("user_id", "video_id")
