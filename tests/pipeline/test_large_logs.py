"""A log larger than its sample: partitioned, streamed, and with the results of one that is not."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal

import addictsim
from addictsim.logs.keys import keys_of

SMALL = {"sample_views": 20_000, "quiet": True, "timezone": "Asia/Shanghai"}


@pytest.fixture(scope="module")
def log():
    rows = addictsim.generate(users=2000, videos=3000, carryover=0.1, randomised_share=0.05, shuffled=True, seed=8).log
    return pl.concat([rows, rows.head(50), rows.head(7).with_columns(user_id=None), rows.head(9).clear(3)])


@pytest.fixture(scope="module")
def streamed(log, tmp_path_factory):
    return addictsim.audit(log, tmp_path_factory.mktemp("streamed"), partitions=5, **SMALL)


@pytest.fixture(scope="module")
def whole(log, tmp_path_factory):
    return addictsim.audit(log, tmp_path_factory.mktemp("whole"), **SMALL | {"sample_views": None})


def audit_of(run):
    found = json.loads((run.path / "audit.json").read_text())
    found["source"].pop("inputs")
    return found


def test_the_number_of_partitions_changes_nothing(log, streamed, tmp_path, assert_alike):
    other = addictsim.audit(log, tmp_path, partitions=23, **SMALL)
    assert_alike(audit_of(other), audit_of(streamed))
    assert_frame_equal(other.users.sort("user_id"), streamed.users.sort("user_id"), rel_tol=1e-9, abs_tol=1e-11)
    assert_frame_equal(other.sample, streamed.sample, check_exact=True)
    assert streamed.audit.sample.users == 500 < streamed.audit.users


@pytest.mark.parametrize("name", ["segmm", "kuairand-pure", "thu", "qilin"])
def test_a_small_log_is_the_same_through_partitions(shared_data, name, tmp_path):
    plain, dealt = (addictsim.audit(shared_data / name, tmp_path / str(n), partitions=n, quiet=True) for n in (None, 7))
    assert dealt.audit == plain.audit
    assert_frame_equal(dealt.views, plain.views, check_exact=True)
    assert_frame_equal(dealt.sample_profiles, plain.sample_profiles)


def test_every_view_counts_as_it_does_in_memory(log, tmp_path, assert_alike):
    scored = log.with_columns(click_score=np.random.default_rng(0).random(len(log)))
    ours, theirs = (
        addictsim.audit(scored, tmp_path / str(views), partitions=4, **SMALL | {"sample_views": views})
        for views in (20_000, None)
    )
    found, expected = audit_of(ours), audit_of(theirs)
    for audit in (found, expected):  # these are the sample's
        del audit["quality"]["median_gap_seconds"], audit["quality"]["median_watched_seconds"], audit["curve"]["model"]
        audit["groups"] = [
            {key: group[key] for key in ("group", "users", "pooled", "usage")}
            for group in audit["groups"]
            if group["attribute"] != "income"
        ]
    exact = ["rows_read", "views", "users", "sessions", "dropped", "users_not_identified", "pooled", "curve", "usage"]
    for key in [*exact, "minors", "groups", "quality", "source"]:
        assert_alike(found[key], expected[key])
    assert set(found["dropped"]) >= {"no user_id", "repeats user, video and time"}
    fits = [run.users.sort("user_id") for run in (ours, theirs)]
    assert_frame_equal(*(users.select("user_id", "views", "a", "b", "w") for users in fits))
    for name in "abw":  # only the prior is the sample's
        assert (fits[0][f"{name}_shrunk"] - fits[1][f"{name}_shrunk"]).abs().median() < 0.15 * fits[0][name].std()


def test_the_streamed_fit_and_its_errors_are_those_of_statsmodels(streamed):
    views = streamed.views
    c = views["consumption"].to_numpy()
    design = np.column_stack([c, -(c**2) / 2, c * views["stock"].to_numpy()])
    model = sm.WLS(views["preference"].to_numpy(), design, weights=1 / views["session_length"].to_numpy())
    oracle = model.fit(cov_type="cluster", cov_kwds={"groups": views["user_id"].cast(pl.Int64).to_numpy()})
    pooled = streamed.audit.pooled
    assert [pooled.a, pooled.b, pooled.w] == pytest.approx(oracle.params, rel=1e-9)
    assert list(pooled.standard_errors.values()) == pytest.approx(oracle.bse, rel=1e-7)


def test_the_streamed_carryover_test_has_the_power_of_the_whole_log(streamed, whole):
    ours, theirs = streamed.audit.carryover, whole.audit.carryover
    assert (ours.verdict, ours.pairs, ours.users) == ("reinforcing", theirs.pairs, theirs.users)
    assert ours.low < 0.1 < ours.high
    assert ours.effect == pytest.approx(theirs.effect, abs=0.002)
    assert ours.high - ours.low == pytest.approx(theirs.high - theirs.low, rel=0.2)
    for own, other in zip(ours.groups, theirs.groups, strict=True):
        assert own.attribute == "income" or own.effect == pytest.approx(other.effect, abs=0.003)
    assert ours.instrumented.pairs == theirs.instrumented.pairs
    assert ours.instrumented.effect == pytest.approx(theirs.instrumented.effect, abs=0.005)


def test_users_outside_the_sample_get_click_scores_of_their_own(streamed, whole):
    from sklearn.metrics import roc_auc_score

    outside = streamed.views.filter(~pl.col.user_id.is_in(streamed.sample_profiles["user_id"].implode()))
    assert roc_auc_score(outside["click"], outside["click_score"]) > whole.audit.click_auc.mean - 0.05
    means = outside.group_by("user_id").agg(pl.col("click", "click_score").mean())
    assert np.corrcoef(means["click"], means["click_score"])[0, 1] > 0.8


def test_no_streamed_score_has_seen_its_own_label(log, tmp_path):
    noise = log.with_columns(click=np.random.default_rng(0).random(len(log)) < 0.5)
    found = addictsim.audit(noise, tmp_path, **SMALL).audit.click_auc
    assert found.low < 0.5 < found.high


def test_any_user_and_video_can_be_looked_up(streamed, whole):
    users, videos = ["3", "1999", "nobody"], ["0", "2999", "17", "nothing"]
    columns = ["user_id", "video_id", "timestamp", "position", "split", "stock"]
    histories = (run.history(users)[columns].sort("user_id", maintain_order=True) for run in (streamed, whole))
    assert_frame_equal(*histories)
    assert_frame_equal(*(run.profiles(users).sort("user_id") for run in (streamed, whole)))
    assert_frame_equal(*(run.videos(videos) for run in (streamed, whole)))
    assert len(streamed.videos(videos)) == 3
    assert streamed.history([]).is_empty()


def test_adding_a_day_and_rerunning_gives_a_fresh_run(log, tmp_path):
    (folder := tmp_path / "log").mkdir()
    days = log.drop_nulls().sort("timestamp").with_columns(day=pl.col.timestamp.dt.date()).partition_by("day")
    for number, day in enumerate(days):
        if number == len(days) - 3:
            before = addictsim.audit(folder, tmp_path / "kept", partitions=3, **SMALL).audit
        day.drop("day").write_parquet(folder / f"day-{number}.parquet")
    again, fresh = (addictsim.audit(folder, tmp_path / name, partitions=2, **SMALL) for name in ("kept", "fresh"))
    assert before.views < again.audit.views
    assert again.audit == fresh.audit
    assert_frame_equal(again.users, fresh.users, check_exact=True)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_a_truncated_file_is_named_and_the_earlier_run_stays_whole(log, tmp_path, suffix):
    (folder := tmp_path / "log").mkdir()
    first, second = folder / f"a.{suffix}", folder / f"b.{suffix}"
    rows = log.drop_nulls().to_pandas()
    (rows.to_parquet if suffix == "parquet" else rows.to_csv)(first, index=False)
    run = addictsim.audit(folder, tmp_path / "run", **SMALL)
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    content = first.read_bytes()
    second.write_bytes(content[: content.index(b"\n", len(content) // 2) + 20])
    with pytest.raises(addictsim.InputError, match=f"b.{suffix} (cannot be read|ends in the middle)"):
        addictsim.audit(folder, run.path, **SMALL)
    assert {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()} == before


def test_a_partition_is_read_by_the_conventions_of_the_whole_log(tmp_path):
    """Most users' dates would do as month first, and none of their numbers shows its decimal mark."""
    user, view = np.divmod(np.arange(3000), 10)
    day = np.where(user == 0, 25, 1 + view // 5)
    rows = {
        "user_id": user,
        "video_id": view,
        "timestamp": [f"{d:02}/03/2025 10:{v:02}:00" for d, v in zip(day, view, strict=True)],
        "watch_seconds": [f"{1 + v},5" if u == 0 else f"{1 + v},250" for u, v in zip(user, view, strict=True)],
        "duration_seconds": 20,
    }
    views = addictsim.audit(pl.DataFrame(rows), tmp_path, partitions=64, sample_views=1000, quiet=True).views
    assert set(views["timestamp"].dt.month()) == {3}
    assert views["watch_seconds"].max() == 10.5


def test_mistakes_are_judged_on_the_whole_log(log, tmp_path):
    broken = log.with_columns(pl.when(pl.col.user_id % 3 == 0).then(pl.col.watch_seconds).alias("watch_seconds"))
    with pytest.raises(addictsim.InputError, match=f"of its {len(log):,} rows have no watch time"):
        addictsim.audit(broken, tmp_path / "a", partitions=4, **SMALL)
    with pytest.raises(addictsim.InputError, match="No row is left after the --where"):
        addictsim.audit(log, tmp_path / "b", where="category=none", partitions=4, **SMALL)
    few = addictsim.audit(log, tmp_path / "c", where="user_id in 1,2,3", partitions=40, **SMALL).audit
    assert (few.users, few.sample) == (3, None)


@pytest.mark.parametrize(
    "change",
    [
        {"user_id": 1},
        {"video_id": 1},
        {"video_id": pl.int_range(pl.len())},
        {"user_id": pl.int_range(pl.len())},
        {"watch_seconds": 9.0},
        {"click": True, "category": None, "age": None, "randomised": None},
        {"session_id": pl.col.user_id, "surface": pl.col.user_id.cast(pl.String), "duration_seconds": None},
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_logs_stream_too(log, tmp_path, change):
    rows = log.drop_nulls().head(25_000).with_columns(**change)
    found = addictsim.audit(rows, tmp_path, min_views=1, partitions=3, **SMALL | {"sample_views": 1000})
    assert found.audit.views == len(found.views) == found.users["views"].sum() > 24_000
    assert found.audit.views + sum(found.audit.dropped.values()) == 25_000


def test_a_marathon_session_counts_in_full_and_is_cut_short_in_the_sample(log, tmp_path):
    steps = pl.duration(seconds=pl.int_range(pl.len()))
    marathon = log.drop_nulls().head(30_000).with_columns(user_id=-7, timestamp=pl.col.timestamp.min() + steps)
    run = addictsim.audit(pl.concat([log.head(20_000), marathon], how="vertical_relaxed"), tmp_path, quiet=True)
    assert run.history(["-7"])["session_length"].to_list() == [30_000] * 30_000
    assert run.sample.filter(user_id="-7")["session_length"].to_list() == [20_000] * 20_000
    assert (run.whole, run.audit.sample) == (False, None)


def test_keys_never_change():
    """Parts of stored runs are found by them."""
    assert keys_of(pl.Series(["", "7", "用户"])).tolist() == [
        17665956581633026203,
        8857979822077535623,
        5251527100448349870,
    ]
