"""Own logs: the table of views, the account of rows, side tables, filters and profiles."""

from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import Reading
from tests.support import read_log

START = 1_709_280_000  # 2024-03-01 08:00 UTC
ROWS = pl.DataFrame(
    {
        "user_id": ["7", "007", "7123456789012345679"] * 6,
        "video_id": [f"v{i % 7}" for i in range(18)],
        "timestamp": [START + 7200 * i for i in range(18)],
        "watch_seconds": [1.5 * i for i in range(18)],
        "duration_seconds": [20.0] * 18,
    }
)


def read(source, **options):
    return read_log(source, ReadConfig(**{"min_views": 1, **options}))


def fingerprint(source, config):
    return Reading.of(source, config).hashed().fingerprint


def test_views_follow_the_contract_in_file_order():
    log = read(ROWS)
    assert log.views.schema == {
        **{"user": pl.Int32, "video": pl.Int32, "user_id": pl.String, "video_id": pl.String},
        **{"timestamp": pl.Datetime("us", "UTC"), "watch_seconds": pl.Float64, "duration_seconds": pl.Float64},
        "click": pl.Boolean,
    }
    assert log.views["user_id"].to_list() == ROWS["user_id"].to_list()
    assert log.views["user"].head(3).to_list() == [1, 0, 2]
    assert log.profiles["user_id"].to_list() == ["007", "7", "7123456789012345679"]
    assert log.views["timestamp"][0] == datetime(2024, 3, 1, 8, tzinfo=UTC)
    assert log.views["click"].to_list() == [False] * 5 + [True] * 13
    assert log.facts.click_derived and not log.facts.relative_clock and not log.facts.synthetic


def test_each_dropped_row_has_its_reason(tmp_path):
    path = tmp_path / "log.csv"
    faulty = [
        *(",,,,", f",v1,{START},3,20", f"7,NULL,{START},3,20", "7,v1,,3,20", "7,v1,soon,3,20"),
        *(f"7,v1,{START + 1},,20", f"7,v1,{START + 2},long,20", f"7,v1,{START + 3},-1,20"),
        *(f"7,v1,{START + 4},2147483647,20", f"7,v1,{START + 5},3,short", "7,v1", "7,v1,1970-01-01 00:00:00,3,20"),
        *(f"7,v0,{START},0.0,20.0", f"7,v0,{START},9,20", f"new,v0,{START},9,20"),
    ]
    path.write_text(ROWS.write_csv() + "\n".join(faulty) + "\n")
    log = read(path, min_views=5)
    assert log.facts.dropped == dict.fromkeys(
        (
            *("blank row", "no user_id", "no video_id", "no timestamp", "an unreadable timestamp", "no watch time"),
            *("an unreadable watch time", "a negative watch time", "a watch time over a day", "an unreadable duration"),
            *("wrong number of fields", "an implausible timestamp", "exact duplicate", "repeats user, video and time"),
            "user has fewer than 5 views",
        ),
        1,
    )
    assert_frame_equal(log.views, read(ROWS).views)


cells = st.sampled_from([None, "", "NULL", "x", "-3", "0", "12", "12.5", "1e400", " 9 ", "0:41", "２"])
times = st.sampled_from([None, "?", "2024-03-01 10:00", "2024-02-30 10:00", str(START), str(START * 1000 + 1), "5"])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(cells, cells, times, cells, cells), max_size=8), st.integers(1, 6))
def test_every_row_is_accounted_for(extra, min_views):
    rows = pl.concat([ROWS.cast(pl.String), pl.DataFrame(extra, dict.fromkeys(ROWS.columns, pl.String), orient="row")])
    log = read(rows, min_views=min_views)
    assert log.facts.rows_read == len(rows) == len(log.views) + sum(log.facts.dropped.values())
    assert log.views["watch_seconds"].is_between(0, 86_400).sum() == len(log.views)
    assert (log.views["duration_seconds"] > 0).all()
    assert log.profiles["user_id"].gather(log.views["user"]).equals(log.views["user_id"])
    assert log.views["video"].equals(log.views["video_id"].rank("dense") - 1)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.floats(3, 100), min_size=24, max_size=24))
def test_watch_times_decide_neither_which_rows_are_kept_nor_their_order(watch):
    rows = pl.concat([ROWS, ROWS.head(6)]).with_columns(watch_seconds=pl.Series(watch))
    views = read(rows).views
    assert_frame_equal(views.drop("watch_seconds", "click"), read(ROWS).views.drop("watch_seconds", "click"))
    assert views["watch_seconds"].to_list() == watch[:18]


def test_pandas_and_arrow_give_the_same_log():
    frame = ROWS.to_pandas().astype({"video_id": "category"})
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], unit="s", utc=True).dt.tz_convert("+05:30")
    frame["watch_seconds"] = pd.to_timedelta(frame["watch_seconds"], unit="s")
    for source in (frame.set_index("user_id"), ROWS.to_arrow()):
        assert_frame_equal(read(source).views, read(ROWS).views)


