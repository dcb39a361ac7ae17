"""The fast simulator against tuned LightGBM on the same features: held-out errors, leaving, and speed.

python -m benchmarks.fast_simulator LOG [LOG ...]     errors and leaving on each log
python -m benchmarks.fast_simulator --speed           views a second on a generated log
"""

import argparse
import time
import warnings
from typing import Any

import lightgbm
import numpy as np
import polars as pl

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array
from addictsim.logs.sessions import SessionConfig, Split
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World
from addictsim.simulators.baselines import LEVELS, MEDIAN, boosted_quantiles, overall_quantiles, user_quantiles
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import Features, fit_basis
from addictsim.simulators.interface import Context, Follower, Forecast, Logged
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.stats.intervals import Interval
from addictsim.studies.feeds import held_out, sample_rows, show
from addictsim.studies.study import MAX_VIEWS, check_views
from benchmarks.whatif import fit
from tests.support import score_partition


def tuned(logged: Logged, label: Array, objective: str, trials: int, seed: int) -> lightgbm.Booster:
    """A random search, with each trial stopped early on the validation rows."""
    rng, models = np.random.default_rng(seed), []
    rows = [logged.split == split for split in (Split.TRAIN, Split.VALIDATION)]
    data = lightgbm.Dataset(logged.context.features[rows[0]], label[rows[0]], params={"feature_pre_filter": False})
    check = data.create_valid(logged.context.features[rows[1]], label[rows[1]])
    for _ in range(trials):
        settings: dict[str, Any] = {"objective": objective, "seed": seed, "verbosity": -1, "num_threads": 1}
        settings |= {"num_leaves": int(2 ** rng.uniform(2.5, 7)), "min_data_in_leaf": int(10 ** rng.uniform(1.3, 2.7))}
        settings |= {"learning_rate": 10 ** rng.uniform(-1.6, -1), "feature_fraction": rng.uniform(0.3, 0.9)}
        stopping = lightgbm.early_stopping(40, verbose=False)
        models.append(lightgbm.train(settings, data, 1500, valid_sets=[check], callbacks=[stopping]))
    return min(models, key=lambda model: min(model.best_score["valid_0"].values()))


def paired(gap: Array, user: Array, scale: float) -> Interval:
    counts = np.bincount(user)
    influence = (np.bincount(user, gap) - gap.mean() * counts)[counts > 0] / len(gap)
    return Interval.clustered(gap.mean() / scale, influence / scale)


def errors(path: str, trials: int, shuffles: int, seed: int) -> None:
    basis, views, simulator = fit(path, seed)
    logged = basis.logged(views)
    test = logged[logged.split == Split.TEST]
    context, user = test.context, test.context.showing.user
    quantiles = {
        "median": overall_quantiles(logged, context),
        "user's median": user_quantiles(logged, context),
        "boosted quantiles": boosted_quantiles(logged, context, seed),
        "fast": basis.bins.invert(simulator.replay(context).watch_nk, LEVELS, context.showing.duration_seconds)[1],
    }
    print(f"{path}: {len(test):,} held-out views")
    crps = {}
    for name, own in quantiles.items():
        miss = test.consumption[:, None] - own
        crps[name] = 2 * np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(1)
        print(f"  {name:18} MAE {np.abs(miss[:, MEDIAN]).mean():.4f}  CRPS {crps[name].mean():.4f}")
    theirs = np.abs(test.consumption - tuned(logged, logged.consumption, "l1", trials, seed).predict(context.features))
    ours = np.abs(test.consumption - quantiles["fast"][:, MEDIAN])
    gap = paired(ours - theirs, user, theirs.mean())
    print(f"  tuned LightGBM     MAE {theirs.mean():.4f}; fast against it {gap:+.2%}")
    boosted = crps["boosted quantiles"]
    print(f"  CRPS against boosted quantiles {paired(crps['fast'] - boosted, user, boosted.mean()):+.2%}")
    leaving = check_views(basis, simulator, logged, MAX_VIEWS, seed).leaving
    earlier = logged.left[logged.split != Split.TEST].mean()
    print(f"  leaving: forecast {leaving.simulated:.4f}, real {leaving.real:.4f}, gap {leaving.gap:+.4f}")
    print(f"  leaving before the test: {earlier:.4f}")
    if shuffles:
        ratios = np.array([shuffled_leaving(basis, views, seed + k) for k in range(shuffles)])
        low, high = ratios.min(), ratios.max()
        print(f"  forecast over real with sessions in random order: {ratios.mean():.2f} (from {low:.2f} to {high:.2f})")


