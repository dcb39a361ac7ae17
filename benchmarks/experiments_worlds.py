"""Experiments in generated worlds, against their truth."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl

import addictsim
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.experiments import ExperimentConfig
from addictsim.experiments.arms import Assignment
from addictsim.experiments.effects import conclude
from addictsim.experiments.measure import Observed, compare
from addictsim.experiments.results import Experiment
from addictsim.experiments.sums import Use
from addictsim.logs import LogFacts
from addictsim.logs.read import ReadConfig
from addictsim.logs.synthetic import FIRST_DAY, Intervention, World, generate_log, true_days, true_responses

START, END, DAYS = 14, 27, 42
LIMIT = Intervention(daily_minutes=4, compliance=0.8, first_day=START, last_day=END)
"""Sessions are short, so that a log is quick to make: users watch about four minutes a day."""
OTHER_LIMITS = (2, 8)


@dataclass(frozen=True)
class Case:
    world: dict[str, float]
    arm: Intervention = LIMIT
    staggered: bool = False


CASES = {
    "drift alone": Case({"life_drift": 0.5}),
    "habit and rebound": Case({"habit": 0.5, "rebound": 0.3, "life_drift": 0.3}),
    "staggered starts": Case({"habit": 0.5, "rebound": 0.3, "life_drift": 0.3}, staggered=True),
    "driving users away": Case({"life_drift": 0.3, "churn": 0.005}, replace(LIMIT, churn=0.02)),
    "habit, and a strong limit": Case(
        {"habit": 0.5, "life_drift": 0.3}, replace(LIMIT, daily_minutes=1.5, compliance=1)
    ),
}


def world_of(case: Case, seed: int) -> World:
    return World(users=1500, days=DAYS, session_views=6, seed=seed, **case.world)


def trial(case: Case, seed: int) -> tuple[pl.DataFrame, pl.DataFrame, Intervention]:
    """A log, its table of arms, and what the arm would have done to everyone."""
    world, rng = world_of(case, seed), np.random.default_rng([seed, 99])
    treated = rng.random(world.users) < 0.5
    start = START + rng.integers(8 if case.staggered else 1, size=world.users)
    arm = replace(case.arm, first_day=start)
    dates = [FIRST_DAY.date() + timedelta(int(day)) for day in start]
    arms = pl.DataFrame(
        {"user_id": np.arange(world.users), "arm": np.where(treated, "limit", "control"), "start": dates}
    )
    return generate_log(world, replace(arm, users=treated)), arms, arm


def true_changes(world: World, arm: Intervention) -> dict[str, float]:
    """In minutes a day, over all users' days during the experiment and after it."""
    treated, natural = (true_days(world, DAYS - START, *own, start=START).minutes_ud for own in ([arm], []))
    change_ud = (treated - natural).reshape(-1, world.users, DAYS - START).mean(0)
    day = np.arange(START, DAYS)
    during = (day >= np.broadcast_to(arm.first_day, world.users)[:, None]) & (day <= END)
    return {"during": change_ud[during].mean(), "after": change_ud[:, day > END].mean()}


def from_logs(case: Case, repeats: int) -> Iterator[tuple[Experiment, dict[str, float]]]:
    """Each from the views of a world of its own, with that world's true changes."""
    for seed in range(repeats):
        log, arms, arm = trial(case, seed)
        found = addictsim.experiment(log.select(log.columns[:5]), arms, end=FIRST_DAY.date() + timedelta(END))
        yield found, true_changes(world_of(case, seed), arm)


