"""The account of every row: kept, or dropped under the first reason that applies."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.stats import add

RAGGED = "wrong number of fields"
NO_USER, LOGGED_OUT, SHARED_ID = "no user_id", "a user_id that stands for nobody", "a user_id shared by several people"
NOT_SELECTED, NO_WATCH = "not selected by --where", "no watch time"
SAME_VIEW, RESENT = "another row of the same view", "sent again later"
LIGHT_USER = "user has fewer than"
NO_LENGTH, OVERLAP = "the session has no length", "overlaps an earlier session"
DUPLICATE, REPEAT = "exact duplicate", "repeats user, video and time"
BLANK_CLICKS = "{} views have a blank click. Theirs was derived from watch time."
_ALERTING_SHARE = 0.05


@dataclass
class Account:
    """What became of some rows. Accounts add up, and keep zero counts so that their order is the same in each."""

    rows_read: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    fixes: dict[str, str] = field(default_factory=dict)
    """For each reason that is a fault in the log. One without a fix is a choice, such as a filter."""
    notes: dict[str, int | None] = field(default_factory=dict)
    """Sentences, each with the count that takes the place of its braces, if it has one."""
    alerts: dict[str, int | None] = field(default_factory=dict)
    """Likewise, for those that belong in every summary."""
    filled: dict[str, int] = field(default_factory=dict)
    """The cells that hold something, in each optional column."""
    joined: list[int] = field(default_factory=list)
    """The views that each side table joined."""
    holders: list[list[int]] = field(default_factory=list)
    """For each `--where` condition, the users who have each of its values."""
    unit_counts: dict[str, dict[int, Array]] = field(default_factory=dict)
    """For each measure and piece of the log: its rows, and those that are implausibly low and high."""
    beyond_clock: list[int] = field(default_factory=list)
    """The views that are far longer than the clock allows, and those of them that follow another."""
    synthetic: bool = False

    def __add__(self, other: Account) -> Account:
        merged = {"fixes": other.fixes | self.fixes, "synthetic": self.synthetic or other.synthetic}
        summed = {name: add(value, vars(other)[name]) for name, value in vars(self).items() if name not in merged}
        return Account(**merged, **summed)  # type: ignore[arg-type]

    @property
    def views(self) -> int:
        """The rows that were kept."""
        return self.rows_read - sum(self.dropped.values())

    @property
    def losses(self) -> dict[str, int]:
        """The dropped rows, by each reason that has any."""
        return {reason: count for reason, count in self.dropped.items() if count}

    def share_lost(self, reasons: set[str]) -> float:
        """The share of rows that these reasons would take, were they the only ones."""
        left, kept = self.rows_read, 1.0
        for reason, count in self.losses.items():
            if reason in reasons:
                kept *= 1 - count / left
            left -= count
        return 1 - kept

    def sentences(self) -> list[str]:
        """The notes, with their counts."""
        return _filled_in(self.notes | ({} if self.filled.get("click") else {BLANK_CLICKS: 0}))

    def alerting_sentences(self) -> list[str]:
        """The alerts with their counts, after a word on the rows if many were merged or dropped."""
        merging = {reason: self.dropped.get(reason, 0) for reason in (SAME_VIEW, RESENT, DUPLICATE, REPEAT, OVERLAP)}
        lost = {r: n for r, n in self.losses.items() if r not in (*merging, NOT_SELECTED, "blank row")}
        selected, sentences = self.rows_read - self.dropped.get(NOT_SELECTED, 0), []
        if sum(lost.values()) >= _ALERTING_SHARE * selected:
            worst = sorted(lost, key=lost.__getitem__, reverse=True)[:3]
            reasons = "; ".join(f"{reason}: {lost[reason]:,}" for reason in worst)
            sentences.append(f"{sum(lost.values()) / selected:.0%} of the rows were dropped ({reasons}).")
        if (merged := sum(merging.values())) >= _ALERTING_SHARE / 5 * selected:
            whole = "session" if OVERLAP in self.dropped else "view"
            sentences.append(f"{merged:,} rows repeat or continue a {whole}, and were merged with it.")
        return sentences + _filled_in(self.alerts)

    def stop_if_unusable(self) -> None:
        """If less than half would be left, were only faults dropped."""
        if self.share_lost(set(self.fixes)) > 0.5:
            worst = max(self.fixes, key=self.dropped.__getitem__)
            raise InputError(
                f"The log is mostly unusable: {self.dropped[worst]:,} of its {self.rows_read:,} rows have {worst}. "
                + self.fixes[worst]
            )

    def stop_if_empty(self) -> None:
        """The fix is that of the step which took the last rows."""
        if self.views:
            return
        last = next(reversed(self.losses))
        if last == NOT_SELECTED:
            raise InputError("No row is left after the --where conditions. Check their values and case.")
        fix = "Use a longer period, or lower --min-views."
        if last == NO_LENGTH:
            fix = "Check the column that gives the end or the length."
        if "next event" in last:
            fix = "Watch times from gaps need users with several events in a row."
        account = "; ".join(f"{reason}: {count:,}" for reason, count in self.losses.items())
        raise InputError(f"The log is too thin: none of its {self.rows_read:,} rows is left ({account}). {fix}")


class RowTracker:
    """Marks the rows of one table as they are dropped, and keeps their account."""

    def __init__(self, rows: int) -> None:
        self.kept: Array = np.ones(rows, dtype=bool)
        self.account = Account(rows)

    def note(self, sentence: str, count: int | None = None) -> None:
        """Add to `Account.notes`."""
        self.account.notes[sentence] = count

    def alert(self, sentence: str, count: int | None = None) -> None:
        """Add to `Account.alerts`."""
        self.account.alerts[sentence] = count

    def drop(self, reason: str, rows: pl.Series | Array, fix: str | None = None) -> None:
        """`rows` is a mask, or an array of row numbers."""
        if isinstance(rows, pl.Series) and not rows.any():  # the usual case, and unpacking a mask takes time
            rows = np.zeros(0, np.int64)
        marked = rows.fill_null(False).to_numpy() if isinstance(rows, pl.Series) else rows
        lost = np.flatnonzero(self.kept & marked) if marked.dtype == bool else marked[self.kept[marked]]
        self.account.dropped[reason] = self.account.dropped.get(reason, 0) + len(lost)
        self.kept[lost] = False
        if len(lost) and fix:
            self.account.fixes[reason] = fix


def _filled_in(sentences: dict[str, int | None]) -> list[str]:
    return [text if n is None else text.replace("{}", f"{n:,}") for text, n in sentences.items() if n != 0]
