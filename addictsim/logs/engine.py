"""The two things that the audit asks of an engine, to map tables and to shuffle their rows, and the in-process one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import polars as pl
import pyarrow as pa
from threadpoolctl import threadpool_limits

from addictsim.basics import Array, in_threads
from addictsim.logs.read.formats import stack
from addictsim.store.filesystem import StoragePath

PART = " part"
"""A column of rows that are to be shuffled: the number of the partition that each goes to."""
PLACE = " place"
"""Another: a number whose size puts them back in order. No column of a log has a name that starts with a space."""

type Reader = Callable[[], Iterable[pl.DataFrame]]
"""Gives some rows, a chunk at a time, on any machine and as often as it is called."""


@dataclass(frozen=True)
class Scratch:
    """Tables that one pass leaves for the next: as Arrow files that all workers see, or without a folder in memory."""

    folder: StoragePath | None = None
    _held: dict[str, list[pl.DataFrame]] = field(default_factory=dict)

    def put(self, name: str, rows: pl.DataFrame, bounds: Sequence[int] | None = None) -> None:
        """The stretches between `bounds` can then be fetched alone."""
        stretches = [(start, end - start) for start, end in pairwise(bounds or [0, len(rows)])]
        if self.folder is None:
            self._held[name] = [rows.slice(*stretch) for stretch in stretches]
            return
        # A slice of Polars' own strings would carry the whole column's text with it.
        table = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest() if bounds else pl.CompatLevel.newest())
        whole = pa.RecordBatch.from_arrays([column.chunk(0) for column in table.columns], schema=table.schema)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with self.folder.create(name) as stream, pa.ipc.new_file(stream, table.schema, options=options) as writer:
            for stretch in stretches:
                writer.write_batch(whole.slice(*stretch))

    def get(self, name: str, stretch: int = 0) -> pl.DataFrame:
        """What was put."""
        if self.folder is None:
            return self._held[name][stretch]
        with self.folder.open(name) as stream:
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            return pl.DataFrame(reader.get_batch(stretch))

    def remove(self, name: str) -> None:
        """Free a table's room."""
        if self.folder is None:
            del self._held[name]
        else:
            self.folder.remove(name)


class Shuffled(Protocol):
    """Rows by partition, in order of `PLACE` and without `PART`."""

    @property
    def sizes(self) -> Array:
        """Each partition's number of rows."""

    def take(self, part: int) -> pl.DataFrame:
        """One partition, in this process."""

    def map[Result](self, function: Callable[[int, pl.DataFrame], Result]) -> Iterable[Result]:
        """Call with each partition that has rows, and give the results in order. The rows are gone afterwards."""


class Engine(Protocol):
    """Where the passes run. A task is a plain function of its rows, so one that dies can be run again."""

    def map[Result](
        self, function: Callable[[int, pl.DataFrame], Result], tables: dict[int, Reader]
    ) -> Iterable[Result]:
        """Call with each table's number and rows, and give the results in order."""

    def shuffle(self, readers: Sequence[Reader], count: int) -> Shuffled:
        """Bring together the rows that have each `PART`, from 0 to `count` - 1."""


@dataclass(frozen=True)
class LocalEngine:
    """Threads of this process. The work is in Arrow, Polars and Numba, which release the interpreter's lock."""

    scratch: Scratch = field(default_factory=Scratch)
    threads: int | None = None

    def map[Result](
        self, function: Callable[[int, pl.DataFrame], Result], tables: dict[int, Reader]
    ) -> Iterable[Result]:
        """See `Engine`."""
        # With a table on every core, BLAS's own threads would only wait for each other.
        with threadpool_limits(1, "blas") if len(tables) > 1 else nullcontext():
            yield from in_threads(lambda part: function(part, stack(list(tables[part]()))), list(tables), self.threads)

    def shuffle(self, readers: Sequence[Reader], count: int) -> Shuffled:
        """Each chunk is stored in order of partition, and a partition takes its stretch of every chunk."""

        def store(number: int) -> dict[str, Array]:
            stored: dict[str, Array] = {}
            for rows in readers[number]():
                name, part = f"shuffle-{number}-{len(stored)}", rows[PART].to_numpy()
                stored[name], rows = np.bincount(part, minlength=count), rows.drop(PART)
                # NumPy sorts 16-bit keys by counting.
                ordered = rows[np.argsort(part.astype(np.uint16), kind="stable")] if count > 1 else rows
                self.scratch.put(name, ordered, [0, *stored[name].cumsum().tolist()])
            return stored

        chunks = {name: n for own in in_threads(store, range(len(readers)), self.threads) for name, n in own.items()}
        return _Stored(self, chunks, sum(chunks.values(), np.zeros(count, np.int64)))


@dataclass(frozen=True)
class _Stored:
    engine: LocalEngine
    chunks: dict[str, Array]
    sizes: Array

    def take(self, part: int) -> pl.DataFrame:
        return stack([self.engine.scratch.get(name, part) for name, n in self.chunks.items() if n[part]]).rechunk()

    def map[Result](self, function: Callable[[int, pl.DataFrame], Result]) -> Iterator[Result]:
        parts = np.flatnonzero(self.sizes).tolist()
        yield from self.engine.map(function, {part: partial(one_table, self.take, part) for part in parts})
        for name in self.chunks:
            self.engine.scratch.remove(name)


def one_table(load: Callable[..., pl.DataFrame], *arguments: object) -> list[pl.DataFrame]:
    """With its arguments bound, a `Reader` of what `load` returns."""
    return [load(*arguments)]
