"""One log, saved in many ways, is read alike or refused."""

import gzip
import json
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import addictsim
from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig, Source, formats
from addictsim.logs.read.reading import Reading
from addictsim.logs.read.times import as_instants
from addictsim.logs.read.values import as_ids, as_numbers, as_seconds, decimal_mark
from tests.support import read_log

ROWS = pl.DataFrame(
    {
        "user_id": [7123456789012345678, 7123456789012345679] * 6,
        "video_id": range(12),
        "timestamp": [datetime(2024, 3, 8, 9) + timedelta(hours=13 * i, seconds=i) for i in range(12)],
        "watch_seconds": [2.25 * i for i in range(12)],
        "duration_seconds": [30.5] * 12,
        "title": ['狗, "live"', "two\nlines; more", "plain"] * 4,
    }
)
CSV = ROWS.write_csv()
VIEWS = read_log(ROWS, ReadConfig()).views
RECORDS = json.loads(ROWS.write_json())
LENGTHS = ROWS.with_columns((pl.col(pl.Float64) * 1000).cast(pl.Int64).cast(pl.Duration("ms")))
SAVED = {
    "plain.csv": CSV.encode(),
    "bom.CSV": CSV.encode("utf-8-sig"),
    "crlf.csv": ROWS.write_csv(line_terminator="\r\n").encode(),
    "cr.csv": ROWS.write_csv(line_terminator="\r").encode(),
    "tabs.txt": ROWS.write_csv(separator="\t").encode(),
    "german.csv": ROWS.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S").encode(),
    "american.csv": ROWS.write_csv(datetime_format="%-m/%-d/%y %-I:%M:%S %p").encode(),
    "exponents.csv": ROWS.write_csv(float_scientific=True).encode(),
    "titles.csv": ("Weekly export,,,,,\n\nBy: analytics,,,,,\n" + CSV + "Total,,,148.5,,\n").encode(),
    "words.csv": ROWS.rename(lambda name: name.replace("_", " ").title()).write_csv().encode(),
    "indexed.csv": ROWS.to_pandas().to_csv().encode(),
    "typed.csv": ROWS.rename(lambda name: name + (":token" if "_id" in name else ":float")).write_csv().encode(),
    "pandas-lengths.csv": LENGTHS.to_pandas().to_csv().encode(),
    "iso-lengths.csv": LENGTHS.with_columns(pl.col(pl.Duration).dt.to_string("iso")).write_csv().encode(),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": "\n".join(json.dumps(record | {"rating": float("nan")}) for record in RECORDS).encode(),
    "nested.ndjson": ROWS.select(pl.struct(id="user_id").alias("user"), pl.exclude("user_id")).write_ndjson().encode(),
    "array.json": json.dumps(RECORDS, indent=2).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_log_saved_another_way_reads_the_same(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert_frame_equal(read_log(tmp_path / name, ReadConfig()).views, VIEWS)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_another_encoding_is_asked_for(tmp_path, encoding):
    (tmp_path / "log.csv").write_bytes(CSV.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read_log(tmp_path, ReadConfig())
    assert_frame_equal(read_log(tmp_path, ReadConfig(encoding=encoding)).views, VIEWS)


def test_parts_in_any_format_are_read_in_their_numbered_order(tmp_path):
    ROWS[:4].write_parquet(tmp_path / "part-2.parquet")
    ROWS[4:8].select(reversed(ROWS.columns)).write_csv(tmp_path / "part-10.csv")
    ROWS[8:].write_ndjson(tmp_path / "part-11.jsonl")
    ROWS.clear().write_csv(tmp_path / "part-12.csv")
    (tmp_path / "part.truth.json").write_text(json.dumps(RECORDS[0]))
    (tmp_path / "about.json").write_text('{\n  "rows": 12\n}')
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "run.json").write_text("{}")
    ROWS.write_parquet(tmp_path / "out" / "views.parquet")
    for source in (tmp_path / "part*", tmp_path.as_uri(), tmp_path):
        log = read_log(source, ReadConfig())
        assert_frame_equal(log.views, VIEWS)
        assert log.facts.rows_read == 12
    assert log.facts.notes[-1].endswith("no part of this log: 1.")


def test_what_the_product_wrote_beside_a_log_is_passed_over(tmp_path, own_run):
    folder = tmp_path / "logs"
    folder.mkdir()
    addictsim.generate(folder / "log.csv", users=10)
    expected = read_log(folder / "log.csv", ReadConfig()).views
    exported = addictsim.export(own_run, folder / "march").path
    addictsim.whatif(own_run, export_feeds=folder / "feeds.csv", sessions=20, quiet=True)
    addictsim.compare([own_run, shutil.copytree(own_run.path, folder / "run")], folder / "comparison.html")
    for source in (folder, folder / "*", folder / "**" / "*.*"):
        assert_frame_equal(read_log(source, ReadConfig()).views, expected)
    (folder / "log.csv").rename(exported / "log.csv")
    assert_frame_equal(read_log(exported, ReadConfig()).views, expected)


def test_hive_text_is_read_and_its_missing_header_is_named(tmp_path):
    rows = ROWS.with_columns(title=pl.Series(['"a, b, c, d, e, f, g', None, "plain"] * 4))
    hive = {"separator": "\x01", "null_value": "\\N", "quote_style": "never"}
    rows.write_csv(tmp_path / "000000_0", **hive)
    assert_frame_equal(read_log(tmp_path, ReadConfig()).views, read_log(rows, ReadConfig()).views)
    rows.write_csv(tmp_path / "000000_0", include_header=False, **hive)
    with pytest.raises(InputError, match=r"no header row.*Hive"):
        read_log(tmp_path, ReadConfig())


@pytest.mark.parametrize("item", ["item_id", "item_id:token"])
def test_recbole_files_are_read_with_or_without_their_types(tmp_path, item):
    names = {"user_id": "user_id:token", "video_id": "item_id:token", "timestamp": "timestamp:float"}
    ROWS.drop("title").rename(names).write_csv(tmp_path / "ml.inter", separator="\t")
    ROWS.select("video_id", "title").rename({"video_id": "item_id:token", "title": "title:token_seq"}).write_csv(
        tmp_path / "ml.item", separator="\t"
    )
    config = ReadConfig(columns={"video_id": item}, videos=tmp_path / "ml.item")
    assert_frame_equal(read_log(tmp_path, config).views, VIEWS)


@pytest.mark.parametrize("writer", ["spark", "nested", "pandas with a zone", "pandas without"])
def test_int96_times_are_utc_unless_their_writer_says_otherwise(tmp_path, writer):
    config, path = ReadConfig(timezone="Asia/Tokyo", columns={"timestamp": "event.at"}), tmp_path / "log.parquet"
    rows = ROWS.rename({"timestamp": "event_at"})
    if writer != "pandas without":
        rows = rows.with_columns(pl.col.event_at.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"))
    expected = read_log(rows, config).views
    # In nanoseconds this year would wrap round to 2024.
    rows = pl.concat(
        [rows, rows[:1].with_columns(pl.col.event_at.dt.replace(year=2609), video_id=pl.col.video_id + 99)]
    )
    if writer.startswith("pandas"):
        rows.to_pandas().to_parquet(path, use_deprecated_int96_timestamps=True)
    else:
        rows = rows.with_columns(event=pl.struct(at="event_at")).drop("event_at") if writer == "nested" else rows
        pyarrow.parquet.write_table(rows.to_arrow(), path, use_deprecated_int96_timestamps=True, store_schema=False)
    log = read_log(path, config)
    assert_frame_equal(log.views, expected)
    assert log.facts.dropped == {"an implausible timestamp": 1}


def test_a_partitions_folder_gives_its_column(tmp_path):
    ROWS.with_columns(surface=pl.Series(["feed"] * 10 + ["search"] * 2)).to_pandas().to_parquet(
        tmp_path, partition_cols=["surface"]
    )
    for source in (tmp_path, tmp_path / "**" / "*.parquet"):
        assert read_log(source, ReadConfig()).views["surface"].to_list() == ["feed"] * 10 + ["search"] * 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", CSV[:-20].encode(), "cut short"),
        ("b.csv.gz", gzip.compress(CSV.encode())[:-30], "cannot be read"),
        ("b.parquet", b"PAR1" + bytes(100), "cannot be read"),
        ("b.jsonl", ROWS.write_ndjson()[:-20].encode(), "cannot be read"),
        ("b.csv", ROWS.write_csv(include_header=False).encode(), "no header"),
        ("b.csv", ROWS.drop("watch_seconds").write_csv().encode(), "no column watch_seconds"),
        ("b.csv", CSV.replace("title", "User ID").encode(), "two different columns"),
        ("b.csv", ROWS.with_columns(title=1).write_csv().replace(",1\n", ',"1\n', 1).encode(), "never closed"),
        ("b.csv", b"PK\x03\x04", "workbook"),
    ],
)
def test_one_damaged_part_stops_the_read(tmp_path, name, content, message):
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}") as caught:
        read_log(tmp_path, ReadConfig())
    assert "71234" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    for source in (tmp_path / "log.csv", tmp_path / "none" / "*.csv", tmp_path):
        with pytest.raises(InputError, match="No file was found"):
            read_log(source, ReadConfig())


