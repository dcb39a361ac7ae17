"""What the default LLM adds to the fast simulator, and whether its studies stay true. Runs are kept in FOLDER.

python -m benchmarks.llm titles FOLDER [--language chinese] [--embedding] [--distinct]
python -m benchmarks.llm adapt FOLDER
python -m benchmarks.llm studies FOLDER
python -m benchmarks.llm real FOLDER --log LOG

Intervals are paired by user. Each seed is another generated world, so their users are pooled.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

import addictsim
from addictsim.basics import Array, no_progress
from addictsim.evaluation.scoring import HeldOut, crps
from addictsim.evaluation.verdict import llm_sentence
from addictsim.logs.sessions import Split
from addictsim.logs.synthetic.world import World, play_feeds, population_of
from addictsim.simulators.baselines import LEVELS, MEDIAN
from addictsim.simulators.llm.prompts import PROFILE, TEXTS
from addictsim.simulators.llm.readout import SOURCES, USER
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.stats.intervals import ClusteredEstimate
from addictsim.studies import StudyConfig
from addictsim.studies.study import run_study
from benchmarks.titles import TitleWorld
from benchmarks.whatif import GRIPPING, true_totals

HERE: dict[str, Any] = {"engine": "local", "quiet": True}
ALL_VIEWS = 10**7
_TITLED = {"titles": "english", "video_spread": 0.2, "new_share": 0.5, "users": 1000}
_MOODY = {"mood_spread": 0.15, "mood_persistence": 0.8, "rank_by_history": 0.5}
STUDY_WORLDS: dict[str, dict[str, Any]] = {
    "mood only": _TITLED | _MOODY | {"carryover": 0.0},
    "mood and carry-over": _TITLED | _MOODY | {"carryover": 0.1, "carryover_spread": 0.2},
}


def trained(run: addictsim.Run, strategy: str = "m2a", **settings: Any) -> LlmSimulator:
    """The default recipe, or the model that the run has."""
    started = time.process_time()
    addictsim.train(run, strategy=strategy, name=strategy, **HERE, **settings)
    log = run.trainings[f"llm-{strategy}"]
    kept = {name: f"{own.watching}/{own.leaving}, {own.gain:.1%}" for name, own in (log.trust or {}).items()}
    print(f"  {time.process_time() - started:.0f} core-seconds. {log} Trust and validation gain: {kept}", flush=True)
    simulator = run.simulator(f"llm-{strategy}", run.basis())
    assert isinstance(simulator, LlmSimulator)
    return simulator


def fast_run(folder: Path, log: Any, seed: int) -> addictsim.Run:
    return addictsim.train(
        addictsim.audit(log, folder, seed=seed, **HERE), simulator="fast", fast_text_model="none", **HERE
    )


def without_profiles(**world: Any) -> pl.DataFrame:
    """Generated profiles say nothing, and in a large world reading them would take most of the time."""
    return addictsim.generate(**world).log.drop(*PROFILE)


class Errors:
    """Each simulator's errors on the same test rows, over seeds."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self.users: dict[str, list[Array]] = defaultdict(list)

    def add(self, test: HeldOut, simulators: dict[str, Any], first_user: int = 0) -> None:
        views, free = test.logged[test.rows], test.logged[test.free_rows]
        starts = np.flatnonzero(free.context.position == 0)
        by_view, by_session = views.context.showing.user, free.context.showing.user[starts]
        for error, user in {"CRPS": by_view, "session CRPS": by_session, "session MAE": by_session}.items():
            self.users[error].append(user + first_user)
        for name, simulator in simulators.items():
            found = test.forecast(simulator, no_progress)
            missed = np.add.reduceat(found["free_quantiles"][:, MEDIAN] - free.consumption, starts)
            self.values["CRPS"][name].append(crps(found["quantiles"], views.consumption))
            self.values["session CRPS"][name].append(found["total_crps"])
            self.values["session MAE"][name].append(np.abs(missed))

    def compare(self, name: str, other: str) -> None:
        parts = []
        for error, by_name in self.values.items():
            own, theirs = (np.concatenate(by_name[key]) for key in (name, other))
            gap = ClusteredEstimate.mean((own - theirs) / theirs.mean(), np.concatenate(self.users[error]))
            parts.append(f"{error} {theirs.mean():.4f} {gap.interval():+z.2%}")
        print(f"{name} against {other}:", "; ".join(parts), flush=True)


