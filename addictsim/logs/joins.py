"""Tables of users and videos, lined up with the log's ids."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from addictsim.basics import Array, InputError
from addictsim.logs.formats import load_together
from addictsim.logs.inputs import Side
from addictsim.logs.keys import keys_of, places
from addictsim.logs.values import Ids, spell_ids


@dataclass(frozen=True)
class Joined:
    kind: str
    columns: pl.DataFrame
    """One row for each of the log's ids, in their order."""
    found: pl.Series


@dataclass(frozen=True)
class Lookup:
    """A side table, read once. It is held in NumPy and Arrow, which the workers of a node share without copies."""

    name: str
    kind: str
    from_user: bool
    keys: Array
    """Sorted, one for each of `rows`."""
    rows: pa.Table
    notes: list[str]

    @classmethod
    def read(cls, side: Side) -> "Lookup":
        name = side.tables[0].name
        if side.preset:
            kept = [pl.col(column) if isinstance(column, str) else column for column in side.preset.columns]
            kept = [column for column in kept if column.meta.output_name() in side.tables[0].columns]
            rows, ragged = load_together(side.tables, {side.key, *(column.meta.output_name() for column in kept)})
            rows = rows.select(side.key, *kept)
        else:
            rows, ragged = load_together(side.tables)
        written, text = spell_ids(rows[side.key], f"{side.key} in {name}")
        ids = text.gather(written)
        keys, first = np.unique(keys_of(ids.drop_nulls()), return_index=True)
        notes = [f"{ragged:,} rows of {name} have the wrong number of fields and were left out."] if ragged else []
        if repeats := ids.count() - len(keys):
            notes.append(f"{repeats:,} rows of {name} repeat an id. The first row of each id was used.")
        table = rows.drop(side.key).filter(ids.is_not_null())[first] if rows.width > 1 else pl.DataFrame()
        return cls(name, side.kind, not side.preset, keys, table.to_arrow(compat_level=pl.CompatLevel.oldest()), notes)

    def join(self, ids: Ids) -> Joined:
        rows = places(self.keys, keys_of(ids.names))
        columns = self.rows.take(pa.array(rows, mask=rows < 0)) if self.rows.num_columns else None
        return Joined(self.kind, pl.DataFrame(columns), pl.Series(rows >= 0))

    def require_match(self, matches: int) -> None:
        if self.from_user and not matches:
            raise InputError(
                f"No {self.kind} of the log is in {self.name}. Ids must be written alike in both: 007 is not 7."
            )
