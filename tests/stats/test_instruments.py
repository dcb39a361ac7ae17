"""Instrumented estimates from sums, against linearmodels."""

import numpy as np
import pytest
from linearmodels.iv import IV2SLS

from addictsim.stats.instruments import InstrumentSums, products_within, solve

USERS = 60


def draw(strength, seed=0, rows=3000):
    rng = np.random.default_rng(seed)
    user, group = np.sort(rng.integers(0, USERS, rows)), rng.integers(0, 4, rows)
    controls, mood = rng.normal(size=(3, rows)), rng.normal(size=rows) + rng.normal(size=USERS)[user]
    z = 2 + rng.normal(size=rows) + controls[0] + group
    x = strength * z + mood + controls[1]
    return user, group, controls, np.array([z, x, 0.3 * x + mood * (1 + controls[2] ** 2) - group])


def sums_of(user, series):
    return InstrumentSums.of(*series, user, np.arange(USERS), np.zeros(len(user), int), 1, USERS)


def test_the_estimate_and_its_clustered_error_match_linearmodels():
    user, group, controls, series = draw(0.5)
    products = products_within(controls, series, group)
    rest = series - solve(products[:3, :3], products[:3, 3:]).T @ controls
    rest -= np.array([np.bincount(group, own) / np.bincount(group) for own in rest])[:, group]
    first = user < 25
    found = (sums_of(user[first], rest[:, first]) + sums_of(user[~first], rest[:, ~first]))[0].fit()

    z, x, y = series
    oracle = IV2SLS(y, np.column_stack([controls.T, np.eye(4)[group]]), x, z).fit(cov_type="clustered", clusters=user)
    assert found.value == pytest.approx(oracle.params.iloc[-1], rel=1e-8)
    assert np.linalg.norm(found.influence) == pytest.approx(oracle.std_errors.iloc[-1], rel=1e-8)
    assert 1 / (found.first_stage**2).sum() == pytest.approx(oracle.first_stage.diagnostics["f.stat"].iloc[0], rel=1e-8)


def test_at_each_end_of_the_interval_the_instrument_is_just_significant():
    user, _, _, (z, x, y) = draw(0.1)
    found = sums_of(user, (z, x, y))[0].fit()
    for end in found.interval():
        reduced = sums_of(user, (z, z, y - end * x))[0].fit()
        assert abs(reduced.value) / reduced.standard_error == pytest.approx(found.critical_value(0.05))


def test_the_interval_covers_with_a_weak_instrument():
    intervals = []
    for seed in range(300):
        user, group, controls, (z, x, y) = draw(0.03, seed, 600)
        intervals.append(sums_of(user, (z - group - controls[0], x, y))[0].fit().interval())
    low, high = np.array(intervals).T
    assert np.mean((low < 0.3) & (high > 0.3)) > 0.92
    assert np.isinf(high).mean() > 0.5


def test_a_cell_against_others_is_a_difference_of_means():
    user, group, _, (z, x, y) = draw(0.5)
    sums = InstrumentSums.of(z, x, y, user, np.arange(USERS) % 16, group, 4, 16)
    assert sums.against(0, [0, 1, 3]).fit().value == pytest.approx(y[group == 0].mean() - y[group % 2 == 1].mean())
    assert (sums[2].rows, sums[2].users) == ((group == 2).sum(), len(set(user[group == 2])))
