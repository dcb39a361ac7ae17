import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.addiction.utility import UtilityConfig, stock, to_consumption, to_seconds, utility, with_utility_terms
from addictsim.logs.sessions import positions

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
sessions = st.lists(st.lists(st.floats(0, 3), min_size=1, max_size=8), min_size=1, max_size=5)
configs = st.builds(UtilityConfig, sigma=st.floats(0.01, 1), stock=st.sampled_from(["recursive", "positional"]))


def stock_of(sessions, config):
    return stock(np.concatenate(sessions), positions(np.array([len(one) for one in sessions])), config)


@quick
@given(sessions, configs)
def test_a_sessions_stock_starts_at_zero_and_ignores_other_sessions(sessions, config):
    alone = [stock_of([one], config) for one in sessions]
    assert all(one[0] == 0 for one in alone)
    np.testing.assert_array_equal(stock_of(sessions, config), np.concatenate(alone))


@quick
@given(sessions, configs, st.integers(0, 7))
def test_a_view_changes_no_stock_up_to_its_own(sessions, config, place):
    session = sessions[0]
    place %= len(session)
    changed = [*session[:place], 9.0, *session[place + 1 :]]
    np.testing.assert_array_equal(stock_of([session], config)[: place + 1], stock_of([changed], config)[: place + 1])


@pytest.mark.parametrize("sigma", [0.1, 0.9, 1.0])
def test_steady_watching_settles_at_consumption_over_sigma(sigma):
    assert stock_of([[1.5] * 400], UtilityConfig(sigma=sigma))[-1] == pytest.approx(1.5 / sigma)


def test_the_printed_stock_freezes():
    np.testing.assert_allclose(
        stock_of([[1, 1, 1, 2.0, 1]], UtilityConfig(stock="positional")), [0, 0.1, 0.11, 0.111, 0.1112]
    )


def test_utility_and_units():
    assert utility(np.array([2.0, 1.0, 0.5]), np.array(2.0), np.array(3.0)) == 5
    np.testing.assert_allclose(to_consumption(np.array([0, 9, 99])), [0, 1, 2])
    np.testing.assert_allclose(to_seconds(np.array([0, 1, 2])), [0, 9, 99])


@pytest.mark.parametrize(("cap", "expected"), [(True, [0.75, 1.25, 0.75]), (False, [0.75, 10.15, 0.75])])
def test_preference_caps_completion_but_never_consumption(cap, expected):
    views = pl.DataFrame({"watch_seconds": [5.0, 99, 15], "duration_seconds": [10.0, 10, None], "position": [0, 1, 2]})
    scored = with_utility_terms(views.with_columns(click_score=0.25), UtilityConfig(cap_completion=cap))
    np.testing.assert_allclose(scored["preference"], expected)
    assert scored["consumption"][1] == 2
