"""Time each feature through Python, the command line, a Ray job and HTTP, on generated logs.

python -m benchmarks.interfaces [--users N ...] [--only python command job http]

Python's process is warm. The job's cluster and the server are up, and have compiled the code, before the clock starts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import addictsim
from addictsim.distributed.local import local_cluster
from addictsim.pipeline.hosting import ServedRun
from addictsim.pipeline.job import ARGUMENTS
from addictsim.pipeline.options import flag
from addictsim.service.client import sessions_of
from addictsim.service.messages import CompareRequest, Feed, SimulateRequest

COMMAND = [sys.executable, "-m", "addictsim"]
PORT, FEED_VIDEOS, POLICIES, HELD_OUT = 8765, 30, ["nfm", "mmr", "pmmf", "limit:10"], 2000
STAGES: dict[str, tuple[str, dict[str, Any]]] = {
    "audit": ("audit", {}),
    "train the fast simulator": ("train", {"simulator": "fast"}),
    "evaluate": ("evaluate", {}),
    "whatif": ("whatif", {"policies": POLICIES, "sessions": HELD_OUT}),
    "train the LLM, 10 steps": ("train", {"steps": 10}),
    "export": ("export", {}),
}
WARM_UP_USERS = 60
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
    times = {}
    for feature, (verb, settings) in STAGES.items():
        own = settings if verb == "export" else settings | {"quiet": True}
        times[feature] = seconds(partial(getattr(addictsim, verb), *([log] if verb == "audit" else []), run, **own))
    return times


def by_command(log: Path, run: Path, *first: str) -> Times:
    times, call = {}, partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    for feature, (verb, settings) in STAGES.items():
        words = [verb, *([log, "--out"] if verb == "audit" else []), run, *["--quiet"] * (verb != "export")]
        for name, value in settings.items():
            words += [flag(name), ",".join(value) if isinstance(value, list) else value]
        if not first or verb in ARGUMENTS:
            times[feature] = seconds(partial(call, [*COMMAND, *first, *map(str, words)]))
    return times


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
        lambda feeds: answerer.compare(CompareRequest(policies=POLICIES), parsed(feeds)),
    )


def by_http(run: Path, users: int) -> Times:
    words = [*COMMAND, "serve", str(run), "--port", str(PORT), "--llm-replicas", "0"]
    with (
        subprocess.Popen(words, stderr=subprocess.DEVNULL) as server,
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
    warnings.filterwarnings("ignore", module=__name__)  # the client's doubts about these random feeds
    times: dict[tuple[int, str], Times] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as name:
        logs = {users: Path(name, f"{users}.parquet") for users in (WARM_UP_USERS, *chosen.users)}
        for users, log in logs.items():
            addictsim.generate(log, users=users, videos=2 * users, shuffled=True, seed=47)
        for users, log in logs.items():
            run = log.with_suffix(".python")
            times[users, "python"] = by_python(log, run) | requests_in_python(run, users)
            if users in chosen.users and "command" in chosen.only:
                times[users, "command"] = by_command(log, log.with_suffix(".command"))
            if users in chosen.users and "http" in chosen.only:
                times[users, "http"] = by_http(run, users)
        if "job" in chosen.only:
            with local_cluster(nodes=1, object_store_mib=2048) as cluster:
                for users, log in logs.items():
                    times[users, "job"] = by_command(
                        log, log.with_suffix(".job"), "submit", "--address", cluster.dashboard
                    )
        print("| Views | Feature |", " | ".join(COLUMNS.values()), "|\n" + "|---" * 6 + "|")
        for users, log in logs.items():
            views = f"{addictsim.Run(log.with_suffix('.python')).audit.views:,}" + ", first use" * (
                users not in chosen.users
            )
            for feature in times[users, "python"]:
                found = (times[users, own].get(feature) for own in COLUMNS)
                print(f"| {views} | {feature} |", " | ".join(f"{own:.3g}" if own else "" for own in found), "|")


if __name__ == "__main__":
    main()
