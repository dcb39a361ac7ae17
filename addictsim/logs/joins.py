"""Tables of users and videos, lined up with the log's ids."""

from dataclasses import dataclass

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.formats import load_together
from addictsim.logs.inputs import Side
from addictsim.logs.values import Ids, as_ids


@dataclass(frozen=True)
class Joined:
    name: str
    kind: str
    columns: pl.DataFrame
    """One row for each of the log's ids, in their order."""
    found: pl.Series
    notes: list[str]


def join_side(side: Side, ids: Ids) -> Joined:
    name = side.tables[0].name
    if side.preset:
        kept = [pl.col(column) if isinstance(column, str) else column for column in side.preset.columns]
        kept = [column for column in kept if column.meta.output_name() in side.tables[0].columns]
        rows, ragged = load_together(side.tables, {side.key, *(column.meta.output_name() for column in kept)})
        rows = rows.select(side.key, *kept)
    else:
        rows, ragged = load_together(side.tables)
    keys = as_ids(rows[side.key], f"{side.key} in {name}")
    rows = rows.with_columns(keys.names.gather(keys.codes).alias(side.key)).drop_nulls(side.key)
    first = rows.filter(pl.col(side.key).is_first_distinct())
    places = ids.names.replace_strict(first[side.key], pl.int_range(len(first), eager=True), default=None)
    if not side.preset and len(places) and not places.count():
        raise InputError(f"No {side.kind} of the log is in {name}. Ids must be written alike in both: 007 is not 7.")
    notes = [f"{ragged:,} rows of {name} have the wrong number of fields and were left out."] if ragged else []
    if repeats := len(rows) - len(first):
        notes.append(f"{repeats:,} rows of {name} repeat an id. The first row of each id was used.")
    columns = first.select(pl.exclude(side.key).gather(places.cast(pl.Int64)))
    return Joined(name, side.kind, columns, places.is_not_null(), notes)