def titles(options: argparse.Namespace) -> None:
    """The share of the gap that is closed, between no titles and being told each video's appeal."""
    text, tests, errors = {} if options.embedding else {"fast_text_model": "none"}, [], defaultdict(list)
    for seed in options.seeds:
        folder = options.folder / f"{options.language}-{'embedding' if options.embedding else 'plain'}-{seed}"
        world = TitleWorld.of(folder, seed, options.language, **text)
        run, rows = world.run, len(world.test)
        if options.distinct:
            # No two videos share a title, so the budget of tokens binds. A sample of the test views is read.
            log = run.sample.select("user_id", "video_id", "timestamp", "watch_seconds", "duration_seconds", "category")
            titled = log.with_columns(title=run.sample["title"] + " #" + pl.int_range(len(log)).cast(pl.String))
            run, rows = fast_run(Path(f"{folder}-distinct"), titled, seed), 2000
        llm, basis = trained(run), run.basis()
        logged = basis.logged(run.sample)
        test = logged[logged.split == Split.TEST][:rows]
        outside = llm.with_readout(llm.readout)
        outside.readout.trust_s2[: len(TEXTS)] = 0
        for name, simulator in {"fast": run.fast(), "LLM": llm, "LLM without its words": outside}.items():
            quantiles = simulator.replay(test.context).invert(
                basis.bins, LEVELS, test.context.showing.duration_seconds
            )[1]
            errors[name].append(np.append(crps(quantiles, test.consumption), np.full(len(world.test) - rows, np.nan)))
        print(f"seed {seed}:", *(f"{kind} {share:.0%}" for kind, share in world.closed_by(errors["LLM"][-1]).items()))
        tests.append(world.test.with_columns(pl.col.user + 100_000 * seed))
    for name, own in errors.items():
        shares = replace(world, test=pl.concat(tests)).closed_by(np.concatenate(own))
        print(f"{name}:", *(f"{kind} titles {share:.0%} " for kind, share in shares.items()), flush=True)


def adapt(options: argparse.Namespace) -> None:
    """M2A against GRPO where users differ in carry-over, and a model that is told each user's."""
    errors = Errors()
    for seed in options.seeds:
        world = {"users": 1500, "carryover_spread": options.spread, "seed": seed}
        run = fast_run(options.folder / f"adapt-{options.spread}-{seed}", without_profiles(**world), seed)
        basis, m2a = run.basis(), trained(run)
        true = population_of(World(**world)).carryover[basis.catalog.users["user_id"].cast(pl.Int64).to_numpy()]
        fitted = m2a.readout.response_ur.numpy()
        print(f"  correlation with the truth {np.corrcoef(fitted[:, 0], true)[0, 1]:.2f}; spreads {fitted.std(0)}")
        truth = {"response_ur": torch.tensor(true - true.mean())[:, None].repeat(1, 2), "gain_r": torch.ones(2)}
        truth["trust_s2"] = torch.eye(len(SOURCES))[USER, :, None].repeat(1, 2)
        told = replace(m2a, readout=replace(m2a.readout, **truth))
        simulators = {"GRPO": trained(run, "grpo"), "M2A": m2a, "told": told}
        errors.add(HeldOut.choose(basis, run.sample, ALL_VIEWS, ALL_VIEWS, seed), simulators, 100_000 * seed)
    for name, other in (("M2A", "GRPO"), ("told", "GRPO")):
        errors.compare(name, other)


def real(options: argparse.Namespace) -> None:
    """The LLM against the fast simulator on a log. Its users are the same for every seed."""
    errors = Errors()
    for seed in options.seeds:
        run = fast_run(options.folder / f"{options.log.name}-{seed}", options.log, seed)
        llm = trained(run)
        errors.add(HeldOut.choose(run.basis(), run.sample, ALL_VIEWS, 10_000, seed), {"fast": run.fast(), "LLM": llm})
        print(" ", llm_sentence("llm-m2a", run.trainings["llm-m2a"], None))
    errors.compare("LLM", "fast")


