"""Time whole commands on logs of growing size, with the memory of all their processes and the disk that they take.

python -m benchmarks.scale [--millions N ...] [--verb audit|run] [--engine local|ray] [--marathon VIEWS] [--folder DIR]

Each file is a generated log of 10 million views in random order, with users and videos of its own. Linux only.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import addictsim
from benchmarks.core_job import apart, descendants_bytes

USERS_A_MILLION, FILE_MILLIONS, VIDEOS_A_FILE = 8_800, 10, 100_000


def write_file(path: Path, number: int, millions: int) -> None:
    world = {"users": USERS_A_MILLION * millions, "videos": VIDEOS_A_FILE, "shuffled": True, "seed": 100 + number}
    own = pl.col.user_id + number * USERS_A_MILLION * FILE_MILLIONS, pl.col.video_id + number * VIDEOS_A_FILE
    addictsim.generate(**world).log.with_columns(own).write_parquet(path)


def write_marathon(path: Path, views: int) -> None:
    """One user who never stops."""
    rows = addictsim.generate(users=1000, videos=VIDEOS_A_FILE, seed=99).log
    rows = rows[np.arange(views) % len(rows)]
    elapsed = pl.duration(milliseconds=(1000 * (pl.col.watch_seconds + 1).cum_sum()).cast(pl.Int64))
    profile = pl.col("gender", "age", "residence", "income").first()
    rows.with_columns(
        profile, user_id=pl.lit(10**12, pl.Int64), timestamp=pl.col.timestamp.min() + elapsed
    ).write_parquet(path)


def measure(words: list[object], folder: Path) -> tuple[float, float, float, str]:
    """Seconds, the most bytes of memory and of disk, and what the command said of its stages."""
    started, used, memory, disk = time.perf_counter(), shutil.disk_usage(folder).used, 0.0, 0.0
    command = [sys.executable, "-m", "addictsim", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            memory = max(memory, descendants_bytes())
            disk = max(disk, shutil.disk_usage(folder).used - used)
            time.sleep(0.2)
        said = process.communicate()[1]
    if process.returncode:
        sys.exit(said)
    return time.perf_counter() - started, memory, disk, said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--verb", choices=["audit", "run"], default="run")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--marathon", type=int, default=1_000_000, help="views of one more user, in one session")
    parser.add_argument("--folder", help="where the logs and runs go")
    chosen = parser.parse_args()
    options = ["--engine", chosen.engine, "--timezone", "UTC", *(["--simulator", "fast"] * (chosen.verb == "run"))]
    print("| Views | Seconds | Of which the audit | Peak GiB of memory | Peak GiB of disk | GiB of run |")
    print("|---" * 6 + "|")
    for millions in chosen.millions:
        with tempfile.TemporaryDirectory(dir=chosen.folder) as name:
            (log := Path(name, "log")).mkdir()
            for number, first in enumerate(range(0, millions, FILE_MILLIONS)):
                apart(write_file, log / f"part-{number}.parquet", number, min(millions - first, FILE_MILLIONS))
            if chosen.marathon:
                apart(write_marathon, log / "marathon.parquet", chosen.marathon)
            out = Path(name, "run")
            seconds, memory, disk, said = measure([chosen.verb, log, "--out", out, *options], Path(name))
            kept = sum(file.stat().st_size for file in out.rglob("*"))
            audit = re.findall(r"Audit the log: done in ([\d.]+)", said)[0]
            sizes = " | ".join(f"{size / 2**30:.1f}" for size in (memory, disk, kept))
            print(f"| {addictsim.Run(out).audit.views:,} | {seconds:.0f} | {audit} | {sizes} |", flush=True)
            print(*(line for line in said.splitlines() if "done in" in line), sep="; ", file=sys.stderr)


if __name__ == "__main__":
    main()
