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
    """A side table's rows for the ids of some views."""

    kind: str
    columns: pl.DataFrame
    """One row for each of the log's ids, in their order."""
    found: pl.Series


@dataclass(frozen=True)
class Lookup:
    """A side table, read once. It is held in NumPy and Arrow, which the workers of a node share without copies."""

    name: str
    """Of its file, which only an error may show."""
    label: str
    """For notes and reports."""
    kind: str
    from_user: bool
    keys: Array
    """Sorted, one for each of `rows`."""
    rows: pa.Table
    notes: list[str]

    @classmethod
    def read(cls, side: Side) -> "Lookup":
        """The first row of each id counts."""
        name, what = side.tables[0].name, side.kind.removesuffix("_id")
        label = f"the data set's {what} table" if side.preset else f"--{what}s"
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
        notes = [f"{ragged:,} rows of {label} have the wrong number of fields and were left out."] if ragged else []
        if repeats := ids.count() - len(keys):
            notes.append(f"{repeats:,} rows of {label} repeat an id. The first row of each id was used.")
        table = rows.drop(side.key).filter(ids.is_not_null())[first] if rows.width > 1 else pl.DataFrame()
        arrow = table.to_arrow(compat_level=pl.CompatLevel.oldest())
        return cls(name, label, side.kind, not side.preset, keys, arrow, notes)

    def join(self, ids: Ids) -> Joined:
        """An id that the table lacks gets nulls."""
        rows = places(self.keys, keys_of(ids.names))
        columns = self.rows.take(pa.array(rows, mask=rows < 0)) if self.rows.num_columns else None
        return Joined(self.kind, pl.DataFrame(columns), pl.Series(rows >= 0))

    def check_match(self, joined: int, views: int, gives_durations: bool) -> list[str]:
        """Stop where a user's table joins no view, or too few to give the durations. Returns any alert."""
        if self.from_user and joined <= gives_durations * views // 10:
            found = (
                f"Only {joined / views:.1%} of the views have a {self.kind} that"
                if joined
                else f"No {self.kind} of the log"
            )
            fix = ", or say --column duration_seconds=none" if gives_durations else ""
            raise InputError(f"{found} is in {self.name}. Write ids alike in both (007 is not 7){fix}.")
        if joined >= 0.9 * views:
            return []
        return [f"Only {joined / views:.1%} of the views have a row in {self.label}. The rest lack its columns."]