def test_a_log_past_the_limit_is_refused_from_its_headers(tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text(CSV)
    monkeypatch.setattr("addictsim.logs.read.reading.MAX_ROWS", 3)
    with pytest.raises(InputError, match="shorter period"):
        read_log(tmp_path, ReadConfig())


LAYOUTS = [
    *("%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %H:%M:%S", "%d %B %Y, %H:%M:%S", "%b %d, %Y at %I:%M:%S %p"),
    *("%a, %d-%b-%y %H:%M:%S", "%Y年%m月%d日 %H:%M:%S", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%d-%m-%y %H:%M:%S"),
]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1_000_000_000, 1_990_000_000))
def test_every_spelling_of_a_time_gives_the_same_instant(second):
    instant = datetime.fromtimestamp(second, UTC)
    local = (instant + timedelta(hours=5, minutes=30)).replace(tzinfo=None)
    west = instant - timedelta(hours=3, minutes=30)
    spellings = [
        *(local.strftime(layout) for layout in LAYOUTS),
        *(instant.strftime("%FT%TZ"), instant.strftime("%F %T UTC"), west.strftime("%F %T -03:30")),
        *(local, instant, second, float(second), second * 10**3, second * 10**6, str(second * 10**9), f"{second}.000"),
    ]
    config = ReadConfig(timezone="Asia/Kolkata", date_order="dmy")
    assert [as_instants(pl.Series([value]), Source("t"), config)[0] for value in spellings] == [instant] * len(
        spellings
    )


