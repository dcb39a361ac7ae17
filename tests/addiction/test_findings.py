import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from addictsim.addiction.days.measures import MEASURES
from addictsim.addiction.findings import Audit
from addictsim.addiction.utility import Sums, UtilityConfig, curve, fit_pooled
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World
from tests.support import audit_in_memory, read_log, score_partition

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TOTALS = {*MEASURES, "trends"} - {"night_share"}
NIGHT = {"night_share", "night_minutes_per_day"}


def generated(**world):
    return read_log(generate_log(World(**world)), ReadConfig(timezone="Asia/Shanghai"))


def scored(log, config=None):
    views = log.views if "click_score" in log.views.columns else log.views.with_columns(click_score=0.5)
    return score_partition(views, SessionConfig(), config or UtilityConfig())


def audited(log, config=None, views=None):
    views = scored(log, config) if views is None else views
    audit, users = audit_in_memory(replace(log, views=views), config or UtilityConfig())
    assert Audit.model_validate_json(audit.model_dump_json()) == audit
    assert not users.select(pl.selectors.float().is_nan().any()).to_numpy().any()
    return audit, users


def changed(log, **columns):
    return replace(log, views=log.views.with_columns(**columns))


def cautions(audit):
    return {caution.kind for caution in audit.quality.cautions}


@pytest.fixture(scope="module")
def log():
    return generated(users=240, videos=200, carryover=0.2)


@pytest.fixture(scope="module")
def audit(log):
    return audited(log)[0]


def test_counts_fits_and_the_users_table_agree(log, audit):
    again, users = audited(log)
    assert again == audit
    assert audit.views + sum(audit.dropped.values()) == audit.rows_read
    assert audit.sessions == scored(log).n_unique(["user", "session"])
    fits = ["a", "b", "w", "a_shrunk", "b_shrunk", "w_shrunk"]
    assert users.columns[:10] == ["user_id", "views", *fits, "carryover", "carryover_reliability"]
    assert dict(users["user_id", "views"].iter_rows()) == dict(log.views["user_id"].value_counts().iter_rows())
    assert users["w"].null_count() == audit.users_not_identified
    assert audit.per_user.shrunk.positive.mean == (users["w_shrunk"] > 0).mean()
    assert audit.carryover.verdict == "reinforcing"
    assert not cautions(audit)


@pytest.mark.parametrize("shrink", [True, False])
def test_a_groups_figures_are_those_of_its_users_alone(log, shrink):
    audit, users = audited(log, UtilityConfig(shrink=shrink))
    minors = (log.profiles["age"] < 18).to_numpy()
    cohort = next(cohort for cohort in audit.groups if cohort.group == "under 18")
    alone = fit_pooled(Sums.of(scored(log).filter(pl.col.user.is_in(np.flatnonzero(minors)))))
    positive = users["w_shrunk" if shrink else "w"] > 0
    assert cohort.users == minors.sum()
    assert cohort.pooled.w == pytest.approx(alone.coefficients[2])
    assert cohort.rate.mean == pytest.approx(positive.filter(minors).mean())
    assert cohort.share.mean == pytest.approx(positive.filter(minors).sum() / positive.sum())


def test_a_planted_difference_is_found_among_many_meaningless_columns(log):
    rng = np.random.default_rng(0)
    noise = [pl.Series(f"noise {k}", rng.choice(list("abcd"), len(log.profiles))) for k in range(8)]
    log = replace(log, profiles=log.profiles.select("user_id", "gender", *noise))
    views = scored(log)
    female = (log.profiles["gender"] == "female").gather(views["user"])
    views = views.with_columns(pl.col.click_score + 0.1 * pl.col.consumption * pl.col.stock * female)
    found = [cohort for cohort in audited(log, views=views)[0].groups if cohort.differs]
    assert [cohort.group for cohort in found] == ["female", "male"]
    assert found[0].w_difference.low < 0.1 < found[0].w_difference.high


def test_shuffling_removes_a_planted_w_and_sigma_is_refitted(log):
    views = scored(log)
    c, noise = pl.col.consumption, np.random.default_rng(0).normal(0, 0.05, len(views))
    planted = 1.5 * c - 0.4 * c * c + 0.2 * c * pl.col.stock + pl.Series(noise)
    views = views.with_columns(pl.col.click_score + planted - pl.col.preference)
    audit = audited(log, views=views)[0]
    checks = audit.robustness
    assert audit.pooled.w == pytest.approx(0.2, abs=0.005)
    assert checks.shuffled.w.high < 0.08 < 0.12 < checks.shuffled.excess.low
    assert checks.by_sigma[-1].w.mean == pytest.approx(audit.pooled.w)
    assert checks.by_sigma[0].w.high < 0.05
    assert len(checks.folds.fits) == 10
    assert checks.folds.test_rmse.low < 0.05 < checks.folds.test_rmse.high < checks.folds.constant_rmse.low


def test_a_large_log_refits_a_sample_of_whole_users(log, audit, monkeypatch):
    monkeypatch.setattr(curve, "SAMPLE_VIEWS", 1000)
    monkeypatch.setattr(curve, "SAMPLE_USERS", 100)
    sampled = audited(log)[0]
    assert sampled.robustness.users_refitted == 100
    assert sampled.pooled == audit.pooled
    assert sampled.robustness.by_sigma[-1].w.low < audit.pooled.w < sampled.robustness.by_sigma[-1].w.high