def from_days(case: Case, repeats: int) -> Iterator[tuple[Experiment, dict[str, float]]]:
    """Far quicker: each draws 1,500 of 30,000 plays of one world's days, and takes a day for one session."""
    world, rng, arm = world_of(case, 0), np.random.default_rng(1), trial(case, 0)[2]
    natural_ud, treated_ud = (true_days(world, DAYS, *own, start=0).minutes_ud for own in ([], [arm]))
    ids, config = pl.Series("user_id", map(str, range(world.users))), ExperimentConfig()
    truths = true_changes(world, arm)
    for _ in range(repeats):
        rows, treated = rng.integers(len(natural_ud), size=world.users), rng.random(world.users) < 0.5
        minutes_ud = np.where(treated[:, None], treated_ud[rows], natural_ud[rows])
        user, day = np.nonzero(minutes_ud)
        sessions = pl.DataFrame({"user": user, "day": day, "minutes": minutes_ud[user, day]})
        use = Use(ids, sessions.with_columns(night_minutes=0.0, opens=True))
        log = Observed([lambda use=use: use], ids.to_frame(), LogFacts(rows_read=0), WholeDays.of(0, DAYS - 1))
        start = arm.first_day[rows % world.users].astype(np.int32)
        arms = ids.to_frame().with_columns(arm=np.where(treated, "limit", "control"), start=start, end=END)
        assignment = Assignment.of(arms, config, ReadConfig(), DAYS - 1)
        yield conclude(compare(log, assignment, config, {}, map), config), truths


def coverage(repeats: int, names: tuple[str, ...] = tuple(CASES), source: Callable = from_days) -> None:
    """For each world: how often the intervals hold the truth, and the verdicts on habit."""
    for name in names:
        case, rows = CASES[name], []
        habit = true_responses(world_of(case, 0)).habit
        for found, truths in source(case, repeats):
            row = {"broken": found.broken, "habit-forming": found.habit.verdict == "habit-forming"}
            for period, truth in truths.items():
                change = getattr(found.arms["limit"], period)["minutes_per_day"].change
                row |= {f"covers {period}": change.low <= truth <= change.high, f"bias {period}": change.mean - truth}
            measured = found.habit.interval
            covers = measured and measured.low <= habit <= measured.high
            rows.append(row | {"covers habit": covers, "habit": found.habit.effect})
        means = "; ".join(f"{key} {own:.3f}" for key, own in pl.DataFrame(rows).mean().row(0, named=True).items())
        print(f"{name} (true habit {habit:.2f}): {means}", flush=True)


def prediction(repeats: int) -> None:
    """After an experiment at one daily limit, the error of a study of two others, in a world with habit and rebound."""
    case, errors = CASES["habit and rebound"], []
    for seed in range(repeats):
        (log, arms, arm), world = trial(case, seed), world_of(case, seed)
        with tempfile.TemporaryDirectory() as folder:
            run = addictsim.audit(log, folder, timezone="UTC", quiet=True)
            end, policy = FIRST_DAY.date() + timedelta(END), f"daily-limit:{arm.daily_minutes:g}"
            addictsim.experiment(run, arms, end=end, policies=policy, quiet=True)
            study = addictsim.whatif(
                run, days=14, policies=[f"daily-limit:{m}" for m in OTHER_LIMITS], quiet=True
            ).study
            before = run.experiment.track_record[0].predicted.mean / true_changes(world, arm)["during"] - 1
        natural, row = true_days(world, 14).minutes_ud.mean(), {"before the experiment": before}
        for minutes in OTHER_LIMITS:
            other = Intervention(daily_minutes=minutes, compliance=arm.compliance)
            truth = true_days(world, 14, other).minutes_ud.mean() - natural
            change = study.main.policies[f"daily-limit:{minutes}"].change("minutes_per_day")
            row |= {
                f"{minutes} minutes": change.mean / truth - 1,
                f"covers {minutes}": change.low <= truth <= change.high,
            }
        errors.append(row)
        causes = {"rebound": study.causes.rebound.mean, "habit": study.causes.habit.mean}
        print(seed, "; ".join(f"{key} {own:+.2f}" for key, own in (row | causes).items()), flush=True)
    within = pl.DataFrame(errors).select(pl.col(pl.Float64).abs().le(0.15).mean())
    print("Within 15%:", within.row(0, named=True))