def test_units_for_spreadsheet_days_and_utc_text():
    config, noon = ReadConfig(timezone="UTC+8"), datetime(2024, 3, 1, 12, tzinfo=UTC)
    assert as_instants(pl.Series([45352.5]), Source("t", "excel"), config)[0] == noon - timedelta(hours=8)
    assert as_instants(pl.Series(["2024-03-01 12:00"]), Source("t", "utc"), config)[0] == noon


def test_changes_of_the_clock_lose_no_row():
    times = pl.Series(["2024-03-31 02:30:00", "2024-10-27 02:30:00"])
    instants = as_instants(times, Source("t"), ReadConfig(timezone="Europe/Berlin"))
    assert instants.dt.to_string("%R").to_list() == ["01:30", "00:30"]


@pytest.mark.parametrize(
    ("times", "order", "message"),
    [
        (["01/02/2024 10:00", "03/02/2024 10:00"], None, "01/02/2024 is ambiguous.*--date-order dmy or mdy"),
        (["13/02/2024 10:00", "02/14/2024 10:00"], None, "does not fit"),
        (["13/02/2024 10:00"], "mdy", "does not fit mdy"),
        (["1.70928E+12"], None, "spreadsheet"),
    ],
)
def test_doubtful_times_are_refused(times, order, message):
    with pytest.raises(InputError, match=message):
        as_instants(pl.Series(times), Source("t"), ReadConfig(date_order=order))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_are_read_by_their_decimal_mark(cents, marks):
    column = pl.Series([f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents])
    assert as_numbers(column, decimal_mark([column])).to_list() == [value / 100 for value in cents]