def test_usage_and_the_session_curve_match_a_direct_count(log, audit):
    views = scored(log).with_columns(local=pl.col.timestamp.dt.offset_by("8h"), minutes=pl.col.watch_seconds / 60)
    days = views.group_by("user", pl.col.local.dt.date()).agg(
        pl.col.minutes.sum(), sessions=(pl.col.position == 0).sum()
    )
    sessions = views.group_by("user", "session").agg(pl.col.minutes.sum())
    night = views.filter(~pl.col.local.dt.hour().is_between(6, 21))
    assert audit.usage.minutes_per_day.mean == pytest.approx(days["minutes"].mean())
    assert audit.usage.sessions_per_day.mean == pytest.approx(days["sessions"].mean())
    assert audit.usage.night_share.mean == pytest.approx(night["minutes"].sum() / views["minutes"].sum())
    assert audit.usage.long_session_share.mean == pytest.approx((sessions["minutes"] >= 20).mean())
    before = (pl.col.minutes.cum_sum() - pl.col.minutes).over("user", "session")
    band = next(band for band in audit.curve.by_session_minutes if band.start == 3)
    assert band.preference.mean == pytest.approx(views.filter(before.is_between(3, 5, "left"))["preference"].mean())


@pytest.mark.parametrize(
    ("facts", "withheld"),
    [
        ({"sampled_feed": True}, TOTALS),
        ({"relative_clock": True}, NIGHT),
        ({"timezone": None}, NIGHT),
    ],
)
def test_what_the_log_cannot_give_is_withheld_for_every_group(log, facts, withheld):
    audit = audited(replace(log, facts=log.facts.model_copy(update=facts)))[0]
    withheld = withheld | {"retention", "trends"}  # the log is short
    assert set(audit.usage_withheld) == withheld
    for usage in (audit.usage, *(cohort.usage for cohort in audit.groups)):
        assert {name for name, figure in usage if figure is None} == withheld - {"trends"}
    assert (audit.quality.first_day is None) == ("relative_clock" in facts)


def test_a_sample_of_the_feed_is_recognised_from_its_gaps():
    rows = generate_log(World(users=150, session_views=60))
    audit = audited(read_log(rows.sample(fraction=0.15, seed=0), ReadConfig(timezone="UTC")))[0]
    assert "sampled feed" in cautions(audit)
    assert set(audit.usage_withheld) == TOTALS


def test_tied_timestamps_are_named_and_not_mistaken_for_a_sample():
    assert cautions(audited(generated(users=80, views_per_timestamp=4))[0]) == {"tied timestamps"}


def test_dates_with_no_time_give_no_night_use(log):
    midnight = pl.col.timestamp.dt.convert_time_zone("Asia/Shanghai").dt.truncate("1d").dt.convert_time_zone("UTC")
    assert "time of day" in audited(changed(log, timestamp=midnight))[0].usage_withheld["night_share"]


@pytest.mark.parametrize("users", [1, 2, 19])
def test_too_few_users_give_a_fit_but_nothing_to_show(log, users):
    few = replace(log, views=log.views.filter(pl.col.user < users), profiles=log.profiles.head(users))
    audit, table = audited(few)
    assert audit.quality.too_thin
    assert audit.carryover.verdict == "inconclusive"
    assert math.isfinite(audit.pooled.w)
    assert table["w_shrunk"].null_count() == 0
    assert not any([audit.curve, audit.per_user, audit.groups, *dict(audit.usage).values()])


DAYS_APART = (pl.int_range(pl.len()) * 86_400_000_001).cast(pl.Datetime("us", "UTC"))


@pytest.mark.parametrize("columns", [{"watch_seconds": 0.0}, {"watch_seconds": 12.0}, {"timestamp": DAYS_APART}])
def test_a_log_that_cannot_identify_the_curve_says_so(log, columns):
    audit, users = audited(changed(log, **columns))
    assert "not identified" in cautions(audit)
    assert audit.carryover.verdict == "inconclusive"
    assert audit.pooled.w is None
    assert audit.users_not_identified == users["w_shrunk"].null_count() == audit.users


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": pl.col.timestamp.min()},
        {"duration_seconds": pl.lit(None, pl.Float64), "video": pl.lit(0, pl.Int32)},
        {"duration_seconds": 1e-3, "click_score": 0.0},
        {"watch_seconds": pl.col.watch_seconds * (pl.col.user == 7)},
        {"watch_seconds": pl.col.watch_seconds * (pl.col.user % 2)},
    ],
)
def test_odd_logs_still_give_a_fit(log, columns):
    assert math.isfinite(audited(changed(log, **columns))[0].pooled.w)


def test_one_view_in_all(log):
    audit, _ = audited(replace(log, views=log.views.filter(pl.col.user == 0).head(1), profiles=log.profiles.head(1)))
    assert {"few users", "not identified"} <= cautions(audit)


def test_kuairand_pure_is_a_sparse_sample(shared_data):
    log = read_log(shared_data / "kuairand-pure", ReadConfig())
    audit = audited(replace(log, facts=log.facts.model_copy(update={"sampled_feed": False})))[0]
    assert cautions(audit) == {"sampled feed", "one-view sessions"}
    assert 0.25 < audit.users_not_identified / audit.users < 0.4
    assert audit.usage.minutes_per_day is None
    assert not audit.minors.assessed
