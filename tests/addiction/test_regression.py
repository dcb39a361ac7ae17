"""The regression against statsmodels, on sessions and a stock that are worked out here by plain loops."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from addictsim.addiction.utility import MIN_EIGENVALUE, Sums, UtilityConfig, fit_pooled, fit_users, solve
from addictsim.logs.sessions import SessionConfig
from tests.support import score_partition


@pytest.fixture(scope="module")
def views():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(30, dtype=np.int32), rng.integers(20, 90, 30))
    pauses = rng.choice([0, 20, 3600, 3601, 9000], len(user), p=[0.2, 0.6, 0.05, 0.05, 0.1])
    pauses[user == 3] = 20  # one session
    pauses[user == 4] = 9000  # never a stock
    frame = pl.DataFrame(
        {
            "user": user,
            "timestamp": pl.Series(np.cumsum(pauses) * 1_000_000).cast(pl.Datetime("us", "UTC")),
            "watch_seconds": rng.lognormal(2.3, 1.1, len(user)) * (rng.random(len(user)) > 0.05),
            "duration_seconds": rng.uniform(5, 90, len(user)),
            "click_score": rng.random(len(user)),
        }
    )
    return frame[rng.permutation(len(frame))]


def by_hand(views, config):
    """user, C, -C²/2, CT, preference and weight, a row per view."""
    sessions = []
    for row in sorted(views.iter_rows(named=True), key=lambda row: (row["user"], row["timestamp"])):
        last = sessions[-1][-1] if sessions else None
        if not last or last["user"] != row["user"] or (row["timestamp"] - last["timestamp"]).total_seconds() > 3600:
            sessions.append([])
        sessions[-1].append(row)
    rows = []
    for session in sessions:
        c = [np.log10(1 + row["watch_seconds"]) for row in session]
        for k, row in enumerate(session):
            powers = [k - 1 - j if config.stock == "recursive" else j + 1 for j in range(k)]
            stock = sum((1 - config.sigma) ** power * c[j] for j, power in enumerate(powers))
            completion = row["watch_seconds"] / row["duration_seconds"]
            preference = row["click_score"] + (min(completion, 1) if config.cap_completion else completion)
            rows.append([row["user"], c[k], -(c[k] ** 2) / 2, c[k] * stock, preference, 1 / len(session)])
    return np.array(rows)


def model(rows):
    return sm.WLS(rows[:, 4], rows[:, 1:4], weights=rows[:, 5])


CONFIGS = [
    UtilityConfig(),
    UtilityConfig(sigma=0.3),
    UtilityConfig(sigma=0.5, stock="positional", cap_completion=False),
]


@pytest.mark.parametrize("config", CONFIGS)
def test_pooled_fit_and_clustered_errors_match_statsmodels(views, config):
    rows = by_hand(views, config)
    expected = model(rows).fit(cov_type="cluster", cov_kwds={"groups": rows[:, 0].astype(int)})
    sums = Sums.of(score_partition(views, SessionConfig(), config))
    fit = fit_pooled(sums)
    np.testing.assert_allclose(fit.coefficients, expected.params, rtol=1e-8)
    np.testing.assert_allclose(fit.covariance, expected.cov_params(), rtol=1e-6)
    assert sums.squared_error(fit.coefficients).sum() == pytest.approx(expected.ssr)


def test_each_users_fit_matches_statsmodels_or_is_not_identified(views):
    rows = by_hand(views, UtilityConfig())
    fits = fit_users(Sums.of(score_partition(views, SessionConfig(), UtilityConfig())))
    assert np.flatnonzero(np.isnan(fits).any(1)).tolist() == [4]
    for user in set(range(30)) - {4}:
        np.testing.assert_allclose(fits[user], model(rows[rows[:, 0] == user]).fit().params, rtol=1e-8, atol=1e-10)


def test_sums_do_not_depend_on_how_users_are_partitioned(views):
    whole = Sums.of(score_partition(views, SessionConfig(), UtilityConfig()))
    parts = [score_partition(views.filter(pl.col.user % 3 == k), SessionConfig(), UtilityConfig()) for k in (2, 0, 1)]
    merged = Sums.join([Sums.of(part) for part in parts])
    merged = merged[np.argsort(merged.user)]
    for name, values in vars(whole).items():
        np.testing.assert_array_equal(getattr(merged, name), values)


def test_halves_hold_alternate_sessions_or_the_alternate_views_of_an_only_session(views):
    scored = score_partition(views.filter(pl.col.user < 5), SessionConfig(), UtilityConfig())
    expected = np.zeros((2, 5, 4, 4))
    for user, session, position, c, stock, preference, length in scored[
        "user", "session", "position", "consumption", "stock", "preference", "session_length"
    ].iter_rows():
        z = np.array([c, -c * c / 2, c * stock, preference])
        expected[(position if user == 3 else session) % 2, user] += np.outer(z, z) / length
    np.testing.assert_allclose(Sums.of(scored).halves_2u44, expected, atol=1e-9)


def test_a_fit_is_identified_by_its_least_scaled_eigenvalue():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 6, 3)) * 10 ** rng.uniform(-7, 0, (4000, 1, 3)) @ rng.normal(size=(4000, 3, 3))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    least, units = np.linalg.eigvalsh(x.mT @ x)[:, 0], 10 ** rng.uniform(-3, 3, (4000, 3))
    xx = (x * units[:, None]).mT @ (x * units[:, None])
    fits = solve(xx.reshape(2, -1, 3, 3), (xx / units[:, None]).sum(-1).reshape(2, -1, 3)).reshape(-1, 3)
    identified = np.isfinite(fits).all(1)
    assert 0.2 < identified.mean() < 0.8
    np.testing.assert_array_equal(identified, least > MIN_EIGENVALUE)
    np.testing.assert_allclose((fits * units)[identified], 1, rtol=1e-4)