def shuffled_leaving(basis: Features, views: pl.DataFrame, seed: int) -> float:
    """Hold out random sessions instead of the last, which tells a wrong model from a change in the users."""
    days = pl.Series(streams(seed, views["user"].to_numpy(), views["session"].to_numpy()) % 50_000).cast(pl.Int64)
    views = views.with_columns(timestamp=pl.col.timestamp + pl.duration(days=pl.lit(days)))
    views = score_partition(views, SessionConfig(), UtilityConfig())
    basis = fit_basis(views, basis.profiles, False, UtilityConfig(), seed)
    logged = basis.logged(views)
    leaving = check_views(basis, fit_fast(basis, views, FastConfig(), seed), logged, MAX_VIEWS, seed).leaving
    return leaving.simulated / leaving.real


class Boosted:
    """The cheapest LightGBM simulator: one model for the watch time, with no distribution, and one for leaving."""

    members = 1

    def __init__(self, basis: Features, logged: Logged, trials: int, seed: int) -> None:
        self.bins = basis.bins
        self.watch = tuned(logged, logged.consumption, "l1", trials, seed)
        self.leave = tuned(logged, logged.left, "binary", trials, seed)

    def replay(self, context: Context) -> Forecast:
        watch, leave = (
            np.asarray(model.predict(context.features, num_threads=1)) for model in (self.watch, self.leave)
        )
        watch_nk = np.eye(len(self.bins), dtype=np.float32)[self.bins.assign(watch, context.showing.duration_seconds)]
        return Forecast(watch_nk, np.broadcast_to(leave[:, None], watch_nk.shape))

    def follow(self, member: Array) -> Follower:
        return lambda rows, context: self.replay(context)


def speed(trials: int, seed: int) -> None:
    basis, views, fast = fit(generate_log(World(users=1000, seed=seed)), seed)
    boosted = Boosted(basis, basis.logged(views), trials, seed)
    slate = held_out(views, sample_rows(views, 1000, seed), 128, seed)
    plays, lists = np.arange(8 * len(slate)), slate.candidates
    feeds = Feeds(show(basis, slate.user, lists), np.tile(lists.bounds[:-1], 8), np.tile(lists.lengths, 8))
    rates: dict[str, list[float]] = {"fast": [], "LightGBM": []}
    for _ in range(6):
        for name, simulator in (("fast", fast), ("LightGBM", boosted)):
            start = time.process_time()
            played = play(basis, simulator, feeds, streams(seed, plays), plays * simulator.members // len(plays))
            rates[name].append(played.views.sum() / (time.process_time() - start))
    ours, theirs = (np.median(own[1:]) for own in rates.values())
    trees = boosted.watch.num_trees() + boosted.leave.num_trees()
    print(f"{len(plays):,} sessions: fast {ours:,.0f} views a CPU second, LightGBM ({trees} trees) {theirs:,.0f}")
    print(f"{ours / theirs:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--trials", type=int, default=12, help="Settings that LightGBM tries.")
    parser.add_argument("--shuffles", type=int, default=0, help="Random splits on which to check leaving again.")
    parser.add_argument("--seed", type=int, default=101)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Overriding the parameters")  # the trials share one data set
    for path in options.logs:
        errors(path, options.trials, options.shuffles, options.seed)
    if options.speed:
        speed(options.trials, options.seed)


if __name__ == "__main__":
    main()
