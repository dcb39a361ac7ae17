"""`addictsim serve` on its own embedded Ray, and the rule on addresses. tests/service/live has the rest."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import aiohttp
import httpx
import polars as pl
import psutil
import pytest
from ray import serve

import addictsim
from addictsim.distributed.cluster import connected
from addictsim.distributed.local import killed_afterwards
from addictsim.distributed.private_api import find_free_port
from addictsim.pipeline.hosting import application
from tests.sockets import assert_on_loopback


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ADDICTSIM_TOKEN", raising=False)


@contextmanager
def serving(run, *options, stop=signal.SIGTERM):
    """The command, its port, and a list of what it has started. None of that may outlive it."""
    port = find_free_port()
    words = [sys.executable, "-m", "addictsim", "serve", run.location, "--port", str(port), *options]
    with subprocess.Popen(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        command = psutil.Process(process.pid)
        try:
            with addictsim.Client(f"http://127.0.0.1:{port}", patience_seconds=300) as early:
                assert early.describe().users == run.audit.users
            assert "Serving" in process.stdout.readline()
            yield process, port, (started := command.children(recursive=True))
        except BaseException:
            with killed_afterwards([command]):
                raise
        started += command.children(recursive=True) if process.poll() is None else []
        process.send_signal(stop)
        output = process.communicate()[0]
    assert "Traceback" not in output and "SIGTERM" not in output
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(started, timeout=5)[1])


def test_the_command_serves_on_loopback_and_leaves_nothing_behind(fast_run):
    with serving(fast_run, stop=signal.SIGINT) as (process, port, _):
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:
            answer = http.post("/v1/simulate", json={"sessions": [{"user_id": 1, "video_ids": [1]}], "seed": 0})
            assert answer.json()["sessions"][0]["minutes"] > 0 and "addictsim_requests" in http.get("/metrics").text
            assert http.get("/v1/run", headers={"Host": "rebound.example"}).status_code == 400
        assert_on_loopback(process.pid)


def test_behind_haproxy_replicas_want_the_token_refuse_overload_and_may_die(fast_run, monkeypatch):
    monkeypatch.setenv("ADDICTSIM_TOKEN", "for-this-test")
    request = {"sessions": [{"user_id": 1, "video_ids": list(range(30))}], "samples": 256}

    async def crowd(url):
        options = {"headers": {"Authorization": "Bearer for-this-test"}, "connector": aiohttp.TCPConnector(limit=0)}
        async with aiohttp.ClientSession(url, **options) as session:
            answers = await asyncio.gather(*(session.post("/v1/simulate", json=request) for _ in range(600)))
            return {(answer.status, answer.headers.get("Retry-After")) for answer in answers}

    with serving(fast_run, "--min-replicas", "2", "--queued-requests", "8") as (_, port, started):
        url, names = f"http://127.0.0.1:{port}", {}
        for member in started:
            with suppress(psutil.Error):
                names[member] = " ".join(member.cmdline())
        assert any("bin/haproxy" in name for name in names.values())
        replicas = [member for member, name in names.items() if "ServeReplica" in name]
        # Ray's other ports speak gRPC, and lie in the system's ephemeral range.
        direct = {link.laddr.port for own in replicas for link in own.net_connections() if link.laddr.port < 32_768}
        assert len(direct) == 2
        for own in (port, *direct):
            assert httpx.get(f"http://127.0.0.1:{own}/v1/run", trust_env=False).status_code == 401
        assert asyncio.run(crowd(url)) == {(200, None), (429, "1")}
        with addictsim.Client(url) as client:
            feed = pl.DataFrame({"user_id": 1, "video_id": range(30)})
            before = client.simulate(feed)
            replicas[0].kill()
            assert all(client.simulate(feed).equals(before) for _ in range(20))


def test_a_killed_command_frees_its_port(fast_run):
    with serving(fast_run) as (process, _, started):
        # Two idle agents of Ray's would stay for a minute.
        with killed_afterwards(started):
            proxies = [member for member in started if member.is_running() and member.name() == "haproxy"]
            process.kill()
            _, left = psutil.wait_procs(proxies, timeout=30)
            assert proxies and all(proxy.status() == psutil.STATUS_ZOMBIE for proxy in left)
        process.wait()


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
