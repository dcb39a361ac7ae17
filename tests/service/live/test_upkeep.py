"""Overload, a lost replica and a rollout. These change the deployment, so they come last."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import aiohttp
import polars as pl
import psutil
import pytest

from addictsim.pipeline.hosting import ServedRun
from addictsim.service.messages import SimulateRequest

VIDEOS = list(range(30))


def expected(run, llm):
    """By version and seed."""
    answerer = ServedRun(run.location, llm).open("fast", 1)
    requests = [SimulateRequest(sessions=[{"user_id": 1, "video_ids": VIDEOS}], seed=seed) for seed in range(8)]
    return {(own.run, seed): own.sessions[0].minutes for seed, own in enumerate(answerer.simulate(requests))}


@contextmanager
def load(service, ask, pause=0.0):
    """Eight callers ask throughout the block. Yields a list that fills with ((version, seed), minutes)."""
    answers, stop = [], threading.Event()

    def call(seed):
        while not stop.wait(pause):
            version, minutes = ask(seed)
            answers.append(((version, seed), minutes))

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(call, seed) for seed in range(8)]
        try:
            service.wait_until(lambda: len(answers) > 30 or any(caller.done() for caller in callers))
            yield answers
        finally:
            stop.set()
        for caller in callers:
            caller.result()


@pytest.mark.parametrize(("callers", "sessions"), [(900, 1), (120, 200)])
def test_overload_is_refused_and_the_rest_is_answered(service, callers, sessions):
    request = {"sessions": [{"user_id": 1, "video_ids": VIDEOS}] * sessions, "samples": 256 if sessions == 1 else 16}

    async def crowd():
        headers, connector = {"Authorization": f"Bearer {service.token}"}, aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(service.url, headers=headers, connector=connector) as session:

            async def call():
                async with session.post("/v1/simulate", json=request) as response:
                    return response.status, response.headers.get("Retry-After"), await response.text()

            return await asyncio.gather(*(call() for _ in range(callers)))

    answers = asyncio.run(crowd())
    assert {answer[:2] for answer in answers} == {(200, None), (429, "1")}
    assert len({text for status, _, text in answers if status == 200}) == 1


def test_a_killed_replica_costs_no_answer(service, client):
    feed = pl.DataFrame({"user_id": 1, "video_id": VIDEOS})
    right, (killed, _) = expected(service.run, "llm-m2a"), service.replicas
    with load(service, lambda seed: client.simulate(feed, seed=seed).select("run", "minutes").row(0)) as answers:
        psutil.Process(killed).kill()
        before = len(answers)
        service.wait_until(lambda: len(answers) > before + 100)
    assert set(answers) == set(right.items())
    service.wait_until(lambda: len(set(service.replicas) - {killed}) == 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_rollout_drops_no_request_and_no_job(service, retrained, http, client):
    def ask(seed):
        request = {"sessions": [{"user_id": 1, "video_ids": VIDEOS}], "seed": seed}
        answer = http.post("/v1/simulate", json=request).raise_for_status().json()
        return answer["run"], answer["sessions"][0]["minutes"]

    old, new = expected(service.run, "llm-m2a"), expected(retrained, None)
    study, version = client.submit(policies=["limit"], samples=2), client.describe().run
    with load(service, ask, pause=0.1) as answers:
        service.deploy(retrained)
        service.wait_until(lambda: len(answers) > 16 and all(key in new for key, _ in answers[-40:]))
    assert set(answers) == set(old.items()) | set(new.items()) and not set(old.values()) & set(new.values())
    assert len(client.result(study)) and http.get(f"/v1/studies/{study}/result").json()["run"] == version
