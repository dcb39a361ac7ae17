"""Shrinkage against planted coefficients, with errors that grow with the watch time and are shared within a session."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

from addictsim.addiction.utility import Sums, UtilityConfig, fit_pooled, fit_users, stock, utility
from addictsim.addiction.utility.shrinkage import Prior, shrink
from addictsim.logs.sessions import SessionConfig, positions
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World
from tests.support import score_partition


def planted(spread, users=1500, sessions=8, session_views=12.0, mood=0.1, seed=0):
    rng = np.random.default_rng(seed)
    counts = 1 + rng.poisson(sessions - 1, users)
    lengths = rng.geometric(1 / session_views, counts.sum())
    user = np.repeat(np.repeat(np.arange(users), counts), lengths)
    c = np.abs(rng.normal(1, 0.45, len(user)))
    stocks = stock(c, positions(lengths), UtilityConfig())
    truth = np.array([1.5, 0.8, 0.02]) + rng.normal(size=(users, 3)) * spread
    noise = rng.normal(size=len(c)) * (0.05 + 0.25 * c**2) + np.repeat(rng.normal(0, mood, len(lengths)), lengths) * c
    columns = {"consumption": c, "stock": stocks, "preference": utility(truth[user], c, stocks) + noise}
    sums = Sums.of(pl.DataFrame({"user": user, "session_length": np.repeat(lengths, lengths), **columns}))
    return truth, sums, fit_pooled(sums)


def rms(values):
    return np.sqrt(np.nanmean(values**2, 0))


@pytest.mark.parametrize("shape", [{}, {"sessions": 1, "session_views": 60, "mood": 0.0}])
def test_shrunk_fits_beat_raw_and_pooled_and_their_intervals_cover(shape):
    spread, priors, covered = np.array([0.3, 0.3, 0.15]), [], []
    for seed in range(6):
        truth, sums, pooled = planted(spread, seed=seed, **shape)
        shrunk = shrink(sums, pooled)
        error = shrunk.coefficients - truth
        assert (rms(error) < 0.9 * rms(fit_users(sums) - truth)).all()
        assert (rms(error) < 0.9 * rms(pooled.coefficients - truth)).all()
        priors.append(Prior.fit(sums, pooled).w.covariance[0, 0])
        covered.append((np.abs(error[:, 2]) < 1.96 * shrunk.w_errors).mean())
    np.testing.assert_allclose(np.sqrt(np.mean(priors)), spread[2], rtol=0.12)
    np.testing.assert_allclose(np.mean(covered, 0), 0.95, atol=0.025)


@pytest.mark.parametrize("session_views", [12.0, 1.3])
def test_users_who_do_not_differ_are_shrunk_nearly_all_the_way(session_views):
    _, sums, pooled = planted(0.0, session_views=session_views)
    raw, shrunk = (
        np.abs(fits - np.nanmedian(fits, 0)) for fits in (fit_users(sums), shrink(sums, pooled).coefficients)
    )
    assert (np.median(shrunk, 0) < 0.12 * np.nanmedian(raw, 0)).all()


def test_users_with_no_raw_fit_still_get_one_from_what_they_do_show():
    truth, sums, pooled = planted(np.array([0.3, 0.0, 0.0]), session_views=1.15)
    unidentified, shrunk = np.isnan(fit_users(sums)[:, 0]), shrink(sums, pooled)
    assert unidentified.mean() > 0.2
    assert np.isfinite(shrunk.coefficients.T + shrunk.w_errors).all()
    assert np.corrcoef(shrunk.coefficients[unidentified, 0], truth[unidentified, 0])[0, 1] > 0.7


def test_one_user_keeps_the_pooled_fit():
    _, sums, pooled = planted(0.0, users=1)
    np.testing.assert_array_equal(shrink(sums, pooled).coefficients, [pooled.coefficients])


def test_a_users_result_depends_on_that_users_sums_and_the_prior_alone():
    _, sums, pooled = planted(np.array([0.3, 0.3, 0.15]), users=300, session_views=2.0)
    prior = pickle.loads(pickle.dumps(Prior.fit(sums[np.arange(0, 300, 2)], pooled)))
    whole = prior.apply(sums)
    for users in (np.array([], int), np.array([7]), np.arange(299, 0, -3)):
        part = prior.apply(sums.light()[users])
        np.testing.assert_array_equal(part.coefficients, whole.coefficients[users])
        np.testing.assert_array_equal(part.w_errors, whole.w_errors[users])
        np.testing.assert_array_equal(part.perturbed_w_22u, whole.perturbed_w_22u[..., users])


@pytest.mark.parametrize("settings", [{}, {"user_spread": 0.3}, {"user_spread": 0.3, "sessions_per_user": 25}])
def test_w_does_not_follow_how_long_a_user_watches(settings):
    log = generate_log(World(users=1000, carryover=0, **settings))
    log = log.with_columns(user=pl.col.user_id.cast(pl.Int32), click_score=pl.col.click.mean().over("user_id"))
    views = score_partition(log, SessionConfig(), UtilityConfig())
    sums, watching = Sums.of(views), views.group_by("user").agg(pl.col.consumption.mean()).sort("user")["consumption"]
    pooled = fit_pooled(sums)
    w = shrink(sums, pooled).coefficients[:, 2]
    assert pooled.coefficients[2] > 0.02 > 0.005 > abs(w.mean())
    assert abs(spearmanr(w, watching).statistic) < 0.12


def test_a_sample_that_identifies_nothing_keeps_the_pooled_fit():
    _, sums, pooled = planted(0.1, users=200, session_views=1.15)
    prior = Prior.fit(sums[np.flatnonzero(sums.xx[:, 2, 2] == 0)], pooled)
    np.testing.assert_array_equal(prior.apply(sums).coefficients, np.tile(pooled.coefficients, (200, 1)))
