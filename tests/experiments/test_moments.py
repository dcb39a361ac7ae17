"""The estimator against tea-tasting and statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import tea_tasting as tt

from addictsim.experiments.moments import ALPHA, Contrast, Metric, Moments, anytime_alpha

NAMES = ["minutes", "sessions", "minutes_before", "sessions_before"]
MINUTES, PER_SESSION, BEFORE, PER_SESSION_BEFORE = Metric((1,)), Metric((1,), (2,)), Metric((3,)), Metric((3,), (4,))


def users(seed, count=600):
    rng = np.random.default_rng(seed)
    arm, level = (rng.random(count) < 0.3).astype(int), rng.lognormal(0, 1, count)
    sessions, before = rng.poisson(5 * level, (2, count))
    minutes = rng.gamma(sessions + 1e-9, 8 * level**0.3) * (1 - 0.1 * arm)
    columns = [minutes, sessions, rng.gamma(before + 1e-9, 8 * level**0.3), before]
    return pl.DataFrame(dict(zip(NAMES, columns, strict=True)) | {"variant": arm})


def moments(table):
    return Moments.of(np.vstack([np.ones(len(table)), table.select(NAMES).to_numpy().T]))


def arms(table):
    return [moments(table.filter(variant=arm)) for arm in (0, 1)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("theirs", "metric", "covariates"),
    [
        (tt.Mean("minutes"), MINUTES, []),
        (tt.Mean("minutes", "minutes_before"), MINUTES, [BEFORE]),
        (tt.RatioOfMeans("minutes", "sessions"), PER_SESSION, []),
        (tt.RatioOfMeans(*NAMES), PER_SESSION, [PER_SESSION_BEFORE]),
    ],
)
def test_differences_adjustment_and_ratios_match_tea_tasting(seed, theirs, metric, covariates):
    table = users(seed)
    expected = tt.Experiment(own=theirs).analyze(table)["own"]
    found = Contrast.of(*arms(table), metric, covariates)
    figures = [found.control.value, found.treated.value, *dict(found.change.interval()).values()]
    figures += [*dict(found.relative()).values(), found.change.p_value]
    assert figures == pytest.approx(list(expected[:9]), rel=1e-9)


def test_several_covariates_take_the_slopes_of_least_squares():
    table = users(3)
    found = Contrast.of(*arms(table), MINUTES, [BEFORE, Metric((4,))]).change
    residuals = sm.OLS(table["minutes"].to_numpy(), sm.add_constant(table.select(NAMES[2:]).to_numpy())).fit().resid
    is_treated = table["variant"].to_numpy() == 1
    assert found.value == pytest.approx(residuals[is_treated].mean() - residuals[~is_treated].mean())


def test_a_covariate_that_is_constant_or_repeated_changes_nothing():
    pair = arms(users(4))
    plain = Contrast.of(*pair, MINUTES, [BEFORE]).change
    padded = Contrast.of(*pair, MINUTES, [BEFORE, BEFORE, Metric((0,))]).change
    assert dict(padded.interval()) == pytest.approx(dict(plain.interval()))


def test_moments_add_up_over_users():
    table = users(5)
    assert (moments(table[:77]) + moments(table[77:])).products_cc == pytest.approx(moments(table).products_cc)


def test_daily_looks_spend_no_more_than_one_look():
    assert 0.99 * ALPHA < sum(map(anytime_alpha, range(1, 10_000))) < ALPHA
