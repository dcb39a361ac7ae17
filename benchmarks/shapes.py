"""Time training, evaluation and a study on the largest sample that they are given, and on awkward ones. Linux only.

python -m benchmarks.shapes [SHAPE ...]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import polars as pl

import addictsim
from benchmarks.core_job import apart

_ROW, _LATER = pl.int_range(pl.len()), pl.duration(days=400)


def generated(millions: int) -> pl.DataFrame:
    return addictsim.generate(users=8_700 * millions, videos=60_000, seed=3).log.sort("user_id", "timestamp")


def endless() -> pl.DataFrame:
    """Three users have ten sessions, of which one has nearly 20,000 views: in training, in validation, in the test."""
    row, user = _ROW % 20_000, _ROW // 20_000
    long = user.replace_strict({0: 0, 1: 7, 2: 9}, default=0)
    session = pl.when(row < 9).then(row + (row >= long)).otherwise(long)
    timestamp = pl.col.timestamp.min() + pl.duration(days=session, seconds=row)
    return generated(2).with_columns(
        user_id=pl.when(user < 3).then(-1 - user).otherwise("user_id"),
        timestamp=pl.when(user < 3).then(timestamp).otherwise("timestamp"),
    )


SHAPES = {
    "ordinary": lambda: generated(2),
    "endless-sessions": endless,
    "500-users": lambda: generated(6).with_columns(
        pl.col.user_id % 500, pl.col.timestamp + _LATER * (pl.col.user_id // 500)
    ),
    "5-views-a-user": lambda: generated(2).with_columns(
        user_id=_ROW // 5, timestamp=pl.col.timestamp + _LATER * (_ROW % 5 // 3)
    ),
    "videos-seen-once": lambda: generated(2).with_columns(
        video_id=pl.when(_ROW % 20 > 0).then(-_ROW).otherwise("video_id")
    ),
}


def audit(shape: str, out: Path) -> None:
    addictsim.audit(SHAPES[shape](), out, quiet=True)


def stages(shape: str, out: Path) -> None:
    cells, run = [], addictsim.Run(out)
    for verb, settings in ((addictsim.train, {"simulator": "fast"}), (addictsim.evaluate, {}), (addictsim.whatif, {})):
        wall, cpu = time.perf_counter(), time.process_time()
        verb(run, quiet=True, **settings)
        cells.append(f"{time.perf_counter() - wall:.0f} ({time.process_time() - cpu:.0f})")
    evaluation = run.evaluation
    assert evaluation
    cells.append(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}")
    cells.append(", ".join(f"{evaluation.simulators[name].video_mae:.4f}" for name in ("boosted", "fast")))
    print("|", " | ".join([shape, f"{len(run.sample):,}", *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["ordinary"], help=", ".join(SHAPES))
    print("| Shape | Views | `train`, s (CPU s) | `evaluate` | `whatif` | Peak GiB | MAE: `boosted`, `fast` |")
    print("|---" * 7 + "|", flush=True)
    for shape in parser.parse_args().shapes:
        with tempfile.TemporaryDirectory() as name:
            for step in (audit, stages):
                apart(step, shape, Path(name, "run"))


if __name__ == "__main__":
    main()
