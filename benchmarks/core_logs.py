"""Seeded logs for the core job."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from addictsim.logs.sessions import positions


@dataclass(frozen=True)
class Case:
    rows: int = 10_000_000
    users: int = 100_000
    ids: str = "dense"
    """Or `sparse` 64-bit integers, or `text` of 16 hexadecimal digits."""
    skewed: bool = False
    """The user of rank r holds a share in proportion to 1/r: of 100,000 users, the first has 8% and ten have 24%."""
    suffix: str = "parquet"
    in_time_order: bool = False
    row_group: int | None = None
    compression: str = "snappy"


CASES = {
    "plain": Case(),
    "strings": Case(ids="text"),
    "skewed": Case(skewed=True),
    "csv": Case(suffix="csv"),
    "small": Case(rows=100_000, users=1_000),
    "sparse-ids": Case(ids="sparse"),
    "time-order": Case(in_time_order=True),
    "few-users": Case(users=1_000),
    "many-users": Case(users=1_000_000),
    "zstd": Case(compression="zstd"),
    "large-groups": Case(row_group=5_000_000),
    "small-groups": Case(row_group=10_000),
}


def write_log(case: Case, folder: Path, seed: int = 0) -> Path:
    """Sessions of 12 views on average. No user has two views at one time, so that no peer pays for a stable sort."""
    rng, rows = np.random.default_rng(seed), case.rows
    shares = rng.permutation(1 / np.arange(1, case.users + 1) ** float(case.skewed))
    counts = rng.multinomial(rows, shares / shares.sum())
    user, duration = np.repeat(np.arange(case.users), counts), rng.uniform(5, 90, 100_000).round(1)
    video = rng.integers(len(duration), size=rows)
    watch = (duration[video] * rng.beta(0.6, 1.0, rows) * 1.3).round(3)
    # The longer a user's history, the shorter the breaks, down to a little over an hour.
    breaks = (rng.random(rows) < 1 / 12) * (3.7e6 + rng.exponential(30 * 86.4e6 * 12 / counts[user]))
    elapsed = np.cumsum((np.roll(watch, 1) * 1000 + 500 + breaks).astype(np.int64))
    elapsed -= elapsed[np.arange(rows) - positions(counts)]
    milliseconds = 1_700_000_000_000 + rng.integers(86_400_000, size=case.users)[user] + elapsed
    names = pl.Series(np.arange(case.users) if case.ids == "dense" else rng.integers(2**63, size=case.users))
    if case.ids == "text":
        names = pl.Series([f"{name:016x}" for name in names])
    log = pl.DataFrame(
        {
            "user_id": names.gather(user),
            "video_id": video,
            "timestamp": milliseconds.astype("datetime64[ms]"),
            "watch_seconds": watch,
            "duration_seconds": duration[video],
            "click_score": rng.beta(2, 3, rows).round(4),
        }
    )[np.argsort(milliseconds) if case.in_time_order else rng.permutation(rows)]
    path = folder / f"log.{case.suffix}"
    if case.suffix == "csv":
        log.write_csv(path)
    else:
        log.write_parquet(path, compression=case.compression, row_group_size=case.row_group)
    return path
