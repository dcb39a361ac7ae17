"""Where every video is new and its title tells its appeal: how much of what the title is worth a simulator gets.

python -m benchmarks.titles [FOLDER] [--seeds 1 2 3] [--language chinese]
python -m benchmarks.titles --studies     the gain from the most gripping order, against the truth

That worth is the gap in CRPS between the fast simulator without titles and one that is told the appeal. Half of the
test views have titles that occur in training, and half have the same meanings in words that do not.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import addictsim
from addictsim.basics import Array
from addictsim.evaluation.scoring import crps
from addictsim.logs.sessions import Split
from addictsim.logs.synthetic.titles import TITLES
from addictsim.logs.synthetic.world import World
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import Features, fit_basis
from addictsim.simulators.interface import Simulator
from addictsim.stats.intervals import ClusteredEstimate, Interval
from benchmarks.whatif import GRIPPING, WORLDS, cases

WORLD: dict[str, Any] = {"videos": 20_000, "video_spread": 0.2, "new_share": 1.0, "unseen_titles": 0.5}
_KEYS = ["user_id", "session", "position"]
_GRADES = {title: grade for pairs in TITLES.values() for grade, pair in enumerate(pairs) for title in pair}
_UNSEEN = [reworded for pairs in TITLES.values() for _, reworded in pairs]


@dataclass(frozen=True)
class TitleWorld:
    """A run with a fast simulator, and the two ends of the gap."""

    run: addictsim.Run
    test: pl.DataFrame
    """The test views, with the CRPS of the fast simulator `without` titles and of the one that is `told` the appeal."""

    @classmethod
    def of(
        cls, folder: str | Path, seed: int, language: str = "english", world: dict[str, Any] | None = None, **train: Any
    ) -> TitleWorld:
        """Make the run, or reuse the one in the folder. `world` and `train` are more settings of those two verbs."""
        log = addictsim.generate(**WORLD | {"titles": language, "seed": seed} | (world or {})).log
        run = addictsim.audit(log, folder, seed=seed, engine="local", quiet=True)
        addictsim.train(run, simulator="fast", engine="local", quiet=True, **train)
        stored = Path(f"{folder}.gap.parquet")
        if not stored.exists() or stored.stat().st_mtime < (run.path / "audit.json").stat().st_mtime:
            views = run.sample.drop("title")
            # With one video for each grade, the simulator learns that grade's appeal from over a thousand views.
            grade = run.sample["title"].replace_strict(_GRADES, return_dtype=pl.Int32)
            told = views.with_columns(video=grade, video_id=grade.cast(pl.String))
            test = run.sample.filter(pl.col.split == Split.TEST).select(*_KEYS, "user", "title")
            test.with_columns(without=_fitted_crps(run, views), told=_fitted_crps(run, told)).write_parquet(stored)
        return cls(run, pl.read_parquet(stored))

    def closed(self, name: str = "fast") -> dict[str, Interval]:
        """The share of the gap that one of the run's simulators closes, by kind of title."""
        basis = self.run.basis(name)
        return self.closed_by(view_crps(basis, self.run.simulator(name, basis), self.run.sample))

    def closed_by(self, errors: Array) -> dict[str, Interval]:
        """The same for any forecast, given the CRPS of each row of `test`. NaN marks a view that was not forecast."""
        is_unseen, is_scored, shares = self.test["title"].is_in(_UNSEEN).to_numpy(), ~np.isnan(errors), {}
        for kind, inside in {"seen": is_scored & ~is_unseen, "unseen": is_scored & is_unseen}.items():
            if inside.any():
                user, without, told = (self.test[name].to_numpy()[inside] for name in ("user", "without", "told"))
                gain, gap = (ClusteredEstimate.mean(without - own, user) for own in (errors[inside], told))
                share = gain.value / gap.value
                shares[kind] = Interval.clustered(share, (gain.influence - share * gap.influence) / gap.value)
        return shares


def view_crps(basis: Features, simulator: Simulator, views: pl.DataFrame) -> Array:
    """Of every test view, given its logged history."""
    logged = basis.logged(views)
    test = logged[logged.split == Split.TEST]
    forecast = simulator.replay(test.context)
    return crps(forecast.invert(basis.bins, LEVELS, test.context.showing.duration_seconds)[1], test.consumption)


def _fitted_crps(run: addictsim.Run, views: pl.DataFrame) -> Array:
    seed = run.general["seed"]
    basis = fit_basis(views, run.sample_profiles, False, run.basis().utility, seed)
    return view_crps(basis, fit_fast(basis, views, FastConfig(), seed), views)


def studies(seeds: list[int], language: str) -> None:
    """Under a ranker that reacts to the last view, so that good titles also mark a good mood."""
    for seed in seeds:
        settings = WORLD | WORLDS["reactive"] | {"titles": language, "unseen_titles": 0.0, "users": 600, "seed": seed}
        for text in (True, False):
            found = cases(World(**settings), seed, ("logged", "nfm"), text)
            case = next(own for own in found if own["policy"] == GRIPPING)
            true, mean, low, high = (case[name] / case["base"] for name in ("true", "mean", "low", "high"))
            print(f"seed {seed}, {text=}: {mean:+.0%} minutes ({low:+.0%} to {high:+.0%}), and truly {true:+.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/titles"))
    parser.add_argument("--studies", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--language", choices=list(TITLES), default="english")
    options = parser.parse_args()
    if options.studies:
        return studies(options.seeds, options.language)
    for seed in options.seeds:
        world = TitleWorld.of(options.folder / f"{options.language}-{seed}", seed, options.language)
        without, told = world.test.select(pl.col("without", "told").mean()).row(0)
        print(f"seed {seed}: {len(world.test):,} test views, CRPS {without:.4f} without titles and {told:.4f} if told")
        for name in ("fast", *world.run.llms):
            print(f"  {name:10}", *(f"{kind} titles {share:.0%} " for kind, share in world.closed(name).items()))


if __name__ == "__main__":
    main()
