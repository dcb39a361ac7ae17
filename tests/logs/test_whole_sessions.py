"""Logs whose rows have an end, and logs without videos: from the file to the sentences."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import addictsim
from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from addictsim.store import METHODS
from tests.support import read_log

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COLUMNS = {"timestamp": "start", "end": "stop", "video_id": "none"}
START = datetime(2024, 3, 4, tzinfo=UTC)


def table(*rows):
    """Of users, and the hours at which their sessions start and stop."""
    times = [(user, *(None if h is None else START + timedelta(hours=h) for h in hours)) for user, *hours in rows]
    return pl.DataFrame(times, schema=["user_id", "start", "stop"], orient="row")


@pytest.fixture(scope="module")
def sessions():
    rng = np.random.default_rng(0)
    user, slot = np.nonzero(rng.random((90, 28 * 6)) < rng.uniform(0.05, 0.5, (90, 1)))
    start = 4 * slot + 2 * rng.random(len(slot))
    rows = table(*zip(user.tolist(), start, start + rng.uniform(0.01, 1.9, len(slot)), strict=True))
    return rows.with_columns(age=np.where(user < 30, 15, 40)).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def run(sessions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    sessions.write_csv(folder / "sessions.csv")
    return addictsim.audit(folder / "sessions.csv", folder / "run", columns=COLUMNS, timezone="UTC", quiet=True)


def test_it_gets_every_result_across_days_and_none_for_views(run, sessions):
    audit = run.audit
    assert (audit.users, audit.sessions, audit.dropped, audit.usage_withheld) == (90, len(sessions), {}, {})
    assert all(dict(audit.usage).values())
    assert (audit.trend.users, audit.whole_days.count) == (90, 28)
    assert {"under 18", "36 to 55"} < {cohort.group for cohort in audit.groups}
    assert not any([audit.pooled.w, audit.curve, audit.per_user, audit.click_auc, audit.quality.cautions])
    assert {own.verdict for own in (audit.carryover, audit.habit, audit.rebound)} == {"inconclusive"}
    minutes = (sessions["stop"] - sessions["start"]).dt.total_microseconds().sum() / 60e6
    assert (run.users["minutes_per_day"] * run.users["active_days"]).sum() == pytest.approx(minutes)
    summary, page = addictsim.show(run, details=True), run.report.read_text()
    assert "names no videos" in summary and "Use by heavy users" in summary and "utility" not in summary
    assert "Are users escalating?" in page and "The utility curve" not in page
    assert "This log cannot tell. It records only when each session" in str(run) and "a complete viewing log" in page


def test_it_is_exported_and_compared(run, fast_run, tmp_path):
    files = {file.name for file in addictsim.export(run, tmp_path / "export").path.glob("*.csv")}
    assert {"usage.csv", "long_days.csv", "returns.csv", "trends.csv", "weeks.csv", "habit.csv"} < files
    assert not {"pooled.csv", "carryover.csv", "groups.csv"} & files
    compared = addictsim.compare([run, fast_run], tmp_path / "both.html")
    assert "no videos" in str(compared) and "not like for like" in compared.path.read_text()


def test_partitions_change_nothing(run, sessions, tmp_path, assert_alike):
    settings = {"columns": COLUMNS, "timezone": "UTC", "partitions": 3, "sample_views": 1000, "quiet": True}
    dealt = addictsim.audit(sessions, tmp_path, **settings)
    assert_alike(*(own.audit.model_dump(mode="json", exclude={"source"}) for own in (dealt, run)))
    assert_frame_equal(dealt.users.sort("user_id"), run.users)
    assert_frame_equal(dealt.sessions.sort("user_id", maintain_order=True), run.sessions.drop("user"))


def test_odd_sessions_are_dropped_shortened_or_joined_and_counted(tmp_path, monkeypatch):
    rows = table(
        *[("a", 1, 1), ("a", 3, 2), ("a", 4, None), ("a", 5, 6), ("a", 5, 6), ("a", 6, 7)],
        *[("b", 8, 12), ("b", 9, 10), ("b", 11, 13), ("c", 21, 70), ("c", 50, 51), ("d", 0, 9), ("d", 8, 17)],
    )
    run = addictsim.audit(rows, tmp_path, columns=COLUMNS, timezone="UTC", quiet=True)
    lost = ("the session has no length", "an end before the start", "no end", "exact duplicate")
    assert run.audit.dropped == dict.fromkeys(lost, 1) | {"overlaps an earlier session": 3}
    hours = [("a", 1), ("a", 1), ("b", 5), ("c", 10), ("c", 1), ("d", 17)]
    assert run.views.select("user_id", pl.col.watch_seconds / 3600).rows() == hours
    assert any("1 sessions last over 10 hours" in alert for alert in run.audit.source.alerts)
    overnight = run.sessions.filter(user_id="c").select("minutes", "night_minutes", "earlier_minutes", "opens")
    assert overnight.rows() == [(180, 120, 0, True), (420, 360, 180, False), (60, 60, 0, True)]

    before = run.users, run.audit.dropped
    monkeypatch.setitem(METHODS, "audit", METHODS["audit"] + 1)
    redone = addictsim.update(run, quiet=True)
    assert redone.stage("audit").settings["from_stored_views"] and redone.audit.dropped == before[1]
    assert_frame_equal(redone.users, before[0])


@pytest.mark.parametrize(
    ("written", "columns"),
    [
        ({"start": pl.col.start.dt.epoch("ms"), "stop": pl.col.stop.dt.epoch("ms")}, {"timestamp": "start:ms"}),
        ({"stop": pl.col.stop.dt.convert_time_zone("Asia/Tokyo").dt.to_string("%Y-%m-%dT%H:%M:%S%:z")}, {}),
        ({"length": (pl.col.stop - pl.col.start).dt.total_minutes()}, {"end": "none", "watch_seconds": "length:min"}),
    ],
)
def test_every_way_to_write_an_end_reads_alike(written, columns):
    rows = table(("a", 1, 2), ("a", 23, 25.5)).with_columns(**written)
    assert read_log(rows, ReadConfig(columns=COLUMNS | columns)).views["watch_seconds"].to_list() == [3600, 9000]


def test_an_end_stands_for_the_watch_time_of_a_video(sample_log):
    end = pl.col.timestamp + pl.duration(milliseconds=(1000 * pl.col.watch_seconds).round())
    rows, expected = sample_log.with_columns(end=end).drop("watch_seconds"), read_log(sample_log, ReadConfig()).views
    assert_frame_equal(read_log(rows, ReadConfig()).views, expected)
    assert_frame_equal(read_log(rows.rename({"end": "left"}), ReadConfig(columns={"end": "left"})).views, expected)


def test_events_without_videos_are_cut_into_sessions_by_their_gaps(sample_log, fast_run, tmp_path):
    events = sample_log.select("user_id", "timestamp")
    audit = addictsim.audit(events, tmp_path, columns={"video_id": "none"}, watch_from_gaps=True, quiet=True).audit
    assert 0.85 * fast_run.audit.sessions < audit.sessions <= fast_run.audit.sessions
    assert audit.usage.minutes_per_day.mean == pytest.approx(fast_run.audit.usage.minutes_per_day.mean, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"timestamp": "start", "end": "stop"}}, "--column video_id=none"),
        ({"columns": {"timestamp": "start", "video_id": "none"}}, "--column end=SOURCE"),
        ({"columns": COLUMNS | {"end": "finish"}}, "no column finish"),
        ({"columns": COLUMNS | {"timestamp": "stop", "end": "start"}}, "an end before the start"),
        ({"columns": COLUMNS | {"end": "start"}}, "gives the end or the length"),
        ({"columns": COLUMNS | {"end": "clock"}}, "an unreadable end"),
        ({"columns": COLUMNS | {"watch_seconds": "length"}}, "Give one of"),
        ({"columns": COLUMNS | {"end": "none", "watch_seconds": "length"}}, "watch_seconds=length:ms"),
        ({"columns": COLUMNS, "videos": "videos.csv"}, "--videos needs a video_id"),
    ],
)
def test_mistakes_name_their_fix(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "videos.csv").write_text("video_id,duration_seconds\n1,10\n")
    with pytest.raises(InputError, match=message):
        read_log(
            table(("a", 1, 2), ("a", 3, 4)).with_columns(length=3_600_000, clock=pl.lit("21:30")),
            ReadConfig(**settings),
        )


def test_users_with_too_few_views_are_kept_aside_also_when_the_audit_is_redone(sample_log, tmp_path, monkeypatch):
    light = sample_log.head(3).with_columns(user_id=pl.lit(999, pl.Int64))
    run = addictsim.audit(pl.concat([sample_log, light]), tmp_path, quiet=True)
    dropped = run.audit.dropped
    monkeypatch.setitem(METHODS, "audit", METHODS["audit"] + 1)
    assert addictsim.update(run, quiet=True).audit.dropped == dropped
    assert run.dataset("light_views").to_table()["user_id"].to_pylist().count("999") == 3
    assert "999" in run.dataset("light_profiles").to_table()["user_id"].to_pylist()
    assert "999" not in run.users["user_id"]


def test_a_real_log_ends_before_its_stub_of_a_day(shared_data, tmp_path):
    columns = {"user_id": "pid", "timestamp": "session_start", "end": "session_end", "video_id": "none"}
    log = shared_data / "gametime" / "telemetry-gran-turismo-sport.csv.gz"
    audit = addictsim.audit(log, tmp_path, columns=columns, quiet=True).audit
    assert (str(audit.whole_days.first), str(audit.whole_days.last)) == ("2021-07-08", "2021-09-06")
    assert audit.views + sum(audit.dropped.values()) == 363_735
    assert set(audit.usage_withheld) == {"night_share", "night_minutes_per_day"}
