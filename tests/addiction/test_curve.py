import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from addictsim.addiction.utility import PooledFit
from addictsim.addiction.utility.curve import find_peak
from addictsim.stats.intervals import holm, wilson

COVARIANCE = np.array([[4.0, 3, 0], [3, 9, 1], [0, 1, 1]]) * 1e-3


def test_the_peak_is_a_watch_time_and_moves_with_the_stock():
    fit = PooledFit(np.array([2.0, 1.0, 0.25]), COVARIANCE, 500)
    assert find_peak(fit).ratio == 2
    assert find_peak(fit).seconds.mean == pytest.approx(99)
    assert find_peak(fit, stock=4.0).seconds.mean == pytest.approx(999)


def test_the_peaks_interval_covers_the_truth_even_where_b_is_noisy():
    draws = np.random.default_rng(0).multivariate_normal([1.0, 0.6, 0.1], COVARIANCE, 2000)
    peaks = [find_peak(PooledFit(draw, COVARIANCE, 10_000), stock=2.0).consumption for draw in draws]
    assert np.mean([peak.low < 2 < peak.high for peak in peaks if peak]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [(2, -1, "not positive"), (5, 1, "outside"), (-1, 1, "outside"), (0.2, 0.1, "from zero"), (np.nan, 1, "identify")],
)
def test_no_peak(a, b, reason):
    peak = find_peak(PooledFit(np.array([a, b, 0.0]), COVARIANCE, 500), longest_consumption=3.0)
    assert peak.seconds is None
    assert reason in peak.reason


def test_holm_and_wilson_match_statsmodels():
    p_values = np.random.default_rng(0).random(12) ** 4
    np.testing.assert_allclose(holm(p_values), multipletests(p_values, method="holm")[1])
    for count in (0, 7, 40):
        share = wilson(count / 40, 40)
        np.testing.assert_allclose([share.low, share.high], proportion_confint(count, 40, method="wilson"), atol=1e-5)