def test_age_bands_start_at_their_first_year():
    frame = ROWS.to_pandas().assign(age=pd.cut([15, 18, 40] * 6, [0, 17, 29, 99]))
    assert read(frame).profiles["age"].to_list() == [18, 17, 30]


def test_columns_are_mapped_with_units():
    rows = ROWS.select(
        "video_id",
        pl.col.user_id.alias("Member No"),
        day=pl.from_epoch("timestamp").dt.date(),
        clock=pl.from_epoch("timestamp").dt.time(),
        played=pl.col.watch_seconds * 1000,
        length_ms=pl.col.duration_seconds * 1000,
    )
    columns = {"user_id": "Member No", "timestamp": "day+clock"}
    columns |= {"watch_seconds": "played:ms", "duration_seconds": "length_ms"}
    assert_frame_equal(read(rows, columns=columns).views, read(ROWS).views)


def test_a_relative_clock_is_flagged():
    log = read(ROWS.with_columns(pl.col.timestamp - START), columns={"timestamp": "timestamp:s"})
    assert log.facts.relative_clock and len(log.views) == 18


def test_optional_columns_are_typed():
    rows = ROWS.with_columns(
        click=pl.Series(["True", "no", None] * 6),
        click_score=pl.Series([0.25] * 17 + [None]),
        category=pl.Series([[3, 4]] * 18),
        duration_seconds=pl.Series([0, 20] * 9),
        randomised=pl.Series([1, 0, None] * 6),
        title=None,
        synthetic=True,
    )
    log = read(rows)
    assert log.views.select("duration_seconds", "click", "click_score", "category", "randomised").rows()[:3] == [
        (None, True, 0.25, "3", True),
        (20.0, False, 0.25, "3", False),
        (None, False, 0.25, "3", False),
    ]
    assert log.facts.synthetic and "title" not in log.views.columns
    assert log.facts.dropped == {"no click score from 0 to 1": 1}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS.rename({"watch_seconds": "watch_time"}), {}, "--column watch_seconds=watch_time.*--watch-from-gaps"),
        (ROWS.drop("duration_seconds"), {}, "duration_seconds=none"),
        (ROWS, {"columns": {"click": "tapped"}}, "no column tapped"),
        (ROWS, {"columns": {"watch": "x"}}, "must be one of"),
        (ROWS, {"columns": {"watch_seconds": "watch_seconds:days"}}, "unit must be"),
        (ROWS, {"columns": {"timestamp": "timestamp:ms"}}, "Unix times, but not in ms"),
        (ROWS, {"columns": {"watch_seconds": "watch_seconds:ms"}}, "implausible"),
        (ROWS, {"timezone": "Mars/Olympus"}, "--timezone"),
        (ROWS, {"encoding": "runes"}, "--encoding"),
        (ROWS, {"profile": ("plan",)}, "--profile plan"),
        (ROWS, {"min_views": 7}, "too thin.*--min-views"),
        (ROWS, {"where": ("plan=free",)}, "no column plan"),
        (ROWS, {"where": ("video_id",)}, "not understood"),
        (ROWS, {"where": ("video_id=v1 and user_id=7",)}, "one condition a flag"),
        (ROWS, {"where": ("video_id=v1'; DROP TABLE x",)}, "No row is left"),
        (ROWS, {"where": ("timestamp>=soon",)}, "cannot be compared"),
        (ROWS.clear(), {}, "no rows"),
        (ROWS.with_columns(pl.col("^.*_seconds$") * 1000), {}, "watch_seconds:ms.*duration_seconds:ms"),
        (ROWS.with_columns(pl.col.watch_seconds * 50), {}, "times the duration"),
        (ROWS.with_columns(pl.col.timestamp - START), {}, "Give their unit"),
        (ROWS.with_columns(timestamp=0), {"columns": {"timestamp": "timestamp:s"}}, "implausible timestamp"),
        (ROWS.with_columns(pl.from_epoch("timestamp").dt.date()), {}, "no time of day"),
        (ROWS.with_columns(watch_seconds=pl.format("#{}", "user_id")), {}, "mostly unusable: 18 of its 18"),
        (ROWS.with_columns(click_score=pl.col.watch_seconds / 20), {}, "outside 0 to 1"),
        (ROWS.with_columns(user_id=pl.lit("7.12346E+18")), {}, "rounded"),
        (ROWS.with_columns(pl.col.user_id.cast(pl.Float64)), {}, "rounded"),
        (ROWS.with_columns(pl.col.timestamp.cast(pl.Float32)), {}, "32-bit"),
        ([1, 2], {}, "must be a path or a Polars, pandas or Arrow table, and is a list"),
    ],
)
def test_a_mistake_gets_one_line_with_cause_and_fix(rows, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(rows, **options)
    assert "\n" not in str(caught.value) and "7123456789" not in str(caught.value)


def test_trust_units_accepts_long_content():
    assert read(ROWS.with_columns(pl.col("^.*_seconds$") * 400), trust_units=True).views["watch_seconds"][1] == 600


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (("user_id=007",), [1, 4, 7, 10, 13, 16]),
        (("video_id in v0, 'v1'", "watch_seconds > 10"), [7, 8, 14, 15]),
        (("timestamp<=2024-03-01",), [0, 1, 2, 3]),
        (("timestamp>=2024-03-03 00:00",), [16, 17]),
        (("Kind!=ad", "age<18"), [2, 5, 8, 11, 14, 17]),
        (("kind not in (ad,clip)", "watch_seconds<7"), [2]),
    ],
)
def test_where_selects_in_the_users_time_zone(where, rows):
    labelled = ROWS.with_columns(kind=pl.Series(["ad", "clip", None] * 6), age=pl.Series(["30", "20", "13-17"] * 6))
    log = read(labelled, where=where, timezone="UTC+8")
    assert log.views["watch_seconds"].to_list() == [1.5 * row for row in rows]
    assert log.facts.dropped == {"not selected by --where": 18 - len(rows)}


