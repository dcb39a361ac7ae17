"""How often the carry-over test is right on generated logs of about 150,000 views. Prints Markdown tables."""

import argparse
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.carryover import Carryover, measure_carryover
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World

VIEWS = 150_000
PLAIN: dict[str, Any] = {
    **{"videos": 1500, "user_spread": 0.05, "mood_spread": 0.15, "mood_persistence": 0.8, "mood_stay": 2.0},
    **dict.fromkeys(["carryover", "taste_spread", "drift", "repeat_watch", "repeat_stay", "leave_after_skip"], 0.0),
}
CONFOUNDS: dict[str, dict[str, Any]] = {
    "Very different users": {"user_spread": 0.3, "taste_spread": 0.1},
    "Drift with position": {"drift": -0.1},
    "Feed clumps good videos": {"clumping": 0.8, "video_spread": 0.2},
    "Leaving after a skip": {"leave_after_skip": 2.0, "session_views": 34.0},
    "Ranker reacts to the last view": {"rank_by_history": 0.5, "repeat_watch": 0.1, "repeat_stay": 0.6},
    "Ranker knows the user's taste": {"rank_by_taste": 1.0, "taste_spread": 0.1},
}
ALL = {name: value for settings in CONFOUNDS.values() for name, value in settings.items()}
PAGES = {"views_per_timestamp": 3} | CONFOUNDS["Ranker reacts to the last view"]
SEES_MOOD = {"rank_by_mood": 0.5}
CASES: list[tuple[str, dict[str, Any], float]] = [
    ("Mood alone", {}, 0.0),
    ("Mood of spread 0.25 and persistence 0.5", {"mood_spread": 0.25, "mood_persistence": 0.5}, 0.0),
    ("Mood of spread 0.1 and persistence 0.95", {"mood_spread": 0.1, "mood_persistence": 0.95}, 0.0),
    ("Session moods of spread 0.2", {"mood_spread": 0.2, "mood_persistence": 1.0}, 0.0),
    *((name, settings, 0.0) for name, settings in CONFOUNDS.items()),
    *(("All six", ALL, effect) for effect in (0.0, 0.05, -0.05)),
    ("Mood of spread 0.25 and persistence 0.5", {"mood_spread": 0.25, "mood_persistence": 0.5}, -0.05),
    ("Most videos seen once, clumped", {"videos": 300_000} | CONFOUNDS["Feed clumps good videos"], 0.0),
    ("Pages of three tied views, reacting ranker", PAGES, 0.0),
    ("The same pages, shuffled", PAGES | {"shuffled": True}, 0.0),
    ("Ranker sees the mood", SEES_MOOD, 0.0),
    ("The same, with 10% of views randomised", SEES_MOOD | {"randomised_share": 0.1}, 0.0),
]
VERDICTS = ["reinforcing", "satiating", "none detected", "inconclusive"]


def measure(world: World) -> tuple[int, Carryover]:
    """The size of a world's log, and the audit's test of it."""
    log = generate_log(world).with_columns(user=pl.col.user_id.cast(pl.Int32), video=pl.col.video_id.cast(pl.Int32))
    return len(log), measure_carryover(with_sessions(log, SessionConfig()))


def run_case(settings: dict[str, Any], seeds: range) -> list[str]:
    """One row of the table. Leaving is judged only where watching does not cause it."""
    users = round(3000 * VIEWS / len(generate_log(World(**settings, users=3000))))
    sizes, found = zip(*(measure(World(**settings, users=users, seed=seed)) for seed in seeds), strict=True)
    effects, low, high = np.array([(one.effect, one.low, one.high) for one in found], dtype=float).T
    persistence = [one.persistence.mean for one in found if one.persistence]
    verdicts, truth = Counter(one.verdict for one in found), settings["carryover"]
    failed = Counter(check.name for one in found for check in one.checks if check.passed is False)
    long_alarms = np.mean([one.long_memory.verdict in VERDICTS[:2] for one in found])
    leaving_alarms = np.mean([one.leaving.short_memory.verdict in ("stays longer", "leaves sooner") for one in found])
    return [
        f"{np.mean(sizes):,.0f}",
        f"{np.mean(persistence):+.3f}" if persistence else "none",
        "none" if np.isnan(effects).all() else f"{np.nanmean(effects):+.4f}",
        f"{np.median(high - low):.3f}",
        *(f"{verdicts[verdict] / len(seeds):.1%}" for verdict in VERDICTS),
        f"{np.mean((low <= truth) & (truth <= high)):.1%}",
        f"{long_alarms:.1%}",
        "" if settings["leave_after_skip"] else f"{leaving_alarms:.1%}",
        ", ".join(f"{name} {count / len(seeds):.1%}" for name, count in failed.most_common()),
    ]


def main() -> None:
    """Run every case on seeds of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200, help="logs for each row")
    parser.add_argument("--seed", type=int, default=2_000_000)
    arguments = parser.parse_args()
    header = ["Log", "Planted", "Views", "Persistence", "Mean estimate", "Interval width"]
    header += [*map(str.capitalize, VERDICTS), "Covers the truth", "Long memory alarms", "Leaving alarms"]
    print(f"| {' | '.join(header)} | Checks failed |\n{'|---' * (len(header) + 1)}|")
    for number, (name, settings, effect) in enumerate(CASES):
        first = arguments.seed + number * arguments.logs
        cells = run_case(PLAIN | settings | {"carryover": effect}, range(first, first + arguments.logs))
        print(f"| {name} | {effect:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
