import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.outcomes import Days
from addictsim.evaluation.days import HeldOutWeek, central_coverage, score_week
from addictsim.logs import LogFacts
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.synthetic import Intervention, World, generate_log, true_days, true_responses
from addictsim.simulators.days.forecast import MEMBERS, fit_days
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.loop import Limits, Plays, Response
from addictsim.simulators.days.predictions import recent_forecast, simulated_forecast
from addictsim.simulators.days.schedules import RealDays

WORLD = World(users=700, days=21, life_drift=0.5, rebound=0.5, churn=0.005, session_views=8, seed=3)
NO_RESPONSE = Response()


def sessions_of(log):
    views = log.with_columns(pl.col.timestamp.dt.cast_time_unit("us"), user=pl.col.user_id.cast(pl.Int32))
    return session_table(with_sessions(views, SessionConfig()), LogFacts(rows_read=len(log)))


@pytest.fixture(scope="module")
def sessions():
    return sessions_of(generate_log(WORLD))


@pytest.fixture(scope="module")
def plays(sessions):
    first = sessions["day"].min()
    past = Past.of(sessions, WORLD.users, first, first + WORLD.days)
    simulator = fit_days(past, seed=0)
    known = simulator, past.state(simulator.typical_minutes), RealDays(past), np.arange(WORLD.users)
    return [Plays.of(*known, 14, member, np.random.default_rng(member)) for member in range(MEMBERS)]


@pytest.fixture(scope="module")
def untouched_truth():
    return true_responses(WORLD).rebound, true_days(WORLD, 14).minutes_ud.mean()


def under(plays, limits, response=NO_RESPONSE, days=None):
    return Days.join([own.under(limits, response, np.ones(len(own.user), bool), days) for own in plays])


@pytest.mark.parametrize(
    ("limits", "intervention"),
    [
        (Limits(daily_minutes=8), Intervention(daily_minutes=8)),
        (Limits(session_minutes=3), Intervention(session_minutes=3)),
        (Limits(curfew_start=22, curfew_end=6), Intervention(curfew=(22, 6))),
    ],
)
def test_given_the_true_rebound_a_policy_has_its_true_effect(plays, untouched_truth, limits, intervention):
    rebound, minutes = untouched_truth
    found = under(plays, limits, Response(rebound)).minutes_ud.mean() - under(plays, Limits()).minutes_ud.mean()
    truth = true_days(WORLD, 14, intervention).minutes_ud.mean() - minutes
    assert found == pytest.approx(truth, rel=0.15)


def test_drift_is_forecast_but_a_limit_gets_no_credit_for_it(plays):
    untouched = under(plays, Limits()).minutes_ud
    assert np.corrcoef(untouched[:, :7].sum(1), untouched[:, 7:].sum(1))[0, 1] > 0.5
    limited = under(plays, Limits(daily_minutes=2), days=7).minutes_ud
    assert limited[:, :7].max() <= 2 + 1e-6
    np.testing.assert_array_equal(limited[:, 7:], untouched[:, 7:])


def test_rebound_and_habit_return_the_share_of_a_cut_that_they_state(plays):
    untouched, halved = under(plays, Limits()).minutes_ud, Limits(stretch=0.5)

    def week_after_over_first_day(response):
        change_d = (under(plays, halved, response, days=1).minutes_ud - untouched).mean(0)
        return change_d[0], change_d[1:8].sum()

    cut, _ = week_after_over_first_day(Response())
    assert week_after_over_first_day(Response(habit=0.6))[1] == pytest.approx(0.6 * cut, rel=0.15)
    today, later = week_after_over_first_day(Response(rebound=0.2))
    # What comes back on the first day is halved too.
    assert 0.1 < 1 - (today + later) / cut < 0.2 and later > 0


@settings(max_examples=20, derandomize=True)
@given(st.floats(1, 30), st.floats(1, 30), st.floats(0, 1), st.floats(-1, 1), st.floats(0.3, 2))
def test_no_response_takes_a_user_past_a_limit(plays, daily, session, rebound, habit, stretch):
    days = under(plays[:1], Limits(stretch, daily, session, curfew_start=22, curfew_end=6), Response(rebound, habit))
    assert days.minutes_ud.min() >= 0 and days.minutes_ud.max() <= daily + 1e-6
    assert days.night_minutes_ud.max() < 1e-3
    assert (days.minutes_ud <= session * days.opens_ud + 1e-4).all()


def test_the_last_week_is_forecast_from_before_it_alone(sessions):
    first, last = sessions["day"].min(), sessions["day"].max()
    held_out = HeldOutWeek.of(sessions, WORLD.users, first, last)
    tripled = sessions.with_columns(pl.col.minutes * pl.when(pl.col.day > last - 7).then(3).otherwise(1))
    assert HeldOutWeek.of(tripled, WORLD.users, first, last).past.sessions.equals(held_out.past.sessions)
    assert held_out.past.sessions["day"].max() == last - 7

    forecasts = {"recent": recent_forecast(held_out.past), "fast": simulated_forecast(held_out.past, seed=0)}
    scores = score_week(held_out, forecasts)
    fast = scores["fast"]
    assert all(gap.mean < 0 for gap in fast.versus["recent"].values())
    assert fast.coverage_80 == pytest.approx(0.8, abs=0.03) and fast.total_ratio.mean == pytest.approx(1, abs=0.15)

    # The CRPS by its definition: the mean distance from the truth, less half of that between two draws.
    recent_ud, real_ud = held_out.past.use.minutes_ud[:, -14:], held_out.week.use.minutes_ud
    between = np.abs(recent_ud[:, :, None] - recent_ud[:, None]).mean()
    assert scores["recent"].crps == pytest.approx(np.abs(recent_ud[:, :, None] - real_ud[:, None]).mean() - between / 2)


def test_a_right_forecast_covers_80_percent_though_most_days_are_zero():
    rng = np.random.default_rng(0)
    draws = rng.exponential(size=(40_000, 15)) * (rng.random((40_000, 15)) < 0.3)
    assert central_coverage(np.sort(draws[:, 1:]), draws[:, 0]).mean() == pytest.approx(0.8, abs=0.005)


def test_the_generators_log_keeps_to_its_intervention():
    treated = np.arange(60) < 30
    done = Intervention(daily_minutes=5, curfew=(22, 6), users=treated, first_day=2, last_day=4)
    table = sessions_of(generate_log(World(users=60, days=7), done))
    days = Days.of(table, 60, table["day"].min(), 7)
    assert days.minutes_ud[treated, 3:5].max() <= 5.01 < days.minutes_ud[~treated, 3:5].max()
    assert days.night_minutes_ud[treated, 3:5].sum() < 0.01 * days.night_minutes_ud[~treated, 3:5].sum()
    assert min(days.minutes_ud[treated, :2].max(), days.minutes_ud[treated, 5:].max()) > 5.01
