"""How often the carry-over test is right on generated logs of about 75,000 views. Prints a Markdown table."""

import argparse
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.carryover import measure_carryover
from addictsim.addiction.regression import Sums, fit_pooled
from addictsim.addiction.utility import UtilityConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.world import World
from tests.support import score_partition

PLAIN: dict[str, Any] = {
    "users": 750,
    "videos": 1500,
    "session_views": 14.0,
    "carryover": 0.0,
    "user_spread": 0.05,
    **dict.fromkeys(["taste_spread", "mood_spread", "drift", "repeat_watch", "repeat_stay", "leave_after_skip"], 0.0),
}
CONFOUNDS: dict[str, dict[str, Any]] = {
    "Very different users": {"user_spread": 0.3, "taste_spread": 0.1, "users": 660},
    "Session moods": {"mood_spread": 0.2},
    "Drift with position": {"drift": -0.1},
    "Feed clumps good videos": {"clumping": 0.8, "video_spread": 0.2},
    "Leaving after a skip": {"leave_after_skip": 2.0, "session_views": 34.0},
    "Shared timestamps": {"views_per_timestamp": 3},
}
ALL = {name: value for settings in CONFOUNDS.values() for name, value in settings.items()}
HARD: dict[str, dict[str, Any]] = {
    "Most videos seen once, clumped": {"videos": 300_000, **CONFOUNDS["Feed clumps good videos"]},
    "Shuffled ties": {"views_per_timestamp": 3, "shuffled": True},
    "Short sessions, leaving after a skip": {"session_views": 5.0, "leave_after_skip": 1.0, "users": 2800},
}
CASES = [
    *((name, settings, 0.0) for name, settings in CONFOUNDS.items()),
    *(("All six", ALL, effect) for effect in (0.0, 0.05, -0.05)),
    *((name, settings, effect) for name, settings in HARD.items() for effect in (0.0, 0.05)),
]
VERDICTS = ["reinforcing", "satiating", "none detected", "inconclusive"]


def score(log: pl.DataFrame) -> pl.DataFrame:
    coded = log.with_columns(user=pl.col.user_id.cast(pl.Int32), video=pl.col.video_id.cast(pl.Int32), click_score=0.5)
    return score_partition(coded, SessionConfig(), UtilityConfig())


def run_case(settings: dict[str, Any], effect: float, seeds: range) -> list[str]:
    verdicts: Counter[str] = Counter()
    rows = []
    for seed in seeds:
        views = score(generate_log(World(**PLAIN | settings | {"carryover": effect, "seed": seed})))
        found, paper = measure_carryover(views, {}, seed), fit_pooled(Sums.of(views))
        verdicts[found.verdict] += 1
        w_positive = paper.coefficients[2] > 1.96 * np.sqrt(paper.covariance[2, 2])
        rows.append([len(views), found.effect, found.low, found.high, w_positive])
    sizes, estimates, low, high, positive = np.array(rows, dtype=float).T
    shares = [verdicts[verdict] / len(seeds) for verdict in VERDICTS]
    shares += [((low <= effect) & (effect <= high)).mean(), positive.mean()]
    return [
        f"{sizes.mean():,.0f}",
        f"{estimates.mean():+.4f}",
        f"{np.median(high - low):.3f}",
        *(f"{share:.1%}" for share in shares),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200, help="logs for each row")
    parser.add_argument("--seed", type=int, default=1_000_000)
    arguments = parser.parse_args()
    header = ["Log", "Planted", "Views", "Mean estimate", "Interval width", *map(str.capitalize, VERDICTS)]
    header += ["Covers the truth", "Paper's w > 0"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for number, (name, settings, effect) in enumerate(CASES):
        first = arguments.seed + number * arguments.logs
        cells = run_case(settings, effect, range(first, first + arguments.logs))
        print(f"| {name} | {effect:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
