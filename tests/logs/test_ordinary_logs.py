"""From a file as platforms write it to the figure that is read: right, withheld, or stopped with the cause."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction import Catalog
from addictsim.basics import InputError
from addictsim.logs.engine import LocalEngine, Scratch
from addictsim.logs.partitions import Partitions
from addictsim.logs.read import ReadConfig, Source
from addictsim.logs.read.reading import Reading
from addictsim.logs.read.times import as_instants
from addictsim.logs.sessions import SessionConfig
from tests.support import read_log

ZONES = ["America/Los_Angeles", "America/Sao_Paulo", "Europe/London", "Asia/Kolkata", "Asia/Tokyo"]
TEXT = "%Y-%m-%d %H:%M:%S%.3f"


@pytest.fixture(scope="module")
def log():
    return addictsim.generate(users=250, carryover=0).log


@pytest.fixture
def audit(tmp_path):
    def run(rows, **settings):
        rows.write_csv(tmp_path / "log.csv")
        return addictsim.audit(tmp_path / "log.csv", tmp_path / "run", quiet=True, **settings)

    return run


def read(rows, **settings):
    return read_log(rows, ReadConfig(**settings))


def minutes(run):
    return run.audit.usage.minutes_per_day.mean


def chosen(log, share):
    return pl.Series(np.random.default_rng(0).random(len(log)) < share)


def banded(log, minor):
    return log.with_columns(age=pl.when(pl.col.age < 18).then(pl.lit(minor)).otherwise(pl.lit("25-34")))


@pytest.mark.parametrize(
    "label", ["under 18", "<18", "0-17", "13-17", "U18", "17 or younger", "≤17", "18岁以下", "minor"]
)
def test_minors_are_found_however_their_band_is_written(log, label):
    minors = read(log, where=("age<18",)).profiles["user_id"]
    found = read(banded(log, label), where=("age<18",)).profiles
    assert found["user_id"].equals(minors) and found["age"].is_between(13, 17).all()  # 0 would count as unknown


def test_minors_in_a_band_reach_the_report_and_the_simulator(log, audit):
    run = addictsim.train(audit(banded(log, "under 18")), simulator="fast", fast_members=2, fast_epochs=1, quiet=True)
    minors = run.profiles(log.filter(pl.col.age < 18)["user_id"].cast(pl.String).unique())
    assert f"{len(minors)} users are under 18" in run.report.read_text()
    assert run.basis()._ages[:, 0].sum() == len(minors)


@pytest.mark.parametrize("label", ["15-24", "under 25", "0-24", "16+"])
def test_a_band_that_spans_18_makes_nobody_a_minor(log, label):
    found = read(banded(log, label))
    assert found.profiles["age"].min() == 25 and label in found.profiles["age_group"]
    assert any("band that spans 18" in alert for alert in found.facts.alerts)


def test_band_codes_are_not_years(log, audit):
    coded = log.with_columns(age=(pl.col.age // 12).clip(1, 6))
    run = audit(coded)
    assert not run.audit.minors.assessed and "Nearly all" not in str(run)
    assert "age_group" in {group.attribute for group in run.audit.groups}
    with pytest.raises(InputError, match="codes or labels"):
        read(coded, where=("age<18",))


def abroad(log, written):
    """The log's hours are local ones, in five countries."""
    parts = []
    for k, zone in enumerate(ZONES):
        local = pl.col.timestamp.dt.replace_time_zone(zone, non_existent="null")
        own = log.filter(pl.col.user_id % 5 == k).with_columns(timestamp=local)
        parts.append(own.with_columns(timestamp=written(pl.col.timestamp, zone), zone=pl.lit(zone)))
    return pl.concat(parts).drop_nulls("timestamp")


def in_utc(time, zone):
    return time.dt.convert_time_zone("UTC").dt.to_string(TEXT)


