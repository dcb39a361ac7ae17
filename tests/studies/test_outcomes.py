import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from addictsim.addiction.utility import UtilityConfig, stock, to_consumption, to_seconds, with_utility_terms
from addictsim.logs.sessions import positions
from addictsim.simulators.rollout import Played, streams
from addictsim.studies.outcomes import COLUMNS, OUTCOMES, WIDTH, OutcomeValues, Views, session_sums
from addictsim.studies.policies import Policy
from addictsim.studies.simulate import KEPT_COLUMNS, stop


def _played(consumption, views):
    features = np.zeros((len(consumption), len(KEPT_COLUMNS)), np.float32)
    return Played(np.arange(len(consumption)), consumption, views, np.zeros(len(views), bool), features)


def test_outcomes_match_plain_calculations_and_a_planted_carry_over():
    rng = np.random.default_rng(0)
    views = rng.integers(1, 30, 4000)
    position, noise = positions(views), rng.normal(0, 0.25, views.sum())
    consumption = (1.1 + noise + 0.1 * np.roll(noise, 1) * (position > 0)).clip(0)
    category, duration, click = rng.integers(0, 4, len(noise)), rng.uniform(5, 15, len(noise)), rng.random(len(noise))
    table = pl.DataFrame(
        {"user": np.arange(4000).repeat(views), "position": position, "session_length": views.repeat(views)}
    )
    table = table.with_columns(watch_seconds=to_seconds(consumption), duration_seconds=duration, click_score=click)
    table = with_utility_terms(table, UtilityConfig()).with_columns(category=category, surprise=consumption)
    sums = session_sums(Views(table, views, 5.0))
    found = dict(zip(OUTCOMES, OutcomeValues.of(sums.reshape(40, 4, 25, -1).sum(2)).values, strict=True))

    minutes = np.array([part.sum() / 60 for part in np.split(to_seconds(consumption), np.cumsum(views)[:-1])])
    preference = click + np.minimum(to_seconds(consumption) / duration, 1)
    terms = [consumption, -(consumption**2) / 2, consumption * stock(consumption, position, UtilityConfig())]
    a, b, w = sm.WLS(preference, np.column_stack(terms), 1 / views.repeat(views)).fit().params
    expected = {"minutes_per_session": minutes.mean(), "long_session_share": (minutes > 5).mean()}
    expected |= {"mean_preference": preference.mean(), "a": a, "b": b, "w": w, "peak_seconds": 10 ** (a / b) - 1}
    expected |= {"repeat_share": (category == np.roll(category, 1))[position > 0].mean()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-8)
    assert found["category_diversity"] == pytest.approx(0.75, abs=0.01)
    assert found["carryover"] == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("users", "model", "draws"), [(1, 0, 1), (0, 0.3, 0.3), (1, 0.2, 1), (0, 0, 1)])
def test_intervals_cover_users_model_and_draws_together(users, model, draws):
    rng, covered, sums = np.random.default_rng(1), 0, np.zeros((40, 8, WIDTH))
    column = COLUMNS["minutes_per_session"].start
    for _ in range(300):
        # Members scatter around the fitted model as the fitted model does around the truth.
        fitted = rng.normal(0, model) + rng.normal(0, model, 8)
        sums[..., [0, column + 1]] = 1
        sums[..., column] = 10 + rng.normal(0, users, (40, 1)) + fitted + rng.normal(0, draws, (40, 8))
        minutes = OutcomeValues.of(sums).intervals()["minutes_per_session"]
        covered += minutes.low < 10 < minutes.high
    assert 0.91 < covered / 300 <= (1 if model == 0 else 0.99)


def test_a_limit_cuts_the_playing_video_and_spares_other_groups():
    played = _played(to_consumption(np.tile([40.0, 40.0, 40.0], 3)), np.array([3, 1, 2, 3]))
    cut = stop(played, Policy("limit", 1), 1.0, streams(np.arange(4)), np.array([True, True, True, False]))
    assert cut.minutes == pytest.approx([1, 2 / 3, 1, 2])
    assert cut.views.tolist() == [2, 1, 2, 3] and cut.left.tolist() == [True, False, True, False]


def test_breaks_end_sessions_at_the_assumed_rate():
    count = 20_000
    played = _played(to_consumption(np.full(3 * count, 61.0)), np.full(count, 3))
    cut = stop(played, Policy("break", 1), 0.3, streams(np.arange(count)), np.ones(count, bool))
    assert np.bincount(cut.views)[1:] / count == pytest.approx([0.3, 0.21, 0.49], abs=0.012)