@pytest.mark.parametrize("numbers", [["1,234", "850"], ["1.234"] * 20 + ["850"], ["1.5", "1,5"]])
def test_doubtful_numbers_are_refused(numbers):
    with pytest.raises(InputError, match="decimal"):
        decimal_mark([pl.Series(numbers)])


def test_lengths_may_be_written_as_on_a_clock():
    assert as_seconds(pl.Series(["1:05", "1:00:02.5", "9", "1:75"]), 10**9, "point").to_list() == [65, 3602.5, 9, None]


def test_lengths_may_be_written_as_libraries_and_databases_print_them():
    written = {
        15: ["PT15S", "pt15s", "15s", "15 secs", "15000 ms", " 0 days 00:00:15", "0 00:00:15", "+00 00:00:15.000000"],
        12.5: ["P0DT0H0M12.5S", "PT12,5S", "0:12,5", "0 years 0 mons 0 days 0 hours 0 mins 12.5 secs"],
        90: ["PT1.5M", "PT1M30S", "1m30s", "1.5m", "1 min 30 sec", "INTERVAL '0 00:01:30' DAY TO SECOND"],
        86_412: ["P1DT12S", "1 day, 0:00:12"],
        -2: ["-PT2S", "-1 days +23:59:58"],
        None: ["PT", "paused", "1 2 s", "15 apples", "0 days 00:75:00", "9" * 30 + "s", f"PT{'9' * 30}S", None],
    }
    expected = [seconds for seconds, texts in written.items() for _ in texts]
    column = pl.Series([text for texts in written.values() for text in texts])
    assert as_seconds(column, 10**6, "point").to_list() == expected


def test_ids_are_the_same_in_every_type():
    for values in ([10, None, 9], [10.0, float("nan"), 9.0], ["10.0", "", " 9"], ['="10"', "NULL", "9"]):
        ids = as_ids(pl.Series(values), "id")
        assert (ids.names.to_list(), ids.codes.to_list()) == (["10", "9"], [0, None, 1])


@pytest.mark.parametrize(
    "style", [{}, {"line_terminator": "\r\n", "quote_style": "always", "include_bom": True}, {"separator": ";"}, None]
)
@pytest.mark.parametrize("chunk_rows", [3, 40])
def test_a_text_file_is_read_in_stretches_that_lose_no_row(tmp_path, monkeypatch, style, chunk_rows):
    titles = ["plain", 'say "hi", twice', "two\nlines", "a,b,c,d,e,f\n\nmore"]
    rows = pl.DataFrame(
        {
            "title": titles * 100,
            "user_id": [k % 7 for k in range(400)],
            "video_id": range(400),
            "timestamp": [1_709_280_000 + 30 * k for k in range(400)],
            "watch_seconds": 5.5,
            "duration_seconds": 20,
        }
    )
    rows = pl.concat([rows, rows.with_columns(title=pl.lit("plain"), video_id=pl.col.video_id + 400)]).sample(
        800, shuffle=True, seed=1
    )
    path = tmp_path / ("log.jsonl" if style is None else "log.csv")
    path.write_bytes((rows.write_ndjson() if style is None else rows.write_csv(**style)).rstrip().encode())
    expected = read_log(rows, ReadConfig()).views
    monkeypatch.setattr(formats, "CHUNK_ROWS", chunk_rows)
    assert len(Reading.of(path, ReadConfig()).pieces) >= 800 // chunk_rows
    assert read_log(path, ReadConfig()).views.equals(expected)
