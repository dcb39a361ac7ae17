import os
import pickle

import polars as pl
import pytest

from addictsim.basics import in_threads
from addictsim.store.filesystem import StoragePath


def put(storage, name, content):
    with storage.create(name) as stream:
        stream.write(content)


def test_files_are_listed_read_and_removed(place):
    storage = pickle.loads(pickle.dumps(StoragePath(place)))
    assert storage.names() == [] and storage.read("b") is None
    storage.clear()
    for name in ("b.gz", "a", "inner/c"):
        put(storage, name, b"0123456789")
    assert storage.names() == ["a", "b.gz"] and (storage / "inner").names() == ["c"]
    with storage.open("b.gz") as file:
        file.seek(7)
        assert file.read() == b"789"
    storage.remove("a")
    storage.remove("a")
    assert storage.sizes() == {"b.gz": 10, "inner/c": 10}
    storage.clear()
    assert storage.sizes() == {}


def test_a_file_appears_whole_or_not_at_all(place):
    storage = StoragePath(place)
    put(storage, "old", b"earlier")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), storage.create(name) as stream:
            stream.write(os.urandom(11 << 20))  # more than S3 takes in one request
            assert storage.names() == ["old"]
            raise KeyboardInterrupt
    assert [entry.base_name for entry in storage.entries()] == ["old"] and storage.read("old") == b"earlier"


def test_racing_attempts_leave_one_whole_file(place):
    storage, versions = StoragePath(place), [bytes([k]) * (200_000 + k) for k in range(8)]
    list(in_threads(lambda content: put(storage, "part", content), versions, threads=8))
    assert storage.read("part") in versions and len(storage.entries()) == 1


def test_a_dataset_is_a_file_or_its_parts_in_order(place):
    storage = StoragePath(place)
    for name, value in (("many.parquet/part-1.parquet", 1), ("many.parquet/part-0.parquet", 0), ("one.parquet", 7)):
        with storage.create(name) as stream:
            pl.DataFrame({"x": [value]}).write_parquet(stream)
    put(storage, "many.parquet/.partial-left", b"half")
    assert storage.dataset("many.parquet").to_table()["x"].to_pylist() == [0, 1]
    assert storage.dataset("one.parquet").to_table()["x"].to_pylist() == [7]