@pytest.mark.parametrize(
    ("written", "column", "settings"),
    [
        (lambda time, zone: time.dt.to_string(f"{TEXT}%:z"), "dropped", {}),
        (lambda time, zone: time.dt.to_string(f"{TEXT}%z"), "dropped", {"timezone": "UTC"}),
        (lambda time, zone: time.dt.to_string(TEXT) + f" {zone}", "dropped", {}),
        (lambda time, zone: time.dt.epoch("ms"), "timezone", {"timezone": "Asia/Shanghai"}),
        (lambda time, zone: time.dt.to_string(TEXT), "Time Zone", {}),
        (in_utc, "region", {"columns": {"timezone": "region"}}),
    ],
)
def test_each_user_has_their_own_night(log, audit, written, column, settings):
    rows = abroad(log, written).rename({"zone": column}).drop("dropped", strict=False)
    found = audit(rows, **settings).audit
    night = ~pl.col.timestamp.dt.hour().is_between(6, 21)
    share = (pl.col.watch_seconds * night).sum() / pl.col.watch_seconds.sum()
    minors = next(group for group in found.groups if group.group == "under 18")
    assert found.usage.night_share.mean == pytest.approx(log.select(share).item(), abs=0.002)
    assert minors.usage.night_share.mean == pytest.approx(log.filter(pl.col.age < 18).select(share).item(), abs=0.004)
    assert found.usage.minutes_per_day.mean == pytest.approx(7.55, abs=0.05)


def test_zones_come_from_the_table_of_users_and_fall_back_on_the_setting(log, tmp_path):
    users = pl.DataFrame({"user_id": [0, 1, 2, 3], "timezone": ["+05:30", "UTC-3", "9", None]})
    users.write_csv(tmp_path / "users.csv")
    views = read(log.filter(pl.col.user_id < 4), users=tmp_path / "users.csv", timezone="UTC+2", min_views=1).views
    assert views.unique("user_id").sort("user_id")["utc_offset_minutes"].to_list() == [330, -180, 540, 120]


def test_a_servers_offset_does_not_overrule_the_setting(log):
    rows = log.with_columns(pl.col.timestamp.dt.convert_time_zone("America/New_York").dt.to_string(f"{TEXT}%:z"))
    assert not read(rows, timezone="Asia/Tokyo").facts.own_zones


@pytest.mark.parametrize(
    "text",
    [
        *("2024-07-01 13:00:00 BST", "2024-07-01 12:00:00 GMT", "2024-07-01 14:00 CEST", "2024-07-01 05:00:00 PDT"),
        *("2024-07-01T14:00:00+02:00[Europe/Paris]", "2024-07-01 08:00:00 America/New_York", "20240701T120000Z"),
        *("Mon Jul 01 14:00:00 CEST 2024", "Mon Jul 01 2024 13:00:00 GMT+0100 (British Summer Time)"),
        *("Jul 1, 2024, 8:00:00 AM EDT", "2024-07-01 17:30:00 IST", "2024-07-01 12:00:00 +0000 UTC"),
    ],
)
def test_zone_names_in_timestamps(text):
    column = pl.Series(["2024-01-01 12:00:00 GMT", text])
    assert as_instants(column, Source("t"), ReadConfig(timezone="Asia/Kolkata"))[1] == datetime(
        2024, 7, 1, 12, tzinfo=UTC
    )


@pytest.mark.parametrize(
    ("name", "message"), [("IST", "several time zones.*--timezone"), ("XYT", "no known time zone")]
)
def test_a_zone_that_cannot_be_told_stops_with_its_name(name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        as_instants(pl.Series(["2024-01-01 12:00:00 GMT", f"2024-07-01 12:00:00 {name}"]), Source("t"), ReadConfig())


def test_no_row_is_lost_when_the_clocks_change(log):
    london = (pl.col.timestamp + pl.duration(days=25)).dt.convert_time_zone("Europe/London")
    found = read(log.with_columns(london.dt.to_string(f"{TEXT} %Z")), min_views=1).views
    assert set(found["utc_offset_minutes"]) == {0, 60}
    assert found["timestamp"][-1] == log.select(london)["timestamp"][-1].astimezone(ZoneInfo("UTC"))
    assert len(found) == len(log)


@pytest.mark.parametrize("share", [0.5, 0.05])
@pytest.mark.parametrize(
    ("columns", "factor"),
    [("^.*_seconds$", 1000), ("watch_seconds", 1000), ("duration_seconds", 1000), ("^.*_seconds$", 1 / 60)],
)
def test_a_file_in_another_unit_stops_the_run(log, tmp_path, columns, factor, share):
    odd = pl.col.user_id < 250 * share
    log.filter(~odd).write_csv(tmp_path / "a.csv")
    log.filter(odd).with_columns(pl.col(columns) * factor).write_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"In b\.csv.*(milliseconds|minutes)|implausible for short videos"):
        read(tmp_path)


def test_milliseconds_in_part_of_one_file_stop_the_run(log):
    for odd in (pl.col.user_id < 10, pl.col.timestamp.dt.day() == 5, chosen(log, 0.1)):
        with pytest.raises(InputError, match="in milliseconds and others not"):
            read(log.with_columns(pl.col("^.*_seconds$") * pl.when(odd).then(1000).otherwise(1)))


