"""The core job against statsmodels and the audit."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import addictsim
from addictsim.addiction.core import core_reading, fit_core, fit_core_with
from addictsim.addiction.utility import Sums, UtilityConfig, fit_pooled, fit_users
from addictsim.basics import InputError
from addictsim.logs.engine import LocalEngine
from addictsim.logs.read import formats
from addictsim.logs.sessions import SessionConfig
from tests.support import score_partition


def make_log(rows, users, seed=0):
    """In no order, with many ties in time, and a third of the views from one user."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=rows) * (rng.random(rows) > 1 / 3)
    seconds = 1_700_000_000 + rng.integers(12, size=rows) * 9_000 + rng.integers(20, size=rows) * 180
    columns = {"user_id": user, "video_id": np.arange(rows), "timestamp": (seconds * 1000).astype("datetime64[ms]")}
    measures = {"watch_seconds": rng.lognormal(2.3, 1, rows), "duration_seconds": rng.uniform(5, 90, rows)}
    return pl.DataFrame(columns | measures | {"click_score": rng.random(rows)})


@pytest.fixture(scope="module")
def log():
    return make_log(3000, 30)


def assert_same(fit, other):
    assert fit.users.equals(other.users)
    np.testing.assert_array_equal(fit.pooled.coefficients, other.pooled.coefficients)
    np.testing.assert_array_equal(fit.pooled.covariance, other.pooled.covariance)


def test_fits_and_clustered_errors_match_statsmodels(log):
    rows, last, stock, session = [], None, 0.0, 0
    for user, _, time, watch, duration, click in sorted(log.iter_rows(), key=lambda row: (row[0], row[2])):
        if not last or last[0] != user or (time - last[1]).total_seconds() > 3600:
            stock, session = 0.0, session + 1
        c, last = np.log10(1 + watch), (user, time)
        rows.append([user, session, c, -c * c / 2, c * stock, click + min(watch / duration, 1)])
        stock = 0.1 * stock + c
    rows = np.array(rows)
    user, session = rows[:, :2].astype(int).T
    weight = 1 / np.bincount(session)[session]
    expected = sm.WLS(rows[:, 5], rows[:, 2:5], weight).fit(cov_type="cluster", cov_kwds={"groups": user})
    fit = fit_core(log.to_arrow())
    np.testing.assert_allclose(fit.pooled.coefficients, expected.params, rtol=1e-8)
    np.testing.assert_allclose(fit.pooled.covariance, expected.cov_params(), rtol=1e-6)
    assert fit.users["user_id"].to_list() == list(range(30))
    for name, *coefficients in fit.users.iter_rows():
        own = user == name
        np.testing.assert_allclose(coefficients, sm.WLS(rows[own, 5], rows[own, 2:5], weight[own]).fit().params, 1e-7)


def test_fits_are_those_of_the_audit(log, tmp_path):
    run, fit = addictsim.audit(log, tmp_path / "run", quiet=True), fit_core(log.cast({"user_id": pl.String}))
    assert run.audit.views == len(log)
    np.testing.assert_allclose([getattr(run.audit.pooled, name) for name in "abw"], fit.pooled.coefficients, 1e-9)
    audited = run.users.sort("user_id")
    assert audited["user_id"].equals(fit.users["user_id"])
    np.testing.assert_allclose(audited.select(*"abw"), fit.users.select(*"abw"), 1e-9)


def test_partitions_and_threads_change_no_bit(log, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_ROWS", 400)
    configs = SessionConfig(gap_minutes=20), UtilityConfig(sigma=0.3)
    log.write_parquet(tmp_path / "log.parquet", row_group_size=170)
    sums = Sums.of(score_partition(log.with_columns(user=pl.col.user_id.cast(pl.Int32)), *configs))
    fit = fit_core_with(LocalEngine(threads=3), core_reading(tmp_path / "log.parquet"), *configs, count=7)
    np.testing.assert_array_equal(fit.users.select(*"abw"), fit_users(sums))
    np.testing.assert_array_equal(fit.pooled.covariance, fit_pooled(sums).covariance)
    assert_same(fit, fit_core(log, *configs, threads=1))
    assert_same(fit, fit_core(log.drop("video_id"), *configs))


IDS = [
    pl.Series([-(2**63), -2, 2**63 - 1, *(k << 40 for k in range(27))]),
    pl.Series([2**64 - 1 - k for k in range(30)], dtype=pl.UInt64),
    pl.Series(range(-60, -30), dtype=pl.Int8),
    pl.Series(["a b", "A", "7", "007", "用户", "x" * 5000, "x" * 4999 + "y", *("a" * k for k in range(1, 24))]),
    pl.Series([f"u{k}" for k in range(30)], dtype=pl.Categorical),
]


@pytest.mark.parametrize("ids", IDS, ids=lambda ids: str(ids.dtype))
def test_any_ids_name_the_same_users(log, ids):
    expected = fit_core(log).users.with_columns(user_id=ids.cast(pl.String) if ids.dtype == pl.Categorical else ids)
    assert fit_core(log.with_columns(user_id=ids.gather(log["user_id"]))).users.equals(expected.sort("user_id"))


def test_the_log_is_cleaned_as_the_audit_cleans_it(log):
    faulty = log.head(3).with_columns(watch_seconds=pl.Series([None, -1.0, np.inf]))
    assert_same(fit_core(pl.concat([log, faulty, log.tail(5)])), fit_core(log))
    for spoiled in (log.drop("click_score"), log.with_columns(click_score=None)):
        with pytest.raises(InputError, match="click_score"):
            fit_core(spoiled)


def test_one_view_identifies_nothing(log):
    fit = fit_core(log.head(1))
    assert not fit.pooled.identified
    assert fit.users.row(0)[1:] == (None, None, None)
