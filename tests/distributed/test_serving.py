"""`addictsim serve` on its own embedded Ray, and the rule on addresses. tests/service/live has the rest."""

import ipaddress
import os
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest
from ray import serve
from ray._common.network_utils import find_free_port

import addictsim
from addictsim.distributed.cluster import connected
from addictsim.distributed.loopback import killed_afterwards
from addictsim.pipeline.hosting import application


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ADDICTSIM_TOKEN", raising=False)


def test_the_command_serves_on_loopback_and_leaves_nothing_behind(fast_run):
    port = find_free_port()
    words = [sys.executable, "-m", "addictsim", "serve", fast_run.location, "--port", str(port)]
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)
    with subprocess.Popen(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process, http:
        command = psutil.Process(process.pid)
        try:
            assert "Serving" in process.stdout.readline()
            answer = http.post("/v1/simulate", json={"sessions": [{"user_id": 1, "video_ids": [1]}], "seed": 0})
            assert answer.json()["sessions"][0]["minutes"] > 0 and "addictsim_requests" in http.get("/metrics").text
            assert http.get("/v1/run", headers={"Host": "rebound.example"}).status_code == 400
            started, addresses = command.children(recursive=True), []
            for member in [command, *started]:
                with suppress(psutil.Error):
                    addresses += [ipaddress.ip_address(link.laddr.ip) for link in member.net_connections()]
            assert addresses and all((getattr(own, "ipv4_mapped", None) or own).is_loopback for own in addresses)
        except BaseException:
            with killed_afterwards([command]):
                raise
        process.terminate()
        assert "Traceback" not in process.communicate()[0]
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(started, timeout=5)[1])


def test_another_address_needs_a_token(fast_run, monkeypatch):
    with pytest.raises(addictsim.InputError, match="ADDICTSIM_TOKEN"):
        addictsim.serve(fast_run, host="0.0.0.0")
    with connected(None):
        # With no proxy, nothing listens on the address that Serve is given.
        serve.start(proxy_location="Disabled", http_options={"host": "0.0.0.0"})
        with pytest.raises(addictsim.InputError, match="ADDICTSIM_TOKEN"):
            application({"run": fast_run.location})
        monkeypatch.setenv("ADDICTSIM_TOKEN", os.urandom(16).hex())
        assert isinstance(application({"run": fast_run.location}), serve.Application)
        serve.shutdown()
