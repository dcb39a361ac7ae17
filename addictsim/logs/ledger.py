"""The account of every row: kept, or dropped under the first reason that applies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError, add

RAGGED = "wrong number of fields"
BLANK_CLICKS = "{} views have a blank click. Theirs was derived from watch time."


@dataclass
class Account:
    """What became of some rows. Accounts add up, and keep zero counts so that their order is the same in each."""

    rows_read: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    fixes: dict[str, str] = field(default_factory=dict)
    """For each reason that is a fault in the log. One without a fix is a choice, such as a filter."""
    notes: dict[str, int | None] = field(default_factory=dict)
    """Sentences, each with the count that takes the place of its braces, if it has one."""
    filled: dict[str, int] = field(default_factory=dict)
    """The cells that hold something, in each optional column."""
    joined: list[int] = field(default_factory=list)
    """The views that each side table joined."""
    synthetic: bool = False

    def __add__(self, other: "Account") -> "Account":
        counts = {name: add(vars(self)[name], vars(other)[name]) for name in ("dropped", "notes", "filled", "joined")}
        synthetic = self.synthetic or other.synthetic
        return Account(self.rows_read + other.rows_read, fixes=other.fixes | self.fixes, synthetic=synthetic, **counts)

    @property
    def views(self) -> int:
        return self.rows_read - sum(self.dropped.values())

    @property
    def losses(self) -> dict[str, int]:
        return {reason: count for reason, count in self.dropped.items() if count}

    def sentences(self) -> list[str]:
        notes = self.notes | ({} if self.filled.get("click") else {BLANK_CLICKS: 0})
        return [text if count is None else text.format(f"{count:,}") for text, count in notes.items() if count != 0]

    def stop_if_unusable(self) -> None:
        """If less than half would be left, were only faults dropped."""
        left, sound = self.rows_read, 1.0
        for reason, count in self.losses.items():
            sound, left = sound * (1 - count / left if reason in self.fixes else 1), left - count
        if sound < 0.5:
            worst = max(self.fixes, key=self.dropped.__getitem__)
            raise InputError(
                f"The log is mostly unusable: {self.dropped[worst]:,} of its {self.rows_read:,} rows have {worst}. "
                + self.fixes[worst]
            )

    def stop_if_empty(self, fix: str) -> None:
        if not self.views:
            account = "; ".join(f"{reason}: {count:,}" for reason, count in self.losses.items())
            raise InputError(f"The log is too thin: none of its {self.rows_read:,} rows is left ({account}). {fix}")


class Ledger:
    """Marks the rows of one table. A `partial` one holds only some of the log, and so never gives up on it."""

    def __init__(self, rows: int, ragged: int = 0, partial: bool = False) -> None:
        self.kept: Array = np.ones(rows, dtype=bool)
        self.partial = partial
        fixes = {RAGGED: "Quote the text and numbers that hold the separator."} if ragged else {}
        self.account = Account(rows + ragged, {RAGGED: ragged}, fixes)

    def note(self, sentence: str, count: int | None = None) -> None:
        self.account.notes[sentence] = count

    def drop(self, reason: str, rows: pl.Series | Array, fix: str | None = None) -> None:
        lost = self.kept & (rows.fill_null(False).to_numpy() if isinstance(rows, pl.Series) else rows)
        count = int(np.count_nonzero(lost))
        self.account.dropped[reason] = self.account.dropped.get(reason, 0) + count
        if count:
            self.kept &= ~lost
            if fix:
                self.account.fixes[reason] = fix

    def drop_repeats(self, keys: pl.DataFrame, raw: pl.DataFrame, reasons: Sequence[str]) -> None:
        """Keep the first row of each key, so that no watch time decides. The reasons are for copies, and the rest."""
        # Sorting hashes finds the few rows worth comparing several times faster than grouping them all.
        hashes = keys.hash_rows()
        ordered = np.sort(hashes.to_numpy()[self.kept])
        repeated = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])
        suspects = np.flatnonzero(hashes.is_in(repeated.implode()).to_numpy() & self.kept)
        for reason, table in zip(reasons, (raw.select(pl.exclude(pl.List, pl.Array)), keys), strict=True):
            repeats = np.zeros_like(self.kept)
            if len(suspects):
                repeats[suspects] = ~table[suspects].select(pl.struct(pl.all()).is_first_distinct()).to_series()
            self.drop(reason, repeats)

    def stop_if_unusable(self) -> None:
        if not self.partial:
            self.account.stop_if_unusable()

    def stop_if_empty(self, fix: str) -> None:
        if not self.partial:
            self.account.stop_if_empty(fix)
