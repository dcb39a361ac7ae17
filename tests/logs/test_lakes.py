"""Delta Lake tables give their current rows, and tables whose dead files cannot be told apart are refused."""

import base64
import json
import shutil
import string
import struct

import polars as pl
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal

from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import Reading
from tests.support import read_log

ROWS = pl.DataFrame(
    {
        "user_id": ["a", "b", "c"] * 12,
        "video_id": range(36),
        "timestamp": range(1_710_000_000, 1_710_003_600, 100),
        "watch_seconds": 9.5,
        "duration_seconds": 30.0,
        "surface": ["for you/50%"] * 24 + [None] * 12,
    }
)


def assert_reads_as(source, rows, **settings):
    found, expected = (read_log(log, ReadConfig(**settings)).views.sort("timestamp") for log in (source, rows))
    assert_frame_equal(found, expected)


def fingerprint(source):
    return Reading.of(source, ReadConfig()).hashed().fingerprint


def actions(table):
    return [json.loads(line) for line in (table / "_delta_log" / f"{0:020}.json").read_text().splitlines()]


def commit(table, *changes):
    (table / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, changes)))


@pytest.mark.parametrize("mapping", [{}, {"delta.columnMapping.mode": "name"}])
def test_deleted_users_stay_deleted_however_the_table_is_reached(tmp_path, mapping):
    table = tmp_path / "my views #1%20ü"
    nested = ROWS.select(pl.struct(id="user_id").alias("user"), pl.exclude("user_id"))
    write_deltalake(table, nested.to_arrow(), partition_by=["surface"], configuration=mapping)
    before = fingerprint(table)
    DeltaTable(table).delete("video_id % 3 = 1")
    assert fingerprint(table) != before
    for source in (table, tmp_path, table.as_uri(), tmp_path / "my*", table / "*", tmp_path / "**" / "*.parquet"):
        assert_reads_as(source, ROWS.filter(pl.col.user_id != "b"))


def test_one_partition_of_a_table_has_no_deleted_rows(tmp_path):
    write_deltalake(tmp_path, ROWS.with_columns(day=1).to_arrow(), partition_by=["day"])
    DeltaTable(tmp_path).delete("user_id = 'b'")
    assert_reads_as(tmp_path / "day=1", ROWS.filter(pl.col.user_id != "b"))


def test_a_column_that_was_added_later_is_blank_in_the_older_files(tmp_path):
    write_deltalake(tmp_path, ROWS[24:].drop("surface").to_arrow())
    write_deltalake(tmp_path, ROWS[:24].to_arrow(), mode="append", schema_mode="merge")
    assert_reads_as(tmp_path, ROWS, columns={"surface": "surface"})


def test_a_table_of_users_gives_their_current_values(tmp_path):
    users = pl.DataFrame({"user_id": ["a", "b", "c"], "age": 15, "plan": ["free", "paid", "free"]})
    write_deltalake(tmp_path / "users", users.to_arrow(), partition_by=["plan"])
    DeltaTable(tmp_path / "users").update({"age": "16"})
    ROWS.write_csv(tmp_path / "log.csv")
    profiles = read_log(tmp_path, ReadConfig(users=tmp_path / "users")).profiles
    assert profiles.select("age", "plan").rows() == [(16, "free"), (16, "paid"), (16, "free")]


def test_a_deletion_vector_removes_its_rows_and_changes_the_fingerprint(tmp_path, monkeypatch):
    write_deltalake(tmp_path, ROWS.to_arrow(), configuration={"delta.enableDeletionVectors": "true"})
    add = next(action["add"] for action in actions(tmp_path) if "add" in action)
    pyarrow.parquet.write_table(ROWS.to_arrow(), tmp_path / add["path"], row_group_size=7)
    monkeypatch.setattr("addictsim.logs.read.formats.CHUNK_ROWS", 5)
    before, gone = fingerprint(tmp_path), [1, 4, 7, 8, 22]
    # The library writes none, so this is the protocol's inline form: a roaring bitmap in Z85.
    bitmap = struct.pack("<IQIIIHHI5H", 1681511377, 1, 0, 12346, 1, 0, len(gone) - 1, 16, *gone)
    digits = (string.digits + string.ascii_uppercase + string.ascii_lowercase).encode()
    z85 = bytes.maketrans(digits + b"!#$%&()*+-;<=>?@^_`{|}~", digits.swapcase() + b".-:+=^!/*?&<>()[]{}@%$#")
    inline = base64.b85encode(bitmap, pad=True).translate(z85).decode()
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": len(bitmap), "cardinality": len(gone)}
    commit(tmp_path, {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}})
    assert_reads_as(tmp_path, ROWS.filter(~pl.col.video_id.is_in(gone)))
    assert fingerprint(tmp_path) != before


@pytest.mark.parametrize("fault", ["lacks some of its files", "shallow clone", "log is damaged"])
def test_a_table_that_is_not_whole_is_refused(tmp_path, fault):
    write_deltalake(tmp_path, ROWS.to_arrow(), partition_by=["user_id"])
    add = next(action["add"] for action in actions(tmp_path) if "add" in action)
    if fault == "shallow clone":
        commit(tmp_path, {"add": add | {"path": (tmp_path.parent / "other.parquet").as_uri()}})
    elif fault == "log is damaged":
        (tmp_path / "_delta_log" / f"{0:020}.json").write_text('{"add": {"pa')
    else:
        shutil.rmtree(tmp_path / "user_id=b")
    with pytest.raises(InputError, match=fault):
        read_log(tmp_path, ReadConfig())


@pytest.mark.parametrize(("kind", "mark"), [("Iceberg", "metadata/v2.metadata.json"), ("Hudi", ".hoodie/1.commit")])
def test_iceberg_and_hudi_are_refused(tmp_path, kind, mark):
    ROWS.write_parquet(tmp_path / "views" / "data" / "0.parquet", mkdir=True)
    (tmp_path / "views" / mark).parent.mkdir()
    if kind == "Iceberg":
        assert_reads_as(tmp_path, ROWS)  # a folder named metadata is not enough
    (tmp_path / "views" / mark).write_text("{}")
    for source in (tmp_path, tmp_path / "views", tmp_path / "views" / "data", tmp_path / "*" / "data" / "*"):
        with pytest.raises(InputError, match=f"views is an Apache {kind} table.*read_{kind.lower()}"):
            read_log(source, ReadConfig())
