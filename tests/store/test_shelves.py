import os
import pickle

import polars as pl
import pytest

from addictsim.basics import in_threads
from addictsim.store.shelves import Shelf


def put(shelf, name, content):
    with shelf.create(name) as stream:
        stream.write(content)


def test_files_are_listed_read_and_removed(place):
    shelf = pickle.loads(pickle.dumps(Shelf(place)))
    assert shelf.names() == [] and shelf.read("b") is None
    shelf.clear()
    for name in ("b.gz", "a", "inner/c"):
        put(shelf, name, b"0123456789")
    assert shelf.names() == ["a", "b.gz"] and (shelf / "inner").names() == ["c"]
    with shelf.open("b.gz") as file:
        file.seek(7)
        assert file.read() == b"789"
    shelf.remove("a")
    shelf.remove("a")
    assert shelf.sizes() == {"b.gz": 10, "inner/c": 10}
    shelf.clear()
    assert shelf.sizes() == {}


def test_a_file_appears_whole_or_not_at_all(place):
    shelf = Shelf(place)
    put(shelf, "old", b"earlier")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), shelf.create(name) as stream:
            stream.write(os.urandom(11 << 20))  # more than S3 takes in one request
            assert shelf.names() == ["old"]
            raise KeyboardInterrupt
    assert [entry.base_name for entry in shelf.entries()] == ["old"] and shelf.read("old") == b"earlier"


def test_racing_attempts_leave_one_whole_file(place):
    shelf, versions = Shelf(place), [bytes([k]) * (200_000 + k) for k in range(8)]
    list(in_threads(lambda content: put(shelf, "part", content), versions, threads=8))
    assert shelf.read("part") in versions and len(shelf.entries()) == 1


def test_a_dataset_is_a_file_or_its_parts_in_order(place):
    shelf = Shelf(place)
    for name, value in (("many.parquet/part-1.parquet", 1), ("many.parquet/part-0.parquet", 0), ("one.parquet", 7)):
        with shelf.create(name) as stream:
            pl.DataFrame({"x": [value]}).write_parquet(stream)
    put(shelf, "many.parquet/.partial-left", b"half")
    assert shelf.dataset("many.parquet").to_table()["x"].to_pylist() == [0, 1]
    assert shelf.dataset("one.parquet").to_table()["x"].to_pylist() == [7]
