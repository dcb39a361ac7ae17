"""Time the audit and the fast simulator through Python, the command line, Ray and HTTP, on generated logs.

python -m benchmarks.interfaces [--users N ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

import addictsim

COMMAND = [sys.executable, "-m", "addictsim"]
PORT, FEED_VIDEOS = 8765, 30


def timed(label: str, work: Callable[[], object], repeats: int = 1) -> None:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    print(f"  {label}: {(time.perf_counter() - started) / repeats:.3g} s", flush=True)


def command(*words: object) -> None:
    subprocess.run([*COMMAND, *map(str, words), "--quiet"], check=True, stdout=subprocess.DEVNULL)


def time_http(run: Path) -> None:
    words = [*COMMAND, "serve", str(run), "--port", str(PORT)]
    with (
        subprocess.Popen(words, stderr=subprocess.PIPE) as server,
        httpx.Client(timeout=300, trust_env=False) as client,
    ):
        try:
            assert server.stderr is not None
            timed("serve, until it answers", server.stderr.readline)
            for count, repeats in ((1, 50), (1000, 3)):
                sessions = [{"user_id": n % 100, "video_ids": list(range(FEED_VIDEOS))} for n in range(count)]
                post = partial(client.post, f"http://127.0.0.1:{PORT}/v1/simulate", json={"sessions": sessions})
                post().raise_for_status()
                timed(f"HTTP, {count:,} sessions", post, repeats)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[300, 9000])
    for users in parser.parse_args().users:
        with tempfile.TemporaryDirectory() as name:
            folder, log = Path(name), Path(name) / "log.parquet"
            print(addictsim.generate(log, users=users, videos=2 * users, seed=31))
            addictsim.audit(addictsim.generate(users=30).log, folder / "warm", quiet=True)
            timed("audit, Python", partial(addictsim.audit, log, folder / "python", quiet=True))
            timed("audit, command line", partial(command, "audit", log, "--out", folder / "run"))
            timed("audit, on Ray", partial(command, "audit", log, "--out", folder / "ray", "--engine", "ray"))
            timed("train --simulator fast", partial(command, "train", folder / "run", "--simulator", "fast"))
            for verb in ("evaluate", "whatif"):
                timed(verb, partial(command, verb, folder / "run"))
            time_http(folder / "run")


if __name__ == "__main__":
    main()
