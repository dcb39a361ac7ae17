"""The account of every row: kept, or dropped under the first reason that applies."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError

RAGGED = "wrong number of fields"


class Ledger:
    def __init__(self, rows: int, ragged: int) -> None:
        self.rows_read = rows + ragged
        self.kept: Array = np.ones(rows, dtype=bool)
        self.dropped = {RAGGED: ragged} if ragged else {}
        self.notes: list[str] = []
        self._sound = rows / self.rows_read
        """The share of rows that would be left if only faults were dropped."""
        self._fixes = {RAGGED: "Quote the text and numbers that hold the separator."}

    def drop(self, reason: str, rows: pl.Series | Array, fix: str | None = None) -> None:
        """A reason with a `fix` is a fault in the log. One without is a choice, such as a filter."""
        lost = self.kept & (rows.fill_null(False).to_numpy() if isinstance(rows, pl.Series) else rows)
        if count := int(np.count_nonzero(lost)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            if fix:
                self._fixes[reason] = fix
                self._sound *= 1 - count / int(np.count_nonzero(self.kept))
            self.kept &= ~lost

    def drop_repeats(self, keys: pl.DataFrame, raw: pl.DataFrame, reasons: Sequence[str]) -> None:
        """Keep the first row of each key, so that no watch time decides. The reasons are for copies, and the rest."""
        # Sorting hashes finds the few rows worth comparing several times faster than grouping them all.
        hashes = keys.hash_rows()
        ordered = np.sort(hashes.to_numpy()[self.kept])
        repeated = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])
        if not repeated.is_empty():
            suspects = np.flatnonzero(hashes.is_in(repeated.implode()).to_numpy() & self.kept)
            for reason, table in zip(reasons, (raw.select(pl.exclude(pl.List, pl.Array)), keys), strict=True):
                repeats = np.zeros_like(self.kept)
                repeats[suspects] = ~table[suspects].select(pl.struct(pl.all()).is_first_distinct()).to_series()
                self.drop(reason, repeats)

    def stop_if_unusable(self) -> None:
        faults = {reason: count for reason, count in self.dropped.items() if reason in self._fixes}
        if self._sound < 0.5:
            worst = max(faults, key=faults.__getitem__)
            raise InputError(
                f"The log is mostly unusable: {faults[worst]:,} of its {self.rows_read:,} rows have {worst}. "
                + self._fixes[worst]
            )

    def stop_if_empty(self, fix: str) -> None:
        if not self.kept.any():
            account = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
            raise InputError(f"The log is too thin: none of its {self.rows_read:,} rows is left ({account}). {fix}")
