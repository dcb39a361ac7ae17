"""From a log and its arms to effects, guards and sentences."""

import numpy as np
import polars as pl
import pytest
import tea_tasting as tt

from addictsim.experiments.columns import Chunk
from addictsim.experiments.moments import ALPHA, anytime_alpha
from addictsim.experiments.planning import Noise

MINUTES = "minutes_per_day"


def cut(share):
    return lambda minutes, treated: minutes * (1 - share * treated)


def covers(interval, truth):
    return interval.low <= truth <= interval.high


def failed(found):
    return [guard.name for guard in found.guards if guard.passed is False]


def test_a_log_gives_tea_tastings_effects_with_zeros_for_those_who_never_came(trial):
    def drive_away(minutes, treated):
        minutes[:60] = 0
        minutes[60:200] *= ~treated[60:200].any(1, keepdims=True) | (np.arange(28) < 7)
        return minutes

    own = trial(drive_away)
    spans = {"before": slice(0, 7), "during": slice(7, 21), "after": slice(21, 28)}
    table = {name: own.minutes[:, span].mean(1) for name, span in spans.items()}
    table |= {f"opens {name}": (own.minutes[:, span] > 0).mean(1) for name, span in spans.items()}
    table = pl.DataFrame(table | {"variant": own.is_treated.astype(int)})
    found = own.measure(adjust="total")
    for period in ("during", "after"):
        per_session = tt.RatioOfMeans(period, f"opens {period}", "before", "opens before")
        metrics = {MINUTES: tt.Mean(period, "before"), "minutes_per_session": per_session, "plain": tt.Mean(period)}
        theirs, effects = tt.Experiment(metrics).analyze(table), getattr(found.arms["limit"], period)
        for name in (MINUTES, "minutes_per_session"):
            ours = [effects[name].control, effects[name].mean, *dict(effects[name].change).values()]
            assert [*ours, *dict(effects[name].relative).values()] == pytest.approx(theirs[name][:8], abs=1e-6)
        assert list(dict(effects[MINUTES].unadjusted).values()) == pytest.approx(theirs["plain"][2:5], abs=1e-6)
    text = " ".join(str(found).split())
    assert "60 of the 600 assigned users are nowhere in the log" in text and "The arm lost users" in text
    assert found.habit.verdict != "habit-forming" and found.arms["limit"].after[MINUTES].change.high < 0


@pytest.mark.parametrize("controls_have_starts", [True, False])
def test_each_user_counts_from_their_own_start(trial, controls_have_starts):
    own = trial(lambda minutes, treated: minutes + 10 * treated, stagger=10)
    starts = pl.Series(own.start).set(pl.Series(~own.is_treated & (not controls_have_starts)), None)
    found = own.measure(arms=own.arms.with_columns(start=starts), start=None)
    arm = found.arms["limit"]
    assert found.staggered and not found.broken and covers(arm.during[MINUTES].change, 10)
    assert all(covers(week.outcomes[MINUTES].anytime, 10 * (week.period == "during")) for week in arm.weeks)


def test_novelty_shows_by_week_and_a_group_that_differs_is_named(trial):
    def minors_at_first(minutes, treated):
        return minutes + 30 * treated * (np.arange(28) < 14) * (np.arange(len(minutes)) % 40 < 8)[:, None]

    found = trial(minors_at_first, users=1000).measure()
    arm = found.arms["limit"]
    first, second = (week.outcomes[MINUTES].change for week in arm.weeks[:2])
    assert covers(first, 6) and covers(second, 0) and arm.trend.high < 0
    ages = {group.group: group for group in arm.groups if group.attribute == "age"}
    assert ages["under 18"].differs and covers(ages["under 18"].during[MINUTES].change, 15)
    assert not any(group.differs for group in arm.groups if group.attribute != "age")
    assert "faded" in str(found) and "differs by age" in " ".join(str(found).split())


def test_what_persists_is_a_habit_and_a_change_that_stops_is_none(trial):
    def lasting(minutes, treated):
        return minutes * (1 - 0.6 * treated - 0.2 * (treated.any(1, keepdims=True) & (np.arange(28) > 20)))

    habit = trial(lasting).measure().habit
    assert habit.verdict == "habit-forming" and covers(habit.persists, 1 / 3)
    habit = trial(cut(0.6)).measure().habit
    assert habit.verdict != "habit-forming" and covers(habit.interval, 0)


