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
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World, play_feeds, population_of
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import FastSimulator, fit_fast
from addictsim.simulators.features import Features, fit_basis
from addictsim.simulators.features.encoder import open_encoder
from addictsim.simulators.features.text_choice import read_text
from addictsim.stats.intervals import Interval
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import held_out, sample_rows
from addictsim.studies.policies import Policy
from addictsim.studies.rerankers import Ranker
from addictsim.studies.simulate import assign_clusters
from addictsim.studies.study import run_study
from tests.support import read_log, score_partition

_NO_REPEATS = {"repeat_watch": 0.0, "repeat_stay": 0.0}
_REACTIVE = {"mood_spread": 0.15, "mood_persistence": 0.8, "rank_by_history": 0.5}
WORLDS: dict[str, dict[str, Any]] = {
    "repeats-hold": {},
    "repeats-do-nothing": _NO_REPEATS,
    "repeats-drive-off": {"repeat_watch": -0.1, "repeat_stay": -0.6},
    "reactive": _REACTIVE,
    "reactive-mood-holds": _REACTIVE | _NO_REPEATS | {"mood_stay": 3.0},
    "reactive-personalised": _REACTIVE | {"rank_by_taste": 1.0, "clumping": 0.5, "carryover": 0.0, "mood_stay": 1.5},
    "reactive-stock-holds": _REACTIVE | {"stock_stay": 0.1},
}
POLICIES = ("logged", "random", "nfm", "cpfair", "pmmf", "mmr", "dpp", "calibrated", "cap")
GRIPPING = "gripping"
"""A policy that knows each video's true appeal, and shows the most gripping first."""
TRUE_PLAYS = 90_000
TOLERANCE = 0.15
NEAR_ZERO = 0.05
"""A true change under this share of the baseline's minutes is judged by its interval, not by its relative error."""


def fit(
    source: Any, seed: int, config: FastConfig | None = None, text: bool = False
) -> tuple[Features, pl.DataFrame, FastSimulator]:
    """A basis, the views that it was fitted to, and the fast simulator."""
    log = read_log(source, ReadConfig())
    # The audit's click scores are not used by simulators, which fit their own to training rows.
    views = score_partition(log.views.with_columns(click_score=0.5), SessionConfig(), UtilityConfig())
    basis = fit_basis(views, log.profiles, False, UtilityConfig(), seed, log.facts.sampled_feed)
    config = config or FastConfig()
    if text:
        basis = read_text(basis, views, open_encoder(config.text_model), config.text_limit)
    return basis, views, fit_fast(basis, views, config, seed)


def true_totals(
    world: World, basis: Features, views: pl.DataFrame, horizon: int, seed: int, policies: tuple[str, ...] = POLICIES
) -> dict[str, Array]:
    """Each policy's true minutes and views per session, on the feeds that the study showed."""
    config = StudyConfig()
    slate, _ = assign_clusters(held_out(views, sample_rows(views, config.sessions, seed), horizon, seed), seed)
    ranker, repeats = Ranker(basis, slate, config.page, seed), max(TRUE_PLAYS // len(slate), 1)
    users, videos = (
        table.cast(pl.Int64).to_numpy() for table in (basis.catalog.users[:, 0], basis.catalog.videos[:, 0])
    )
    feeds = {name: videos[ranker.feeds(Policy.parse(name)).video].reshape(-1, horizon) for name in policies}
    order = np.argsort(-population_of(world).appeal[feeds["logged"] % world.videos], axis=1)
    feeds[GRIPPING], totals = np.take_along_axis(feeds["logged"], order, 1), {}
    for name, feeds_sk in feeds.items():
        plays = [play_feeds(world, users[slate.user], feeds_sk, repeat) for repeat in range(repeats)]
        totals[name] = np.mean([(p.watch_seconds_sk.sum(1).mean() / 60, p.views.mean()) for p in plays], axis=0)
    return totals


def cases(
    world: World, seed: int, policies: tuple[str, ...] = POLICIES, text: bool = False
) -> Iterator[dict[str, Any]]:
    """The logged order's totals and each change in minutes, as estimated and as they truly are."""
    basis, views, simulator = fit(generate_log(world), seed, text=text)
    appeal = pl.Series(population_of(world).appeal)

    def gripping(table: pl.DataFrame) -> pl.DataFrame:
        return table[appeal.gather(table["video_id"].cast(pl.Int64) % world.videos).arg_sort(descending=True)]

    config = StudyConfig(policies=policies, rerank_from="nfm")
    study = run_study(basis, views, {"fast": simulator}, config, seed, custom={GRIPPING: gripping})
    truth = true_totals(world, basis, views, study.horizon or 0, seed, policies)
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


def summarise(table: pl.DataFrame) -> None:
    """Print each policy's results, then each world's."""
    error, covered = pl.col.mean / pl.col.true - 1, pl.col.true.is_between(pl.col.low, pl.col.high)
    large = pl.col.true.abs() >= NEAR_ZERO * pl.col.base
    summary = {
        "logs": pl.col.seed.n_unique(),
        "cases": pl.len(),
        "covered": covered.sum(),
        "large": large.sum(),
        "within": (large & (error.abs() <= TOLERANCE)).sum(),
        "bias": error.filter(large).mean(),
        "median_error": error.filter(large).abs().median(),
        "worst_error": error.filter(large).abs().max(),
        "half_width": ((pl.col.high - pl.col.low) / 2 / pl.col.true.abs()).filter(large).median(),
    }
    kind = pl.when(pl.col.what.str.starts_with("from")).then(pl.lit("changes")).otherwise("what")
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=180, float_precision=3, tbl_formatting="MARKDOWN"):
        share = (pl.col.true / pl.col.base).mean()
        print(table.group_by("world", "what", "policy", maintain_order=True).agg(share=share, **summary))
        print(table.group_by("world", what=kind, maintain_order=True).agg(**summary))


def main() -> None:
    """Run the worlds and seeds that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--users", type=int, default=1500)
    parser.add_argument("--worlds", nargs="+", choices=list(WORLDS), default=list(WORLDS))
    parser.add_argument("--out", help="Write every case to this CSV file.")
    options, rows = parser.parse_args(), []
    for seed in options.seeds:
        for kind in options.worlds:
            world = World(users=options.users, seed=seed + 1000 * list(WORLDS).index(kind), **WORLDS[kind])
            rows += [{"world": kind, **case} for case in cases(world, world.seed)]
            if options.out:
                pl.DataFrame(rows).write_csv(options.out)
    summarise(pl.DataFrame(rows))


if __name__ == "__main__":
    main()
