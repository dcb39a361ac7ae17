"""Experiments: speed beside Polars and tea-tasting, coverage in generated worlds, and false alarms in real logs.

python -m benchmarks.experiments [speed] [worlds] [logs] [prediction] [--real FOLDER] [--repeats N]

FOLDER holds logs of sessions with the columns pid, session_start and session_end.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import addictsim
from addictsim.experiments.arms import as_date
from benchmarks import experiments_peer, experiments_real, experiments_worlds

FIRST_DAY, DAYS = 20_150, 42


def write_log(folder: Path, rows: int, users: int) -> tuple[Path, Path]:
    """Six weeks of sessions of 12 views on average, in no order, and a table of two arms."""
    rng, sessions = np.random.default_rng(0), rows // 12
    shares, duration = rng.lognormal(0, 0.8, users), rng.uniform(5, 90, 100_000).round(1)
    # Each session has two hours of its user's to itself.
    slots = np.unique(
        rng.choice(users, sessions, p=shares / shares.sum()) * 12 * DAYS + rng.integers(12 * DAYS, size=sessions)
    )
    lengths = 1 + rng.multinomial(rows - len(slots), rng.dirichlet(np.ones(len(slots))))
    video = rng.integers(len(duration), size=rows)
    watch = (duration[video] * rng.beta(0.6, 1.0, rows) * 1.3).round(3)
    elapsed = np.cumsum((np.roll(watch, 1) * 1000 + 500).astype(np.int64))
    elapsed -= np.repeat(elapsed[np.cumsum(lengths) - lengths], lengths)
    user, slot = np.divmod(np.repeat(slots, lengths), 12 * DAYS)
    milliseconds = FIRST_DAY * 86_400_000 + slot * 7_200_000 + elapsed
    columns = {"user_id": user, "video_id": video, "timestamp": milliseconds.astype("datetime64[ms]")}
    log = pl.DataFrame(columns | {"watch_seconds": watch, "duration_seconds": duration[video]})
    log[rng.permutation(rows)].write_parquet(folder / "log.parquet", compression="snappy")
    arms = pl.DataFrame({"user_id": np.arange(users), "arm": rng.choice(["control", "limit"], users)})
    arms.write_parquet(folder / "arms.parquet")
    return folder / "log.parquet", folder / "arms.parquet"


def timed(name: str, call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The best of some runs, after one that warms up."""
    result, times = call(), []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    print(f"{name}: {min(times)[0]:.2f} s ({min(times)[1]:.2f} s of CPU)", flush=True)
    return min(times)[0], result


def speed(rows: int, with_audit: bool) -> None:
    """From the files to the effects. It fails unless the two agree."""
    start, end = FIRST_DAY + 14, FIRST_DAY + 27
    spans = experiments_peer.spans_of(FIRST_DAY, start, end, FIRST_DAY + DAYS - 1)
    days = {"start": as_date(start), "end": as_date(end)}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        log, arms = write_log(Path(folder), rows, rows // 100)
        ours, _ = timed("addictsim experiment LOG", lambda: addictsim.experiment(log, arms, **days), 3)
        peer, theirs = timed("Polars and tea-tasting", lambda: experiments_peer.same_results(log, arms, spans), 3)
        timed("The same, for minutes a day alone", lambda: experiments_peer.minutes_only(log, arms, spans), 3)
        arm, gaps = addictsim.experiment(log, arms, adjust="total", **days).arms["limit"], []
        windows = {"during": arm.during, "after": arm.after} | {f"{w.period} {w.week}": w.outcomes for w in arm.weeks}
        for window, outcomes in windows.items():
            for name, effect in outcomes.items():
                own = theirs[f"{name} {window}"]
                # Retention before the start is here the last week's, and there a mean over several stretches.
                if name != "retention" and effect.change.low < effect.change.high:
                    gaps += [
                        effect.change.low - own.effect_size_ci_lower,
                        effect.change.high - own.effect_size_ci_upper,
                    ]
        print(f"{peer / ours:.1f} times as fast. {len(gaps)} bounds differ by at most {np.abs(gaps).max():.0e}.")
        assert np.abs(gaps).max() < 1e-6
        if with_audit:
            run = addictsim.audit(log, Path(folder, "run"), quiet=True)
            started = time.perf_counter()
            addictsim.experiment(run, arms, **days)
            print(f"addictsim experiment RUN, with its report: {time.perf_counter() - started:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="speed | worlds | logs | prediction")
    parser.add_argument("--real", type=Path, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, help="Splits of a real log, or logs of a world.")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--audit", action="store_true", help="Also time the experiment on an audited run.")
    given = parser.parse_args()
    parts = given.parts or ([] if given.real else ["speed", "worlds", "prediction"])
    if "speed" in parts:
        speed(given.rows, given.audit)
    if "worlds" in parts:
        experiments_worlds.coverage(given.repeats or 200)
    if "logs" in parts:
        experiments_worlds.coverage(given.repeats or 100, source=experiments_worlds.from_logs)
    if "prediction" in parts:
        experiments_worlds.prediction(given.repeats or 10)
    if given.real:
        experiments_real.report(given.real, given.repeats or 500)


if __name__ == "__main__":
    main()
