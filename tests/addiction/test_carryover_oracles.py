"""The carry-over test's algebra against statsmodels and against dense matrices."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.sandbox.regression.gmm import IV2SLS

from addictsim.addiction.clustered import fit_first, fit_slope
from addictsim.addiction.instrument import InstrumentSums, fit_instrumented
from addictsim.addiction.pairs import CONTROLS, NEXT, sum_pairs
from addictsim.addiction.residuals import Feed, remove_effects
from addictsim.addiction.timing import read_timing


def clustered(y, x, user):
    return sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": user, "use_correction": False})


def test_the_pair_regression_is_least_squares_with_a_dummy_for_each_view():
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, 14, 24)
    session, position = np.repeat(np.arange(24), lengths), np.concatenate([np.arange(n) for n in lengths])
    count = len(session)
    user, video, category, surface = session // 2, *(rng.integers(1, top, count) for top in (20, 4, 3))
    residual, duration = rng.normal(size=(2, count))
    codes = (column.astype(np.int32) for column in (user, video, position, lengths[session]))
    labels = (column.astype(np.int32) for column in (category, surface))
    feed = Feed(*codes, residual, duration, *labels, np.arange(count, dtype=float))
    sums = sum_pairs(feed, read_timing(feed, 0), np.ones(count, bool), residual, residual)
    ours, _ = fit_first(sums.moments_ukk, sums.moments_ukk[:, -1], [NEXT, *CONTROLS])

    i, j = np.array([pair for pair in itertools.combinations(range(count), 2) if np.ptp(session[[*pair]]) == 0]).T
    distances = [(x[i] - x[j]) ** 2 for x in (position, np.log1p(position), position / lengths[session], duration)]
    matches = [x[i] == x[j] for x in (category, surface, video)]
    design = np.column_stack([j - i == 1, *distances, *matches, np.eye(count)[i] + np.eye(count)[j]])
    oracle = clustered(residual[i] * residual[j], design, user[i])
    assert ours.value == pytest.approx(oracle.params[0], rel=1e-6)
    assert np.linalg.norm(ours.influence) == pytest.approx(oracle.bse[0], rel=1e-6)


def test_small_sample_errors_are_bell_and_mccaffreys():
    rng = np.random.default_rng(1)
    user = np.repeat(np.arange(6), [60, 20, 10, 5, 5, 3])
    x, y = rng.normal(size=(2, len(user)))
    annihilator = np.eye(len(x)) - np.outer(x, x) / (x @ x)
    loadings = []
    for rows in (user == one for one in range(6)):
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        loadings.append(annihilator[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ x[rows] / (x @ x))
    loadings = np.array(loadings)
    eigenvalues = np.linalg.eigvalsh(loadings @ loadings.T)
    ours = fit_slope(user, x, y)
    assert ours.standard_error == pytest.approx(np.linalg.norm(loadings @ y), rel=1e-6)
    assert ours.degrees_of_freedom == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum(), rel=1e-6)


def test_removing_effects_in_turn_reaches_least_squares():
    rng = np.random.default_rng(2)
    first, second, y = rng.integers(0, 9, 300), rng.integers(0, 5, 300), rng.normal(size=300)
    dummies = np.column_stack([np.eye(9)[first], np.eye(5)[second][:, 1:]])
    assert remove_effects(y, [first, second], 20)[0] == pytest.approx(sm.OLS(y, dummies).fit().resid, abs=1e-6)


def instrumented(user, *columns, surface=0):
    return fit_instrumented(InstrumentSums.of(40, user, user * 0 + surface, *columns))


def instrumented_sample(strength):
    rng = np.random.default_rng(3)
    # With equal information from each of 40 users, the small-sample correction is exactly 40 / 39.
    user, instrument = np.repeat(np.arange(40), 30), rng.permuted(np.tile([-1.0, 1.0], (40, 15)), axis=1).ravel()
    mood, noise = rng.normal(size=(2, len(user)))
    cause = strength * instrument + mood
    return user, instrument, cause, 0.3 * cause + mood + noise


def test_the_instrumented_estimate_its_strength_and_its_interval():
    user, instrument, cause, outcome = instrumented_sample(0.5)
    surface = user % 3
    ours = instrumented(user, instrument + surface, cause - surface, outcome + 2 * surface, surface=surface)
    cause, outcome = (remove_effects(values, [surface], 1)[0] for values in (cause, outcome))
    assert ours.effect == pytest.approx(IV2SLS(outcome, cause, instrument).fit().params[0], rel=1e-6)
    assert ours.first_stage_f == pytest.approx(clustered(cause, instrument, user).tvalues[0] ** 2 * 39 / 40, rel=1e-6)
    for end in (ours.low, ours.high):
        t = clustered(outcome - end * cause, instrument, user).tvalues[0] * np.sqrt(39 / 40)
        assert abs(t) == pytest.approx(2.0226909, rel=1e-6)  # the 97.5% point of t with 39 degrees of freedom


def test_a_useless_instrument_gives_no_interval():
    ours = instrumented(*instrumented_sample(0.0))
    assert ours.weak
    assert (ours.low, ours.high) == (None, None)
