"""A shuffle through files. Tasks are plain functions of what is on a shelf, so one that dies can simply be run again.

A writer leaves one Arrow file with a record batch for each bucket. A reader takes its own batch from every file.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from addictsim.basics import Array
from addictsim.store.filesystem import StoragePath


def scatter(shelf: StoragePath, name: str, rows: pl.DataFrame, bucket: Array, buckets: int) -> Array:
    """Write the rows by bucket, in their order within each. Returns each bucket's number of rows."""
    counts = np.bincount(bucket, minlength=buckets)
    # NumPy sorts 16-bit keys by counting.
    ordered = rows[np.argsort(bucket.astype(np.uint16), kind="stable")] if buckets > 1 else rows
    _write(shelf, name, ordered, np.append(0, counts.cumsum()))
    return counts


def gather(shelf: StoragePath, names: Sequence[str], bucket: int) -> Iterator[pl.DataFrame]:
    """One bucket's rows in the order of the files: a table for each run of files whose columns are alike."""
    batches = (_read(shelf, name, bucket) for name in names)
    for _, alike in groupby(batches, lambda batch: batch.schema):
        yield pl.DataFrame(pa.Table.from_batches(list(alike))).rechunk()


def put(shelf: StoragePath, name: str, rows: pl.DataFrame) -> None:
    _write(shelf, name, rows, np.array([0, len(rows)]))


def get(shelf: StoragePath, name: str) -> pl.DataFrame:
    return pl.DataFrame(_read(shelf, name, 0))


def _write(shelf: StoragePath, name: str, rows: pl.DataFrame, bounds: Array) -> None:
    # A slice of Polars' own strings would carry the whole column's text with it.
    strings = pl.CompatLevel.oldest() if len(bounds) > 2 else pl.CompatLevel.newest()
    table = rows.rechunk().to_arrow(compat_level=strings)
    whole = pa.RecordBatch.from_arrays([column.chunk(0) for column in table.columns], schema=table.schema)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with shelf.create(name) as stream, pa.ipc.new_file(stream, table.schema, options=options) as writer:
        for start, end in pairwise(bounds.tolist()):
            writer.write_batch(whole.slice(start, end - start))


def _read(shelf: StoragePath, name: str, index: int) -> pa.RecordBatch:
    with shelf.open(name) as stream:
        return pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(index)
