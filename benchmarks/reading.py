"""Time `read_log` on seeded logs, beside Polars reading the same file with no checks and no hash.

python -m benchmarks.reading [ROWS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addictsim.logs.config import ReadConfig
from addictsim.logs.reading import read_log


def unsorted_log(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": rng.integers(rows // 100, size=rows),
            "video_id": rng.integers(rows // 100, size=rows),
            "timestamp": rng.integers(1_709_000_000_000, 1_711_000_000_000, size=rows).astype("datetime64[ms]"),
            "watch_seconds": rng.exponential(15, rows).round(3),
            "duration_seconds": rng.uniform(5, 60, rows).round(3),
            "click_score": rng.random(rows).round(4),
        }
    )


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main(rows: int) -> None:
    log = unsorted_log(rows)
    cases = {
        "integer-ids.parquet": log,
        "text-ids.parquet": log.with_columns(pl.format("id-{}", name).alias(name) for name in ("user_id", "video_id")),
        "tenth.csv": log.head(rows // 10),
        "small.csv": unsorted_log(10_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in cases.items():
            path, is_csv = Path(folder, name), name.endswith(".csv")
            (frame.write_csv if is_csv else frame.write_parquet)(path)
            bare = seconds(pl.read_csv if is_csv else pl.read_parquet, path)
            ours = seconds(read_log, path, ReadConfig())
            print(f"{name:20} {len(frame):>12,} rows   read_log {ours:6.2f} s   Polars alone {bare:6.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
