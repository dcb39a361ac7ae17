import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from addictsim.evaluation.scoring import ForecastErrors, coverage, crps, difference, xauc
from addictsim.simulators.baselines import LEVELS


def test_the_paired_test_matches_a_clustered_regression():
    rng = np.random.default_rng(0)
    user = np.sort(rng.integers(0, 30, 900))
    first, second = (rng.normal(0, 1 + user / 30) * scale for scale in (1, 1.1))
    one, other = (
        ForecastErrors(user, np.arange(900), error, error).estimates()["video_mae"] for error in (first, second)
    )
    fit = sm.OLS(np.abs(first) - np.abs(second), np.ones(900)).fit(
        cov_type="cluster", cov_kwds={"groups": user}, use_t=True
    )
    gap = difference(one, other)
    assert (gap.mean, gap.low, gap.high, gap.p_value) == pytest.approx(
        (fit.params[0], *fit.conf_int()[0], fit.pvalues[0])
    )


def test_session_errors_are_of_the_sums():
    errors = ForecastErrors(
        np.array([0, 0, 0, 1]), np.array([0, 0, 1, 2]), np.array([1.0, -1, 3, -4]), np.zeros(4)
    ).errors()
    assert (errors.video_mae, errors.session_mae) == pytest.approx((9 / 4, 7 / 3))
    assert (errors.video_rmse, errors.session_rmse) == pytest.approx(((27 / 4) ** 0.5, (25 / 3) ** 0.5))


def test_crps_and_coverage_of_a_true_forecast():
    rng = np.random.default_rng(1)
    truth, quantiles = rng.normal(size=50_000), np.tile(stats.norm.ppf(LEVELS), (50_000, 1))
    assert crps(quantiles, truth).mean() == pytest.approx(np.pi**-0.5, rel=0.01)
    assert coverage(quantiles.clip(0), truth.clip(0)) == pytest.approx(LEVELS, abs=0.03)


def test_xauc_matches_somers_d():
    rng = np.random.default_rng(2)
    truth = rng.integers(0, 8, 2000)
    predicted = truth + rng.integers(0, 12, 2000)
    assert xauc(predicted, truth, rng) == pytest.approx((1 + stats.somersd(truth, predicted).statistic) / 2, abs=0.003)