def test_take_up_and_the_effect_on_those_who_complied(trial):
    complies = np.arange(600) % 5 < 3
    own = trial(lambda minutes, treated: minutes + 10 * treated * complies[:, None])
    found = own.measure(arms=own.arms.with_columns(complied=np.where(complies, "yes", "no"))).arms["limit"].compliance
    assert covers(found.take_up, 0.6) and covers(found.effect_on_compliers, 10) and found.effect_on_compliers.low > 7


def test_a_running_experiment_has_intervals_that_allow_for_daily_looks(trial):
    own = trial(cut(0.3))
    so_far = own.log.filter(pl.from_epoch("timestamp").dt.date() <= own.day(12))
    running, done = own.measure(so_far), own.measure(so_far, end=own.day(12))
    wide, narrow = (found.arms["limit"].during[MINUTES] for found in (running, done))
    assert running.running and not done.running and not running.arms["limit"].after
    assert wide.change == wide.anytime == narrow.anytime and wide.change.low < narrow.change.low
    assert anytime_alpha(6) < ALPHA and "still running" in str(running)


def test_each_guard_stops_the_verdict(trial):
    own = trial(cut(0.3))
    heavy = own.minutes[:, :7].mean(1) > 15
    flipped = own.arms[:30].with_columns(pl.col.arm.replace({"limit": "control", "control": "limit"}))
    bot = trial(lambda minutes, treated: np.where(treated & (treated.any(1).cumsum() == 1)[:, None], 590, minutes))
    broken = {
        "ratio of the arms": own.measure(arms=own.arms.filter(~own.is_treated | (np.arange(600) % 3 > 0))),
        "balance before the start": own.measure(
            arms=own.arms.filter(own.is_treated == heavy), split="control=1,limit=1"
        ),
        "users in two arms": own.measure(arms=pl.concat([own.arms, flipped])),
        "extreme users": bot.measure(),
    }
    for name, found in broken.items():
        assert name in failed(found) and found.arms["limit"].verdict is None and found.habit.effect is None
        assert "no verdict" in str(found) and "minutes a day by" not in str(found)
    assert not failed(own.measure()) and not failed(bot.measure(cap_minutes=90))
    assert not failed(own.measure(arms=pl.concat([own.arms, own.arms, flipped[:2]])))


def test_an_unequal_split_passes_once_it_is_stated(trial):
    own = trial(share=0.2)
    assert failed(own.measure()) == ["ratio of the arms"] and not failed(own.measure(split="control=80%, limit=20%"))


def test_a_column_of_the_log_gives_arms_starts_and_users_in_two_arms(trial):
    own = trial(cut(0.3))
    log = own.log.join(own.arms.rename({"arm": "experiment_arm"}), "user_id")
    assert own.measure(log, None).arms == own.measure().arms
    date = pl.from_epoch("timestamp").dt.date()
    later = log.with_columns(pl.when(date >= own.day(7)).then("experiment_arm"))
    found = own.measure(later, None, start=None)
    assert found.staggered and found.start == own.day(7) and found.arms["limit"].verdict == "fewer minutes"
    moved = pl.when((date > own.day(15)) & (pl.col.age < 15)).then(pl.lit("limit")).otherwise("experiment_arm")
    assert "users in two arms" in failed(own.measure(log.with_columns(experiment_arm=moved), None))


def test_the_planned_size_has_its_power():
    from addictsim.addiction.days.outcomes import DAY_OUTCOMES
    from addictsim.experiments.moments import Contrast, Moments
    from addictsim.experiments.windows import PERIODS, Windows

    rng, users = np.random.default_rng(0), 3000
    minutes = rng.lognormal(2, 1, (users, 1)) * rng.exponential(1, (users, 21))
    user, day = np.indices(minutes.shape).reshape(2, -1)
    sessions = pl.DataFrame({"user": user, "day": day, "minutes": minutes.ravel(), "night_minutes": 0.0, "opens": True})
    planned = Noise(sessions, 0, 20, 7).users_for(-2.0, 0.8, "weeks")
    days = np.full(users, 14), np.full(users, 20)
    chunk = Chunk.of(windows := Windows.of(*days, 0, 20), *days)
    columns_cu, during = (
        chunk.of_days(DAY_OUTCOMES[MINUTES], chunk.days(sessions, None)),
        windows.metric(PERIODS["during"]),
    )
    found = []
    for _ in range(400):
        control_cu, treated_cu = (columns_cu[:, rng.integers(users, size=planned // 2)] for _ in range(2))
        treated_cu[during.totals[0]] -= 2.0 * 7
        contrast = Contrast.of(
            Moments.of(control_cu), Moments.of(treated_cu), during, windows.covariates("weeks", planned)
        )
        found.append(contrast.change.interval().high < 0)
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)
