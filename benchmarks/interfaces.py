"""Time each feature through Python, the command line, a Ray job and HTTP, on generated logs.

python -m benchmarks.interfaces [--users N ...] [--only python command job http]

Python's process is warm. The job's cluster and the server are up before the clock starts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import addictsim
from addictsim.distributed.local import local_cluster
from addictsim.pipeline.served import ServedRun
from addictsim.service.messages import Comparing, Feed, SimulateRequest
from addictsim.service.tables import sessions_of

COMMAND = [sys.executable, "-m", "addictsim"]
PORT, FEED_VIDEOS, POLICIES, HELD_OUT = 8765, 30, ["nfm", "mmr", "pmmf", "limit:10"], 2000
STAGES: dict[str, dict[str, Any]] = {
    "audit": {},
    "train": {"simulator": "fast"},
    "evaluate": {},
    "whatif": {"policies": POLICIES, "sessions": HELD_OUT},
}
COLUMNS = {"python": "Python", "command": "Command line", "job": "Ray job", "http": "HTTP"}
Times = dict[str, float]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def by_python(log: Path, run: Path) -> Times:
    calls = {verb: partial(getattr(addictsim, verb), *((log, run) if verb == "audit" else (run,))) for verb in STAGES}
    return {verb: seconds(partial(call, quiet=True, **STAGES[verb])) for verb, call in calls.items()}


def by_command(log: Path, run: Path, *first: str) -> Times:
    words: dict[str, list[Any]] = {
        "audit": [log, "--out", run],
        "train": [run, "--simulator", "fast"],
        "evaluate": [run],
        "whatif": [run, "--sessions", HELD_OUT, "--policy", ",".join(POLICIES)],
    }
    call = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    return {
        verb: seconds(partial(call, [*COMMAND, *first, verb, *map(str, own), "--quiet"])) for verb, own in words.items()
    }


def by_job(log: Path, run: Path) -> Times:
    with local_cluster(nodes=1) as cluster:
        return by_command(log, run, "submit", "--address", cluster.dashboard)


def feeds_of(users: int, count: int) -> pl.DataFrame:
    """For any of the log's users and videos, in the sample or not."""
    rng, session = np.random.default_rng(count), np.arange(count).repeat(FEED_VIDEOS)
    user, video = rng.integers(0, users, count)[session], rng.integers(0, 2 * users, len(session))
    return pl.DataFrame({"user_id": user, "session_id": session, "video_id": video})


def requests(users: int, simulate: Callable[[Any], object], compare: Callable[[Any], object]) -> Times:
    one, some, many = (feeds_of(users, count) for count in (1, 100, 1000))
    simulate(one), compare(one)
    return {
        "simulate 1 feed": seconds(partial(simulate, one), 31),
        "simulate 1,000 feeds": seconds(partial(simulate, many), 3),
        "compare on 100 feeds": seconds(partial(compare, some), 3),
    }


def requests_in_python(run: Path, users: int) -> Times:
    answerer = ServedRun(str(run)).open("fast", 1)

    def parsed(feeds: pl.DataFrame) -> list[Feed]:
        return [Feed(**row) for row in sessions_of(feeds).select("user_id", "video_ids").to_dicts()]

    return requests(
        users,
        lambda feeds: answerer.simulate([SimulateRequest(sessions=parsed(feeds))]),
        lambda feeds: answerer.compare(Comparing(policies=POLICIES), parsed(feeds)),
    )


def by_http(run: Path, users: int) -> Times:
    with (
        subprocess.Popen([*COMMAND, "serve", str(run), "--port", str(PORT)], stderr=subprocess.DEVNULL) as server,
        addictsim.Client(f"http://127.0.0.1:{PORT}", patience_seconds=300) as client,
    ):
        try:
            client.describe()
            study = seconds(lambda: client.result(client.submit(policies=POLICIES, held_out=HELD_OUT)))
            return {"whatif": study} | requests(users, client.simulate, partial(client.whatif, policies=POLICIES))
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[300, 45_000])
    parser.add_argument("--only", nargs="+", choices=list(COLUMNS), default=list(COLUMNS))
    chosen = parser.parse_args()
    print("| Views | Feature |", " | ".join(COLUMNS.values()), "|\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        addictsim.run(addictsim.generate(users=60).log, Path(name, "warm"), simulator="fast", quiet=True)
        for users in chosen.users:
            log, runs = Path(name, f"{users}.parquet"), {own: Path(name, f"{users}-{own}") for own in COLUMNS}
            addictsim.generate(log, users=users, videos=2 * users, shuffled=True, seed=47)
            ways: dict[str, Callable[[], Times]] = {
                "command": partial(by_command, log, runs["command"]),
                "job": partial(by_job, log, runs["job"]),
                "http": partial(by_http, runs["python"], users),
            }
            times = {"python": by_python(log, runs["python"]) | requests_in_python(runs["python"], users)}
            times = defaultdict(dict, times | {own: way() for own, way in ways.items() if own in chosen.only})
            for feature in times["python"]:
                cells = (f"{times[own][feature]:.3g}" if feature in times[own] else "" for own in COLUMNS)
                print(
                    f"| {addictsim.Run(runs['python']).audit.views:,} | {feature} | {' | '.join(cells)} |", flush=True
                )


if __name__ == "__main__":
    main()
