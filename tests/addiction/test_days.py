"""Time spent, whole days, trends, rebound and habit, against direct counts and planted truth."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

import addictsim
from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.measures import UserTotals
from addictsim.addiction.days.trends import CHANCE_SHARE, TrendRules
from addictsim.addiction.days.verdicts import habit_verdict
from addictsim.addiction.days.whole_days import Openings, WholeDays
from addictsim.logs.synthetic import World, generate_log
from addictsim.logs.synthetic.days import SESSIONS_BY_HOUR
from addictsim.stats.waits import CLUSTERS, MedianWait
from tests.addiction.other_days import knowing_ranker
from tests.support import day_sums_of, log_of, responses_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_each_users_measures_match_a_direct_count():
    log = log_of(generate_log(World(users=40, days=21, sessions_per_day=1, session_views=100, churn=0.03)))
    sessions = session_table(log.views, log.facts)
    whole = Openings.of(sessions).whole_days()
    found = UserTotals.of(sessions, len(log.profiles), whole).by_user()
    assert whole.count == 21 and 0 < found["retention"].mean() < 1 and found["over_120_share"].max() > 0
    for user, views in log.views.to_pandas().groupby("user"):
        minutes, day = views.watch_seconds / 60, (views.timestamp.astype("int64") // 86_400e6).astype(int)
        daily, day = minutes.groupby(day - whole.first_day).sum(), day - whole.first_day
        start = views.timestamp.astype("int64") / 3.6e9
        starts, ends = start.groupby(views.session).min(), (start + minutes / 60).groupby(views.session).max()
        waits = np.append(starts.iloc[1:], whole.end_minute / 60) - ends
        waiting = SurvfuncRight(waits.clip(lower=0), np.arange(len(waits)) < len(waits) - 1)
        expected = {
            "minutes_per_day": daily.mean(),
            "sessions_per_day": len(starts) / len(daily),
            "night_minutes_per_day": minutes[~views.timestamp.dt.hour.between(6, 21)].sum() / len(daily),
            "over_60_share": (daily > 60).mean(),
            "over_120_share": (daily > 120).mean(),
            "hours_to_next_session": next(iter(waiting.surv_times[waiting.surv_prob <= 0.5 + 1e-9]), np.nan),
            "active_share": (len(daily) - 1) / (20 - day.min()),
            "longest_streak_days": max(len([*run]) for _, run in groupby(daily.index - np.arange(len(daily)))),
            "retention": float(day.max() >= 14) if day.min() < 7 else np.nan,
        }
        assert found.fill_null(np.nan)[list(expected)].row(user, named=True) == pytest.approx(
            expected, 1e-4, nan_ok=True
        )


def test_the_median_wait_allows_for_waits_cut_short_and_for_users_who_differ():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        user = np.repeat(np.arange(200), 10)
        hours, until = 10 * rng.lognormal(0, 1, 200)[user] * rng.lognormal(0, 1, 2000), rng.uniform(0, 40, 2000)
        cells = MedianWait.cells(np.minimum(hours, until), hours < until, user % CLUSTERS)
        found = MedianWait.of(cells, 200).interval()
        covered += found.low < 10 < found.high
    assert covered >= 53
    assert found.mean == pytest.approx(SurvfuncRight(np.minimum(hours, until), hours < until).quantile(0.5), rel=0.02)


def whole_days(counts_dh, strays=()):
    by_day = {day: counts for day, counts in enumerate(counts_dh) if counts.any()}
    whole = Openings(by_day | {day: np.eye(24)[9] for day in strays}).whole_days()
    return whole and (whole.first_day, whole.last_day)


@pytest.mark.parametrize("seed", range(5))
def test_partial_days_and_stray_timestamps_are_no_whole_days(seed):
    rng, rate_dh = np.random.default_rng(seed), np.tile(10.0 * SESSIONS_BY_HOUR, (30, 1))
    rate_dh[np.arange(30) % 7 == 0, :10] /= 5  # quiet mornings once a week
    counts_dh = rng.poisson(rate_dh)
    assert whole_days(counts_dh) == whole_days(counts_dh, [-4000, -3, 31, 33, 900]) == (0, 29)
    assert whole_days(counts_dh, range(-40, 0)) == whole_days(counts_dh * (np.arange(30) != 2)[:, None]) == (0, 29)
    hour = np.arange(counts_dh.size).reshape(-1, 24)
    assert whole_days(counts_dh * (hour >= 14) * (hour < 29 * 24 + 1), [-90]) == (1, 28)
    assert whole_days(counts_dh * (hour < 29 * 24 + 21)) == (0, 28)
    assert whole_days(counts_dh * (hour >= 36) * (hour < 60)) is None
    sparse_dh = rng.poisson(rate_dh / 1000)
    assert whole_days(sparse_dh, [-300]) == tuple(np.flatnonzero(sparse_dh.any(1))[[0, -1]])


def drifting(users, days, persistence, seed=0):
    """Minutes by user and day, for very different users with no trend."""
    rng = np.random.default_rng(seed)
    life_ud = rng.normal(0, 0.5, (users, days))
    for day in range(1, days):
        life_ud[:, day] = persistence * life_ud[:, day - 1] + np.sqrt(1 - persistence**2) * life_ud[:, day]
    rate_ud = 4 * rng.lognormal(0, 0.4, (users, 1)) * np.exp(life_ud) * (1 + 0.5 * (np.arange(days) % 7 >= 5))
    return rng.gamma(rng.poisson(rate_ud), 5.0)


def trends_of(minutes_ud):
    user, day = np.nonzero(minutes_ud)
    sessions, (users, days) = (
        pl.DataFrame({"user": user, "day": day, "minutes": minutes_ud[user, day]}),
        minutes_ud.shape,
    )
    trends = TrendRules.fit(sessions, users, WholeDays.of(0, days - 1)).apply(sessions, users)
    return [own.sums(np.ones(users, bool)).describe() for own in trends]


@pytest.mark.parametrize(("days", "persistence"), [(21, 0.85), (28, 0.0), (28, 0.85), (28, 0.97), (90, 0.95)])
def test_drift_and_picking_make_no_trend(days, persistence):
    minutes_ud = drifting(20_000, days, persistence)
    everyone, heavy = trends_of(minutes_ud)
    assert everyone.rising_share.mean == pytest.approx(CHANCE_SHARE, abs=0.015)
    assert heavy.rising_share.mean < CHANCE_SHARE + 0.02
    assert abs(heavy.change_per_week.mean) < 0.75 * (heavy.change_per_week.high - heavy.change_per_week.low)
    if persistence:  # picked in the first week, they would seem to fall
        picked_ud = minutes_ud[minutes_ud[:, :7].sum(1).argsort()[-2000:]]
        assert picked_ud[:, -7:].mean() < 0.95 * picked_ud[:, 7:14].mean()


def test_escalation_is_found_and_those_who_stop_are_zeros():
    minutes_ud = drifting(2000, 56, 0.5)
    minutes_ud[:200] *= np.geomspace(1, 20, 56)
    everyone, heavy = trends_of(minutes_ud)
    assert heavy.direction == "rising" and heavy.rising_share.mean > 0.4 and 0.06 < everyone.rising_share.mean < 0.13
    minutes_ud[:1000, 28:] = 0
    minutes_ud[1900:, :7] = 0  # newcomers are in no cohort
    everyone = trends_of(minutes_ud)[0]
    assert (everyone.users, everyone.direction) == (1900, "falling")
    assert everyone.weeks[-1].minutes_per_day.mean == pytest.approx(minutes_ud[:1900, -7:].mean())
    assert everyone.weeks[-1].active_share.mean == pytest.approx(900 / 1900, abs=0.001)


def test_steady_use_has_no_trend():
    everyone, heavy = trends_of(np.full((80, 56), 33.3))
    assert (everyone.direction, everyone.rising_share.mean, heavy) == ("no clear trend", 0, None)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.01, 0.9, "habit-forming"),
        (-0.5, -0.1, "displacing"),
        (-0.05, 0.09, "none detected"),
        (-0.05, 0.2, "inconclusive"),
    ],
)
def test_the_habit_verdict(low, high, verdict):
    assert habit_verdict(low, high) == verdict


def test_drift_is_no_habit_though_heavy_days_follow_heavy_days():
    rows = generate_log(World(users=400, days=28, video_spread=0.4, life_drift=0.5, rank_by_history=0.5, clumping=0.5))
    habit, rebound = responses_of(rows)
    assert habit.low < 0 < habit.high < 0.9 and habit.verdict == "inconclusive"
    assert habit.views_needed > 10 * len(rows) and f"{habit.views_needed:,} views" in habit.reason
    assert rebound.low < 0 < rebound.high < 0.15
    daily = rows.group_by("user_id", day=pl.col.timestamp.dt.ordinal_day()).agg(pl.col.watch_seconds.sum())
    days_ud = daily.sort("day").pivot("day", index="user_id").fill_null(0).drop("user_id").to_numpy()
    known = np.column_stack([days_ud[:, 14], days_ud[:, :14].mean(1), np.ones(len(days_ud))])
    assert np.linalg.lstsq(known, days_ud[:, 15:22].sum(1))[0][0] > habit.high


def test_a_ranker_that_knows_users_from_before_the_log_makes_no_habit():
    rows = knowing_ranker(generate_log(World(users=500, days=21)))
    habit = responses_of(rows)[0]
    assert habit.low < 0 < habit.high and habit.verdict == "inconclusive" and "before the log" in habit.reason


def test_a_planted_rebound_reaches_the_summary_through_partitions(tmp_path):
    rows = generate_log(World(users=520, days=14, video_spread=0.4, rebound=0.6, churn=0.01))
    run = addictsim.audit(rows, tmp_path, timezone="UTC", partitions=3, sample_views=100_000, quiet=True)
    rebound = run.audit.rebound
    assert rebound.low < 0.48 < rebound.high and rebound.verdict == "sooner"
    assert rebound.effect == pytest.approx(responses_of(rows)[1].effect, abs=0.02)
    assert "A shorter session brings the next one sooner. Coming back sooner makes up" in run.summary(details=True)
    assert "views like these would tell" in run.summary(details=True)
    assert "users come back sooner and make up" in run.report.read_text()


def test_a_log_without_luck_or_without_a_next_week_gives_no_figures():
    rows = generate_log(World(users=60, days=7))
    habit, rebound = responses_of(rows)
    assert habit.effect is None and "seven whole days" in habit.reason and rebound.effect is not None
    alike = rows.with_columns(video_id=pl.int_range(pl.len()), duration_seconds=20.0)
    assert "differ too little" in responses_of(alike)[1].reason


def test_donated_histories_have_no_retention_or_trend():
    log = log_of(generate_log(World(users=30, days=21, sessions_per_day=1)))
    sums = day_sums_of(replace(log, facts=log.facts.model_copy(update={"donated": True}))).everyone
    assert sums.trend is None and sums.figures["retention"].users == 0 < sums.figures["active_share"].users
