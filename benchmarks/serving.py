"""Load on `addictsim serve`, with every answer checked against the same request in this process.

python -m benchmarks.serving [--run RUN] [--only large single kill] [--seconds 10]
python -m benchmarks.serving --only scale soak [--soak-minutes 10]
"""

import argparse
import asyncio
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import numpy as np
import polars as pl
import psutil

import addictsim
from addictsim.pipeline.hosting import ServedRun
from addictsim.service.messages import SimulateRequest

PORT, FEED_VIDEOS, CLIENTS = 8766, 30, 32
URL = f"http://127.0.0.1:{PORT}"
HEADERS = {"Authorization": f"Bearer {os.environ.setdefault('ADDICTSIM_TOKEN', secrets.token_hex())}"}
HEADERS["Content-Type"] = "application/json"


class Bench:
    def __init__(self, run: addictsim.Run) -> None:
        self.run, self.local = run, ServedRun(run.location).open("fast", 1)
        catalog, rng = self.local.basis.catalog, np.random.default_rng(0)
        users = rng.choice(catalog.users["user_id"].to_list(), 2000).tolist()
        videos = rng.choice(catalog.videos["video_id"].to_list(), (len(users), FEED_VIDEOS)).tolist()
        self.feeds = [{"user_id": user, "video_ids": own} for user, own in zip(users, videos, strict=True)]
        self.singles = [{"sessions": [feed], "seed": seed} for seed, feed in enumerate(self.feeds[:256])]
        self.right = [self.answer(request) for request in self.singles]

    def answer(self, request: dict[str, Any]) -> Any:
        (answer,) = self.local.simulate([SimulateRequest(**request)])
        assert not isinstance(answer, Exception), answer
        return answer.model_dump()

    @contextmanager
    def serving(self, replicas: int, *options: str) -> Iterator[psutil.Process]:
        words = [sys.executable, "-m", "addictsim", "serve", self.run.location, "--port", str(PORT)]
        words += ["--min-replicas", str(replicas), "--max-replicas", str(replicas), "--llm-replicas", "0", *options]
        with subprocess.Popen(words, stdout=sys.stderr) as server:
            try:
                while server.poll() is None and not ready(replicas):
                    time.sleep(0.5)
                assert server.poll() is None, "The service did not start."
                yield psutil.Process(server.pid)
            finally:
                server.terminate()

    def large(self) -> None:
        """In turns, so that both meet the same machine. Over HTTP the caller's JSON work is timed too."""
        for samples in (32, 4):
            request = {"sessions": self.feeds, "samples": samples}
            parsed, right, seconds = SimulateRequest(**request), self.answer(request), []
            with httpx.Client(headers=HEADERS, timeout=300, trust_env=False) as client:
                for _ in range(7):
                    started = time.perf_counter()
                    self.local.simulate([parsed])
                    middle = time.perf_counter()
                    answer = client.post(f"{URL}/v1/simulate", json=request).json()
                    seconds.append((middle - started, time.perf_counter() - middle))
                    assert answer == right
            here, there = len(self.feeds) / np.median(seconds, axis=0)
            rates = f"{there:,.0f} sessions/s over HTTP, {here:,.0f} in process: {there / here:.0%}"
            row(f"{len(self.feeds):,} sessions a request, {samples} samples", rates)

    def single(self, label: str, seconds: float, clients: int = CLIENTS) -> float:
        bodies, latencies = [json.dumps(request) for request in self.singles], []

        async def call(session: aiohttp.ClientSession, turns: Iterator[int], start: float) -> None:
            while (sent := time.perf_counter()) < start + seconds:
                async with session.post(f"{URL}/v1/simulate", data=bodies[n := next(turns)]) as response:
                    assert await response.json() == self.right[n]
                if start < (done := time.perf_counter()) < start + seconds:
                    latencies.append(done - sent)

        async def crowd() -> None:
            turns, start = itertools.cycle(range(len(bodies))), time.perf_counter() + 1.5
            async with aiohttp.ClientSession(headers=HEADERS) as session:
                await asyncio.gather(*(call(session, turns, start) for _ in range(clients)))

        asyncio.run(crowd())
        rate, (p50, p99) = len(latencies) / seconds, np.percentile(latencies, [50, 99]) * 1000
        row(label, f"{rate:,.0f} requests/s, p50 {p50:.0f} ms, p99 {p99:.0f} ms")
        return rate

    @contextmanager
    def steady(self, clients: int, pause: float, newcomers: bool = False) -> Iterator[list[float]]:
        """`addictsim.Client`s ask throughout the block, and fail on a wrong or lost answer. Yields their latencies."""
        latencies, stop = [], threading.Event()
        tables = [pl.DataFrame(request["sessions"][0]).rename({"video_ids": "video_id"}) for request in self.singles]

        def call(first: int) -> None:
            with addictsim.Client(URL) as client:
                for turn in itertools.takewhile(lambda _: not stop.wait(pause), itertools.count(first, clients)):
                    n, started = turn % len(tables), time.perf_counter()
                    if newcomers and turn % 5 == 0:  # ids that never repeat, in case anything keeps them
                        feed = tables[n].with_columns(user_id=pl.lit(f"new {turn}"))
                        assert client.simulate(feed, users=feed.select("user_id"))["known_user"].all()
                    else:
                        assert (
                            client.simulate(tables[n], seed=n)["minutes"][0] == self.right[n]["sessions"][0]["minutes"]
                        )
                    latencies.append(time.perf_counter() - started)

        with ThreadPoolExecutor(clients) as pool:
            callers = [pool.submit(call, first) for first in range(clients)]
            try:
                yield latencies
            finally:
                stop.set()
            for caller in callers:
                caller.result()

    def scale(self) -> None:
        started = time.perf_counter()
        with self.steady(CLIENTS, 0):
            while not ready(2):
                assert time.perf_counter() - started < 600, "No replica was added."
                time.sleep(1)
        row(f"From {CLIENTS} clients' start to a second replica", f"{time.perf_counter() - started:.0f} s")

    def kill(self, server: psutil.Process, seconds: float) -> None:
        with self.steady(CLIENTS, 0) as latencies:
            time.sleep(3)
            first, _ = replicas(server)
            first.kill()
            time.sleep(seconds)
        found = f"{len(latencies):,} requests, none wrong or lost; the slowest took {max(latencies):.1f} s"
        row("One of two replicas killed under load", found)

    def soak(self, server: psutil.Process, minutes: int) -> None:
        sizes = []
        with self.steady(8, 0.02, newcomers=True) as latencies, addictsim.Client(URL) as client:
            for _ in range(minutes):
                time.sleep(30)
                client.simulate(pl.DataFrame(self.feeds[:200]).explode("video_ids").rename({"video_ids": "video_id"}))
                time.sleep(30)
                sizes.append((mebibytes(replicas(server)), mebibytes([server, *server.children(recursive=True)])))
        for label, own in zip(("the replicas", "all processes"), zip(*sizes, strict=True), strict=True):
            row(f"MiB of {label} each minute, over {len(latencies):,} requests", ", ".join(map(str, own)))


