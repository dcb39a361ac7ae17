"""Time the core job beside other tools on seeded logs, and check that all give the same fits. Linux only.

python -m benchmarks.core_job [--cases NAME... | all] [--contestants NAME... | all]

Each contestant has a process of its own, warmed up on a small log. Ray is started before the clock is.
"""

import argparse
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

from benchmarks import peers
from benchmarks.peers import Fits

REPEATS = ((3, 15.0), (30, 1.5))
"""A contestant runs up to so many times while it has used less than so many seconds. Its best time counts."""
TOLERANCE = 1e-4
"""Relative to a fit's largest coefficient. Rounding alone moves a barely identified user's by about 1e-6."""


def ours(path: Path, dense: bool, on_ray: bool = False) -> Fits:
    if on_ray:
        from addictsim.distributed.core import fit_core_on_ray as fit_core
    else:
        from addictsim.addiction.core import fit_core
    fit = fit_core(path)
    return fit.pooled.coefficients, fit.users


def audit(path: Path, dense: bool) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        command = [Path(sys.executable).with_name("addictsim"), "audit", path, "--out", Path(folder, "run")]
        subprocess.run([*command, "--quiet"], check=True, stdout=subprocess.DEVNULL)


CONTESTANTS: dict[str, Callable[[Path, bool], Fits | None]] = {
    "addictsim": ours,
    "polars": peers.polars_packed,
    "duckdb": peers.duckdb_packed,
    "addictsim-ray": partial(ours, on_ray=True),
    "ray-map-groups": peers.ray_map_groups,
    "pandas-sklearn": peers.pandas_sklearn,
    "pandas-apply": partial(peers.pandas_sklearn, apply=True),
    "audit": audit,
}
ON_RAY = ("addictsim-ray", "ray-map-groups")


@dataclass(frozen=True)
class Result:
    seconds: float
    fits: Fits | None
    peak_bytes: int


def timed(name: str, path: Path, warm_up: Path, dense: bool) -> Result:
    if name in ON_RAY:
        from addictsim.distributed.cluster import connected
    with connected(None) if name in ON_RAY else nullcontext():
        CONTESTANTS[name](warm_up, dense)
        runs: list[float] = []
        while any(len(runs) < most and sum(runs) < limit for most, limit in REPEATS):
            start = time.perf_counter()
            fits = CONTESTANTS[name](path, dense)
            runs.append(time.perf_counter() - start)
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Result(min(runs), fits, int(peak_kib) << 10)


def descendants_bytes() -> int:
    """Their resident memory, with shared pages counted once. The kernel's exact count is slow enough to slow them."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found.append(process.memory_info())
    return sum(own.rss - own.shared for own in found) + max((own.shared for own in found), default=0)


def apart(function: Callable[..., Any], *arguments: Any, sample_memory: bool = False) -> tuple[Any, int]:
    """Call in a new process. Also the most memory seen in it and its descendants."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak = pool.submit(function, *arguments), 0
        while sample_memory and not wait([future], 0.2).done:
            peak = max(peak, descendants_bytes())
        return future.result(), peak


def difference(expected: Fits, fits: Fits) -> float:
    """The largest, over the pooled fit and every user whose fit is identified."""
    mine, theirs = (
        users.select(pl.col.user_id.cast(pl.String), *"abw").sort("user_id") for _, users in (expected, fits)
    )
    if not mine["user_id"].equals(theirs["user_id"]):
        return np.inf
    identified = mine["a"].is_not_null()
    wanted = np.vstack([expected[0], mine.filter(identified).drop("user_id").to_numpy()])
    got = np.vstack([fits[0], theirs.filter(identified).drop("user_id").to_numpy()])
    return (np.abs(got - wanted).max(1) / np.abs(wanted).max(1)).max()


def without_click_scores(path: Path) -> Path:
    """The audit fits the NFM only to a log that has none."""
    log = pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path)
    log, out = log.drop("click_score"), path.with_stem("unscored")
    (log.sink_csv if path.suffix == ".csv" else partial(log.sink_parquet, compression="snappy"))(out)
    return out


def main() -> None:
    from benchmarks.core_logs import CASES, write_log  # it loads Numba, which the peers' processes are spared

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "all"], default=list(CASES)[:5])
    parser.add_argument("--contestants", nargs="+", choices=[*CONTESTANTS, "all"], default=list(CONTESTANTS)[:4])
    chosen = parser.parse_args()
    # AddictSim always runs, as the others are checked against it.
    names = [name for name in CONTESTANTS if {name, "all"} & {*chosen.contestants, "addictsim"}]
    print("| Case | Contestant | Seconds | ÷ in-process | ÷ on Ray | Peak GiB | Difference |")
    print("|---" * 7 + "|")
    for case_name in CASES if "all" in chosen.cases else chosen.cases:
        case, results = CASES[case_name], {}
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as small:
            logs = [
                apart(write_log, case, Path(folder))[0],
                write_log(replace(case, rows=20_000, users=200), Path(small)),
            ]
            for name in names:
                paths = [without_click_scores(path) for path in logs] if name == "audit" else logs
                result, seen = apart(timed, name, *paths, case.ids == "dense", sample_memory=name in (*ON_RAY, "audit"))
                results[name] = result
                ratios = (results.get(base) for base in ("addictsim", "addictsim-ray"))
                shown = " | ".join(f"{result.seconds / base.seconds:.1f}" if base else "" for base in ratios)
                gap = difference(results["addictsim"].fits, result.fits) if result.fits else None
                print(
                    f"| {case_name} | {name} | {result.seconds:.3g} | {shown} "
                    f"| {max(seen, result.peak_bytes) / 2**30:.2f} | {'' if gap is None else f'{gap:.0e}'} |",
                    flush=True,
                )
                if gap is not None and not gap <= TOLERANCE:
                    sys.exit(f"{name} and AddictSim disagree.")


if __name__ == "__main__":
    main()
