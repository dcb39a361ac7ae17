"""Studies over days against planted truth, the forecast of a real last week, and the time and memory of a large study.

python -m benchmarks.days truth --seeds 10
python -m benchmarks.days week LOG.csv --column user_id=pid --column timestamp=session_start ...
python -m benchmarks.days scale --users 100000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import addictsim
from addictsim.logs.synthetic import Intervention, World, generate_log, true_days
from addictsim.report.day_studies import week_tables
from addictsim.report.presentation import Presentation

POLICIES = {
    "daily-limit:15": Intervention(daily_minutes=15),
    "limit:5": Intervention(session_minutes=5),
    "curfew:22-6": Intervention(curfew=(22, 6)),
}
WORLDS = {
    "drift": {"life_drift": 0.4},
    "drift and rebound": {"rebound": 0.4, "churn": 0.003},
    "and habit": {"rebound": 0.4, "habit": 0.5},
}
DAYS = 14
USERS_A_FILE = 10_000


def against_truth(world: World, folder: Path) -> list[dict[str, float | str]]:
    """Each policy's change in minutes a day, by the verbs that a user would run, beside the true one."""
    run = addictsim.audit(generate_log(world), folder, timezone="UTC", quiet=True)
    study = addictsim.whatif(run, days=DAYS, policies=list(POLICIES), quiet=True).study
    untouched, rows = true_days(world, DAYS).minutes_ud.mean(), []
    for name, intervention in POLICIES.items():
        change = study.main.policies[name].change("minutes_per_day")
        truth = true_days(world, DAYS, intervention).minutes_ud.mean() - untouched
        rows.append({"policy": name, "truth": truth, **dict(change), "rebound": study.causes.rebound.mean})
    return rows


def truth(seeds: range, worlds: list[str]) -> None:
    """With 1,500 users and 28 days."""
    rows = []
    for seed in seeds:
        for name in worlds:
            with tempfile.TemporaryDirectory() as folder:
                world = World(users=1500, days=28, seed=100 * seed + list(WORLDS).index(name), **WORLDS[name])
                found = [{"world": name, **row} for row in against_truth(world, Path(folder) / "run")]
            print(*found, sep="\n", file=sys.stderr, flush=True)
            rows += found
    error = pl.col("mean") / pl.col.truth - 1
    summary = {
        "cases": pl.len(),
        "within 15%": (error.abs() <= 0.15).sum(),
        "covered": pl.col.truth.is_between("low", "high").sum(),
        "mean error": error.mean(),
        "worst error": error.abs().max(),
        "width over truth": ((pl.col.low - pl.col.high) / pl.col.truth).mean(),
    }
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, float_precision=3):
        print(pl.DataFrame(rows).group_by("world", "policy", maintain_order=True).agg(**summary))


def week(arguments: list[str]) -> None:
    """Of any log, read with these arguments of `audit`."""
    with tempfile.TemporaryDirectory() as folder:
        _command("audit", *arguments, "--out", f"{folder}/run")
        evaluation = addictsim.evaluate(f"{folder}/run", quiet=True).evaluation
    print(Presentation("The last week", [], week_tables(evaluation)).text())
    print(evaluation.days["fast"].model_dump_json(indent=1))


def scale(users: int, lengths: list[int]) -> None:
    """A week's log at 40 views a day, and then studies of three policies from the command line."""
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, users, USERS_A_FILE):
            log = generate_log(World(users=USERS_A_FILE, days=8, sessions_per_day=2.75, rebound=0.3, seed=first))
            log.with_columns(pl.col.user_id + first).write_parquet(f"{folder}/log/{first}.parquet", mkdir=True)
        print(f"{len(log) / USERS_A_FILE / 8:.1f} views a day")
        _command("audit", f"{folder}/log", "--out", f"{folder}/run", "--timezone", "UTC")
        for days in lengths:
            policies = [word for name in POLICIES for word in ("--policy", name)]
            arguments = ["whatif", f"{folder}/run", "--days", str(days), *policies]
            code = f"from benchmarks.days import _measured; _measured({arguments})"
            print(f"{users:,} users, {days} days: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", code], check=True)


def _command(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "addictsim", *arguments], check=True, capture_output=True)


def _measured(arguments: list[str]) -> None:
    """In a process of its own, whose only child is the command."""
    started = time.perf_counter()
    _command(*arguments)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, gib = time.perf_counter() - started, used.ru_maxrss / 2**20
    print(f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {gib:.2f} GiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["truth", "week", "scale"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--days", type=int, nargs="+", default=[28, 14, 56])
    given, rest = parser.parse_known_args()
    if given.part == "truth":
        truth(range(given.first_seed, given.first_seed + given.seeds), given.worlds)
    elif given.part == "week":
        week(rest)
    else:
        scale(given.users, given.days)