def ready(count: int) -> bool:
    with suppress(httpx.TransportError):
        metrics = httpx.get(f"{URL}/metrics", headers=HEADERS, trust_env=False).text
        return any(
            line.startswith("addictsim_replicas") and line.endswith(f" {count}.0") for line in metrics.split("\n")
        )
    return False


def replicas(server: psutil.Process) -> list[psutil.Process]:
    return [child for child in server.children(recursive=True) if "ServeReplica" in "".join(child.cmdline())]


def mebibytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().uss
    return total >> 20


def row(label: str, found: str) -> None:
    print(f"| {label} | {found} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", help="By default one is trained on a generated log of 300 users.")
    parser.add_argument("--only", nargs="+", default=["large", "single", "kill"])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--soak-minutes", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not given.run:
            audited = addictsim.audit(addictsim.generate(users=300, videos=600, seed=31).log, Path(folder), quiet=True)
            given.run = addictsim.train(audited, simulator="fast", quiet=True)
        bench = Bench(addictsim.Run(given.run))
        print("| Load | Result |\n|---|---|")
        if {"large", "single"} & set(given.only):
            with bench.serving(1):
                if "large" in given.only:
                    bench.large()
                if "single" in given.only:
                    bench.single("1 client, one session a request", given.seconds / 3, clients=1)
                    batched = bench.single(f"{CLIENTS} such clients", given.seconds)
        if "single" in given.only:
            with bench.serving(1, "--batch-requests", "1"):
                alone = bench.single("The same with `--batch-requests 1`", given.seconds)
                row("Gain from batching", f"{batched / alone:.1f} times")
        if "scale" in given.only:
            with bench.serving(1, "--max-replicas", "2"):
                bench.scale()
        if {"kill", "soak"} & set(given.only):
            with bench.serving(2) as server:
                if "soak" in given.only:
                    bench.soak(server, given.soak_minutes)
                if "kill" in given.only:
                    bench.kill(server, given.seconds)


if __name__ == "__main__":
    main()
