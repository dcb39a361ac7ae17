"""How often habit, rebound and the weekly trends are right on generated logs of 28 days. Prints Markdown tables.

Run it from the repository's root, as `python -m benchmarks.habit`. `--large` audits one large log instead.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import addictsim
from addictsim.addiction.days.verdicts import DayEffect
from addictsim.logs.synthetic import World, generate_log, true_responses
from tests.addiction.other_days import RULES, knowing_ranker, other_log
from tests.support import day_sums_of, log_of, responses_of

HARD_FEED = {
    "rank_by_history": 0.5,
    "rank_by_taste": 1.0,
    "clumping": 0.6,
    "mood_spread": 0.15,
    "mood_persistence": 0.8,
}
WIDE = {"video_spread": 0.3}
KNOWING = "ranker knows users"
CASES: dict[str, dict[str, Any]] = {
    "drift": {},
    "slow drift, hard feed": {"life_drift": 0.5, "life_persistence": 0.95} | HARD_FEED | WIDE,
    KNOWING: {},
    "habit": {"habit": 0.8} | WIDE,
    "rebound and churn": {"rebound": 0.4, "churn": 0.01} | WIDE,
    **dict.fromkeys(RULES, WIDE),
}
PIECE_USERS = 2_000


def scores(effects: list[DayEffect], truth: float, finding: str) -> list[str]:
    """The truth, the mean estimate with its error, the median half-width, coverage, and one verdict's share."""
    effect, low, high = np.array([(own.effect, own.low, own.high) for own in effects], float).T
    return [
        f"{truth:+.3f}",
        f"{np.nanmean(effect):+.3f} ± {np.nanstd(effect) / len(effect) ** 0.5:.3f}",
        f"{np.nanmedian(high - low) / 2:.2f}",
        f"{np.mean((low <= truth) & (truth <= high)):.0%}",
        f"{np.mean([own.verdict == finding for own in effects]):.0%}",
    ]


def truth_of(world: World) -> tuple[float, float]:
    """The rebound of the wait after a session, and the habit.

    The generator's rebound is that of the sessions a day. It also counts that a shorter session ends sooner, which is
    all that it finds where no rebound is planted.
    """
    truth = true_responses(world)
    ends_sooner = (true_responses(world.model_copy(update={"rebound": 0.0})) if world.rebound else truth).rebound
    return (truth.rebound - ends_sooner) / (1 - ends_sooner), truth.habit


def run_case(name: str, users: int, seeds: range) -> list[str]:
    """One row. An interval without ends counts as a miss."""
    found, trends, sizes, truths = [], [], [], []
    for seed in seeds:
        world = World(users=users, seed=seed, days=None if name in RULES else 28, **CASES[name])
        if name in RULES:
            rows, rebound = other_log(world, name)
            truths.append((rebound, np.nan))
        else:
            rows = knowing_ranker(generate_log(world), seed) if name == KNOWING else generate_log(world)
            if len(truths) < 3:
                truths.append(truth_of(world))
        sizes.append(len(rows))
        found.append(responses_of(log := log_of(rows)))
        sums = day_sums_of(log)
        trends.append((sums.everyone.trend.describe(), sums.heavy.describe()))
    (rebound, habit), (habits, rebounds) = np.mean(truths, axis=0), zip(*found, strict=True)
    heavy = [own.direction for _, own in trends if own]
    return [
        f"{np.mean(sizes):,.0f}",
        *([""] * 5 if name in RULES else scores(habits, habit, "habit-forming")),
        *scores(rebounds, rebound, "sooner"),
        f"{np.mean([own.rising_share.mean for own, _ in trends]):.1%}",
        f"{heavy.count('rising') / len(heavy):.0%}, {heavy.count('falling') / len(heavy):.0%}",
    ]


def audit_large(settings: dict[str, Any], users: int, seed: int) -> None:
    """The whole audit of a log that is written in pieces. Each piece has users and videos of its own."""
    with tempfile.TemporaryDirectory() as folder:
        for piece in range(users // PIECE_USERS):
            world = World(users=PIECE_USERS, days=28, seed=seed + piece, **settings)
            rows = generate_log(world).with_columns(pl.col("user_id", "video_id") + piece * PIECE_USERS)
            rows.write_parquet(Path(folder, "log", f"part-{piece}.parquet"), mkdir=True)
        audit = addictsim.audit(Path(folder, "log"), Path(folder, "run"), timezone="UTC", engine="local").audit
    rebound, habit = truth_of(world)
    print(f"{audit.views:,} views of {audit.users:,} users")
    print(f"Habit: {audit.habit.interval:+.2f}, {audit.habit.verdict}. The truth is {habit:+.2f}.")
    print(f"Rebound: {audit.rebound.interval:+.3f}, {audit.rebound.verdict}. The truth is {rebound:+.3f}.")


def main() -> None:
    """Run each case on seeds of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all")
    parser.add_argument("--logs", type=int, default=100, help="logs for each row")
    parser.add_argument("--users", type=int, default=300, help="users in each log")
    parser.add_argument("--large", action="store_true", help="audit one log with a planted habit, or of the first case")
    parser.add_argument("--seed", type=int, default=3_000_000)
    arguments = parser.parse_args()
    if arguments.large:
        settings = CASES[arguments.case[0]] if arguments.case else {"habit": 0.8}
        return audit_large(settings, max(arguments.users, PIECE_USERS), arguments.seed)
    columns = ["Mean estimate", "Half-width", "Covers"]
    header = ["World", "Views", "True habit", *columns, "Habit-forming", "True rebound", *columns, "Sooner"]
    print(f"| {' | '.join(header)} | Users clearly rising | Heavy users rise, fall |\n{'|---' * (len(header) + 2)}|")
    for name in arguments.case or CASES:
        first = arguments.seed + 10_000 * list(CASES).index(name)
        print(f"| {name} | {' | '.join(run_case(name, arguments.users, range(first, first + arguments.logs)))} |")
    return None


if __name__ == "__main__":
    main()