def test_a_video_left_playing_counts_once(log, audit):
    left = chosen(log, 0.002)
    run = audit(log.with_columns(watch_seconds=pl.when(left).then(8 * 3600).otherwise("watch_seconds")))
    assert minutes(run) == pytest.approx(7.55, abs=0.05) and f"{left.sum()} views were left playing" in str(run)


@pytest.mark.parametrize("shared", ["-1", "anonymous", "00000000-0000-0000-0000-000000000000", "9999"])
def test_people_who_share_an_id_are_not_one_heavy_user(log, audit, shared):
    out = pl.col.user_id % 3 == 0
    run = audit(log.with_columns(user_id=pl.when(out).then(pl.lit(shared)).otherwise(pl.col.user_id.cast(pl.String))))
    assert shared not in run.users["user_id"] and "of the rows were dropped (a user_id" in str(run)
    assert minutes(run) == pytest.approx(7.6, rel=0.05)


def test_pauses_are_not_watching(log, audit):
    pause = chosen(log, 0.02) * pl.Series(np.random.default_rng(1).uniform(180, 3000, len(log)))
    delay = pl.duration(seconds=pl.col.pause.cum_sum().shift(fill_value=0).over("user_id"))
    rows = log.with_columns(pause=pause).with_columns(pl.col.timestamp + delay).drop("pause")
    true = minutes(audit(rows))
    assert minutes(audit(rows.drop("watch_seconds"), watch_from_gaps=True)) == pytest.approx(true, rel=0.07)


@pytest.mark.parametrize("column", ["watch_seconds", "user_id"])
def test_totals_are_withheld_where_many_rows_are_lost(log, audit, column):
    run = audit(log.with_columns(pl.when(~chosen(log, 0.41)).then(column)), timezone="UTC")
    assert run.audit.usage.minutes_per_day is None and run.audit.usage.night_share
    assert "41% of the rows were dropped" in str(run)


def test_a_table_that_joins_few_views_is_said_or_refused(log, audit, tmp_path):
    videos = log.select("video_id", "duration_seconds", "category").unique().filter(pl.col.video_id < 9)
    videos.write_csv(tmp_path / "videos.csv")
    with pytest.raises(InputError, match=r"Only 1\.\d% of the views have a video_id that is in videos\.csv"):
        read(log.drop("duration_seconds"), videos=tmp_path / "videos.csv")
    assert "of the views have a row in --videos" in str(audit(log.drop("category"), videos=tmp_path / "videos.csv"))


def test_a_profile_value_that_changes_is_kept_and_said(log):
    moved = (pl.col.user_id < 30) & (pl.int_range(pl.len()).over("user_id") < 2)
    plan = pl.when(moved).then(2).otherwise(pl.col.user_id % 2)
    rows = log.with_columns(plan=plan, age=pl.col.age - moved, device=(pl.col.user_id % 2 == 0) ^ chosen(log, 0.15))
    found = read(rows)
    assert found.profiles["age"].equals(read(log).profiles["age"]) and set(found.profiles["plan"]) == {0, 1}
    said = " ".join(found.facts.alerts)
    assert all(text in said for text in ("age changes within 30", "plan changes within 30", "--profile device"))


def test_the_commonest_surfaces_have_features(log):
    surface = pl.when(chosen(log, 0.1)).then(pl.col.video_id % 20).otherwise(99)
    assert Catalog.of(read(log.with_columns(surface=surface)).views).surfaces[0] == "99"


def test_a_filter_is_described_without_anyones_value(log):
    rows = log.with_columns(contact=pl.format("p{}", "user_id"))
    where = ("gender=female", "age>=18", "timestamp>=2025-03-04", "contact!=p7", "user_id!=9", "income<98765")
    assert read(rows, where=where).facts.filters == [
        *where[:3],
        *(f"a condition on {name}" for name in ("contact", "user_id", "income")),
    ]


def test_a_runs_views_can_be_cleaned_again(log, audit):
    run = audit(abroad(log, lambda time, zone: time.dt.to_string(f"{TEXT}%:z")).drop("zone"))
    reading = Reading.of_run(run.dataset("views"), run.sample_profiles, run.audit.source)
    again = Partitions.read(reading, SessionConfig(), LocalEngine(), Scratch(), 1, 10**6).sample(10**6)
    assert again.views.equals(run.views.select(again.views.columns)) and again.profiles.equals(run.sample_profiles)
    assert again.facts.model_dump(exclude={"notes"}) == run.audit.source.model_dump(exclude={"notes"})