def studies(options: argparse.Namespace) -> None:
    """Changes in minutes, and what a good title does to the next view, beside the truth."""
    for kind, settings in STUDY_WORLDS.items():
        found = defaultdict(list)
        for seed in options.seeds:
            world = World(**settings, seed=seed)
            log = without_profiles(**settings, seed=seed)
            run = fast_run(options.folder / f"{kind.replace(' ', '-')}-{seed}", log, seed)
            basis, simulators = run.basis(), {"fast": run.fast(), "words": trained(run)}
            appeal = pl.Series(population_of(world).appeal)

            def gripping(table: pl.DataFrame, appeal: pl.Series = appeal) -> pl.DataFrame:
                return table[appeal.gather(table["video_id"].cast(pl.Int64) % len(appeal)).arg_sort(descending=True)]

            # A simulator whose name starts with llm would play only a sample.
            config = StudyConfig(policies=("logged", "cap"), samples=8)
            study = run_study(basis, run.sample, simulators, config, seed, custom={GRIPPING: gripping})
            truth = true_totals(world, basis, run.sample, study.horizon or 0, seed, config.policies)
            for policy in ("cap", GRIPPING):
                found[policy, "truth"].append(truth[policy][0] / truth["logged"][0] - 1)
                for name, own in study.simulators.items():
                    minutes, base = (own.policies[key].minutes_per_session for key in (policy, "logged"))
                    assert minutes and base
                    found[policy, name].append(minutes.mean / base.mean - 1)
            for key, value in _carried(world, run, simulators, seed).items():
                found[key].append(value)
        print(kind)
        for (what, name), values in found.items():
            print(f"  {what:34} {name:6} {np.mean(values):+.3f}  by seed {np.round(values, 3)}", flush=True)


def _carried(world: World, run: addictsim.Run, simulators: dict[str, Any], seed: int) -> dict[tuple[str, str], float]:
    """Two views, of which the first is among the best or the worst new videos: what carries over, for each unit."""
    basis, traits, rng = run.basis(), population_of(world), np.random.default_rng(seed)
    user_ids, video_ids = (own[:, 0].cast(pl.Int64).to_numpy() for own in (basis.catalog.users, basis.catalog.videos))
    new = np.flatnonzero(basis.popularity == 0)
    ranked = new[np.argsort(traits.quality[video_ids[new] % world.videos])]
    user, quarter = np.arange(len(user_ids)).repeat(100), len(ranked) // 4
    second, places = rng.choice(new, len(user)), rng.integers(0, quarter, len(user))
    gaps: dict[str, Any] = defaultdict(float)
    for sign, first in ((1, ranked[-1 - places]), (-1, ranked[places])):
        feeds_s2, index = np.column_stack([first, second]), np.arange(len(user))
        played = play_feeds(world, user_ids[user], video_ids[feeds_s2], seed)
        consumption = {"truth": np.where(played.views[:, None] == 2, np.log10(1 + played.watch_seconds_sk), np.nan)}
        feeds = Feeds(basis.catalog.show(user.repeat(2), feeds_s2.ravel()), 2 * index, np.full(len(user), 2))
        for name, own in simulators.items():
            drawn = play(basis, own, feeds, streams(seed, index), index % own.members, leaving=False).consumption
            consumption[name] = drawn.reshape(-1, 2)
        for name, values in consumption.items():
            gaps[name] = gaps[name] + sign * values
    is_high = traits.carryover[user_ids[user]] > np.median(traits.carryover)
    groups = {"all": slice(None)} | ({"upper half": is_high, "lower half": ~is_high} if is_high.any() else {})
    means = {
        (label, name): np.nanmean(own[rows], 0)
        for label, rows in groups.items()
        for name, own in gaps.items()
        if name != "fast"
    }
    return {(f"carry-over of a title, {label}", name): own[1] / own[0] for (label, name), own in means.items()}


def main() -> None:
    parts = {part.__name__: part for part in (titles, adapt, studies, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--language", default="english")
    parser.add_argument("--embedding", action="store_true", help="the fast simulator reads titles too, as by default")
    parser.add_argument("--distinct", action="store_true", help="no two videos share a title")
    parser.add_argument("--spread", type=float, default=0.2, help="how much users differ in carry-over")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
