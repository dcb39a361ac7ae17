"""From a file, glob, folder or DataFrame to a `Log`."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from addictsim.basics import InputError, Mapper, in_threads
from addictsim.logs.conditions import parse_condition
from addictsim.logs.config import ReadConfig
from addictsim.logs.files import file_record, readable
from addictsim.logs.formats import Piece, stack
from addictsim.logs.inputs import Inputs, find_inputs
from addictsim.logs.joins import Lookup
from addictsim.logs.ledger import Account, Ledger
from addictsim.logs.table import InputFile, Join, Log, LogFacts
from addictsim.logs.views import Cleaning

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

LogSource: TypeAlias = "str | Path | pl.DataFrame | pd.DataFrame | pa.Table"

MAX_ROWS = 20_000_000_000


@dataclass(frozen=True)
class Reading:
    """A log of which only the headers have been parsed."""

    inputs: Inputs
    config: ReadConfig
    """With what the data set implies."""
    records: list[InputFile]

    @classmethod
    def of(cls, source: LogSource, config: ReadConfig) -> "Reading":
        for text in config.where:
            parse_condition(text)
        inputs = find_inputs(source, config)
        dataset = inputs.dataset
        from_gaps = config.watch_from_gaps or (dataset.watch_from_gaps and "watch_seconds" not in config.columns)
        implied = {"timezone": config.timezone or dataset.timezone, "watch_from_gaps": from_gaps}
        reading = cls(inputs, config.model_copy(update=implied), [])
        if reading.rows > MAX_ROWS:
            raise InputError(f"The log has about {reading.rows:,} rows, over {MAX_ROWS:,}. Give a shorter period.")
        return reading

    def hashed(self, mapper: Mapper = in_threads) -> "Reading":
        records = list(mapper(file_record, self.inputs.files))
        if not self.inputs.parts[0].file:
            frames = [rows for piece in self.pieces for rows, _ in piece.chunks(None)]
            digest = hashlib.sha256(str(frames[0].schema).encode())
            for rows in frames:
                digest.update(rows.hash_rows().to_numpy().tobytes())
            size = sum(int(rows.estimated_size()) for rows in frames)
            records.insert(0, InputFile(name="DataFrame", size_bytes=size, sha256=digest.hexdigest()))
        return replace(self, records=records)

    @property
    def fingerprint(self) -> str:
        """A hash of all that would be read."""
        parts = [record.model_dump_json() for record in self.records] + [str(f.partitions) for f in self.inputs.files]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    @property
    def pieces(self) -> list[Piece]:
        return [piece for part in self.inputs.parts for piece in part.pieces]

    @property
    def rows(self) -> int:
        """About how many the log has."""
        return sum(piece.rows for piece in self.pieces)

    def lookups(self) -> list[Lookup]:
        return [Lookup.read(side) for side in self.inputs.sides]

    def whole(self, most_rows: float = float("inf")) -> Log | None:
        """Read the views into memory, in file order. None if the log turns out to have more rows."""
        frames, ragged, count = [], 0, 0
        for rows, left_out in prepared(self.inputs, self.pieces):
            frames.append(rows)
            ragged, count = ragged + left_out, count + len(rows)
            if count > most_rows:
                return None
        ledger = Ledger(count, ragged)
        self.stop_if_blank(ledger.account)
        lookups = self.lookups()
        cleaning = Cleaning(stack([rows for rows in frames if len(rows)]), self.inputs, lookups, self.config, ledger)
        views, profiles = cleaning.run()
        facts = self.facts(ledger.account, lookups, cleaning.relative_clock)
        return Log(views.drop(unfilled(ledger.account), strict=False), without_blank_columns(profiles), facts)

    def stop_if_blank(self, account: Account) -> None:
        if not account.rows_read:
            raise InputError(f"{self.inputs.parts[0].name} has a header but no rows. Check the export.")
        account.stop_if_unusable()

    def facts(self, account: Account, lookups: list[Lookup], relative_clock: bool) -> LogFacts:
        dataset, unread, notes = self.inputs.dataset, self.inputs.unread, account.sentences()
        if unread:
            more = f" and {len(unread) - 10:,} more" if len(unread) > 10 else ""
            notes.append(f"Not read, as no part of this log: {', '.join(unread[:10])}{more}.")
        joins = zip(lookups, account.joined, strict=True)
        names = [part.name.lower() for part in self.inputs.parts]
        return LogFacts(
            dataset=dataset.name,
            synthetic=account.synthetic,
            inputs=self.records,
            rows_read=account.rows_read,
            dropped=account.losses,
            joins=[Join(table=lookup.name, views_joined=count, views=account.views) for lookup, count in joins],
            timezone=self.config.timezone,
            relative_clock=relative_clock,
            sampled_feed=not any(whole in name for whole in dataset.sampled_unless for name in names),
            click_derived=not account.filled.get("click"),
            watch_from_gaps=self.config.watch_from_gaps,
            notes=[*dataset.notes, *notes],
        )


def read_log(source: LogSource, config: ReadConfig) -> Log:
    """Read a log that fits in memory, accounting for every row. A mistake in the input raises `InputError`."""
    log = Reading.of(source, config).hashed().whole()
    assert log
    return log


def prepared(inputs: Inputs, pieces: list[Piece]) -> Iterator[tuple[pl.DataFrame, int]]:
    """Chunks of rows, with a public data set's peculiarities undone."""
    dataset = inputs.dataset
    for rows, ragged in (chunk for piece in pieces for chunk in piece.chunks(None)):
        if dataset.prepare and len(rows):
            with readable(inputs.parts[0].name, f"It has the columns of {dataset.name}, but not their published form."):
                rows = dataset.prepare(rows)
        yield rows, ragged


def unfilled(account: Account) -> list[str]:
    """The optional columns that have nothing in them. A blank click has been derived by then."""
    return [name for name, cells in account.filled.items() if not cells and name != "click"]


def without_blank_columns(profiles: pl.DataFrame) -> pl.DataFrame:
    return profiles.select(column for column in profiles if column.count())