def test_a_narrow_filter_does_not_make_a_log_unusable():
    rows = ROWS.with_columns(timestamp=pl.when(pl.col.watch_seconds > 5).then("timestamp"))
    assert len(read(rows, where=("video_id=v4",)).views) == 2


def test_gaps_end_at_the_next_event_even_if_it_is_not_selected():
    events = pl.DataFrame(
        {
            "user_id": [1, 1, 2, 1, 1, 1, 1],
            "video_id": ["b", "a", "a", "tied", "ad", "c", "d"],
            "timestamp": [START + second for second in (12, 0, 3, 20, 20, 25, 9000)],
        }
    )
    log = read(events, watch_from_gaps=True, where=("video_id!=ad",))
    assert log.views.select("video_id", "watch_seconds", "duration_seconds").rows() == [("b", 8, None), ("a", 12, None)]
    assert log.facts.watch_from_gaps
    assert list(log.facts.dropped.values()) == [3, 1, 1]


def test_profiles_are_found_by_name_and_by_being_constant():
    rows = ROWS.with_columns(
        sex=pl.Series(["F", "M", "N/A"] * 6),
        age=pl.Series(["under 18", "25-34", "-1"] * 6),
        region=pl.Series(["NA", "EU", "NA"] * 6),
        email=pl.format("{}@example.org", "user_id"),
        device=pl.Series(["phone", "tablet"] * 9),
        likes=pl.int_range(18),
    )
    assert read(rows, columns={"gender": "sex"}, profile=("device",)).profiles.to_dict(as_series=False) == {
        "user_id": ["007", "7", "7123456789012345679"],
        "device": ["tablet", "phone", "phone"],
        "gender": ["M", "F", None],
        "age": [25.0, 17.0, None],
        "region": ["EU", "NA", "NA"],
    }


def test_side_tables_are_joined_counted_and_hashed(tmp_path):
    ROWS.drop("duration_seconds").write_parquet(tmp_path / "log.parquet")
    users, videos = tmp_path / "users.csv", tmp_path / "videos.csv"
    users.write_text("user_id,income,plan\n007,1200,free\n7,900.5,None\n7,1,paid\n8,3,paid\n")
    videos.write_text("id;len;category\nv0;7001;news\nv1;30000;food\n")
    config = ReadConfig(users=users, videos=videos, columns={"duration_seconds": "len:ms"})
    log = read_log(tmp_path, config)
    assert log.views.select("duration_seconds", "category").rows()[:3] == [(7.001, "news"), (30, "food"), (None, None)]
    assert log.profiles.drop("user_id").rows() == [(1200, "free"), (900.5, "None"), (None, None)]
    assert [(join.table, join.views_joined) for join in log.facts.joins] == [("--users", 12), ("--videos", 6)]
    assert ReadConfig.model_validate_json(config.model_dump_json()) == config

    before = fingerprint(tmp_path, config)
    users.write_text("user_id,plan\n0007,free\n")
    assert fingerprint(tmp_path, config) != before
    with pytest.raises(InputError, match=r"No user_id of the log is in users\.csv"):
        read_log(tmp_path, config)


def test_a_frames_fingerprint_follows_its_content_and_order():
    prints = [fingerprint(rows, ReadConfig()) for rows in (ROWS, ROWS.to_pandas(), ROWS.reverse(), ROWS.head(17))]
    assert prints[0] == prints[1] and len(set(prints)) == 3
