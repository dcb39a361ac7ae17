"""Do what-if studies recover the truth? Fit on generated logs, then play the same feeds in the world that made them.

python -m benchmarks.whatif --seeds 101 102 103
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array
from addictsim.logs.config import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.world import World, play_feeds
from addictsim.simulators.basis import Basis, fit_basis
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import FastSimulator, fit_fast
from addictsim.stats.intervals import Interval
from addictsim.studies.config import StudyConfig
from addictsim.studies.feeds import held_out, sample_rows
from addictsim.studies.policies import Policy
from addictsim.studies.rerankers import Ranker
from addictsim.studies.simulate import assign_clusters as deal
from addictsim.studies.study import run_study
from tests.support import read_log, score_partition

WORLDS = {"reinforcing": (0.1, 0.6), "no effect": (0.0, 0.0), "opposite": (-0.1, -0.6)}
"""What a repeated category adds to C, and takes off the log odds of leaving."""
POLICIES = ("logged", "random", "nfm", "cpfair", "pmmf", "mmr", "dpp", "calibrated", "cap")
TRUE_PLAYS = 90_000
NEAR_ZERO = 0.05
"""A true change under this share of the baseline's minutes is judged by its interval, not by its relative error."""


def fit(source: Any, seed: int, config: FastConfig | None = None) -> tuple[Basis, pl.DataFrame, FastSimulator]:
    log = read_log(source, ReadConfig())
    # The audit's click scores are not used by simulators, which fit their own to training rows.
    views = score_partition(log.views.with_columns(click_score=0.5), SessionConfig(), UtilityConfig())
    basis = fit_basis(views, log.profiles, False, UtilityConfig(), seed)
    return basis, views, fit_fast(basis.logged(views), len(basis.bins), config or FastConfig(), seed)


def true_totals(world: World, basis: Basis, views: pl.DataFrame, horizon: int, seed: int) -> dict[str, Array]:
    """Each policy's true minutes and views per session, on the feeds that the study showed."""
    config = StudyConfig()
    slate, _ = deal(held_out(views, sample_rows(views, config.sessions, seed), horizon, seed), seed)
    ranker, repeats = Ranker(basis, slate, config.page, seed), max(TRUE_PLAYS // len(slate), 1)
    users, videos = (
        table.cast(pl.Int64).to_numpy() for table in (basis.catalog.users[:, 0], basis.catalog.videos[:, 0])
    )
    totals = {}
    for name in POLICIES:
        feeds_sk = videos[ranker.feeds(Policy.parse(name)).video].reshape(len(slate), horizon)
        plays = [play_feeds(world, users[slate.user], feeds_sk, repeat) for repeat in range(repeats)]
        totals[name] = np.mean([(p.watch_seconds_sk.sum(1).mean() / 60, p.views.mean()) for p in plays], axis=0)
    return totals


def cases(world: World, seed: int) -> Iterator[dict[str, Any]]:
    basis, views, simulator = fit(generate_log(world), seed)
    study = run_study(basis, views, {"fast": simulator}, StudyConfig(policies=POLICIES), seed)
    truth = true_totals(world, basis, views, study.horizon or 0, seed)
    for name, found in study.simulators["fast"].policies.items():
        minutes, length = found.minutes_per_session, found.views_per_session
        assert minutes and length
        contrasts: dict[str, tuple[Interval | None, float]] = (
            {"minutes": (minutes, truth[name][0]), "views": (length, truth[name][1])} if name == "logged" else {}
        )
        contrasts |= {"from logged": (minutes.change, truth[name][0] - truth["logged"][0])}
        contrasts |= {"from nfm": (found.minutes_against_nfm, truth[name][0] - truth["nfm"][0])}
        for what, (estimate, true) in contrasts.items():
            if estimate:
                bounds = {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}
                yield {"seed": seed, "policy": name, "what": what, "true": true, "base": truth["logged"][0], **bounds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--users", type=int, default=1500)
    parser.add_argument("--worlds", nargs="+", choices=list(WORLDS), default=list(WORLDS))
    parser.add_argument("--out", help="Write every case to this CSV file.")
    options, rows = parser.parse_args(), []
    for kind in options.worlds:
        for seed in options.seeds:
            watch, stay = WORLDS[kind]
            seed += 1000 * list(WORLDS).index(kind)
            world = World(users=options.users, repeat_watch=watch, repeat_stay=stay, seed=seed)
            rows += [{"world": kind, **case} for case in cases(world, seed)]
    table = pl.DataFrame(rows).with_columns(
        error=pl.col.mean / pl.col.true - 1,
        covered=pl.col.true.is_between(pl.col.low, pl.col.high),
        near_zero=pl.col.true.abs() < NEAR_ZERO * pl.col.base,
    )
    table = table.with_columns(met=(pl.col.error.abs() <= 0.2) | (pl.col.near_zero & pl.col.covered))
    if options.out:
        table.write_csv(options.out)
    summary = {
        "cases": pl.len(),
        "true": pl.col.true.mean(),
        "estimated": pl.col.mean.mean(),
        "half_width": (pl.col.high - pl.col.low).mean() / 2,
        "worst_error": pl.col.error.filter(~pl.col.near_zero).abs().max(),
        "met": pl.col.met.sum(),
        "covered": pl.col.covered.sum(),
        "clear": ((pl.col.low > 0) | (pl.col.high < 0)).sum(),
    }
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, float_precision=3, tbl_formatting="MARKDOWN"):
        print(table.group_by("world", "what", "policy", maintain_order=True).agg(**summary))
        print(table.group_by("world", "what", maintain_order=True).agg(**summary).drop("true", "estimated"))


if __name__ == "__main__":
    main()
