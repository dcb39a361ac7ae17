"""From some users' sessions to sums that add up over users: all that an experiment's results are computed from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.addiction.groups import Levels
from addictsim.basics import Array
from addictsim.experiments.arms import Assignment
from addictsim.experiments.columns import Chunk
from addictsim.experiments.limits import Limit
from addictsim.experiments.moments import Moments
from addictsim.experiments.windows import PERIODS, WITHOUT_WEEKS, Windows
from addictsim.logs.keys import keys_of, places
from addictsim.stats import Additive, add

MINUTES = "minutes_per_day"
EXTREME_USERS = 5
USE_BEFORE = "use before the start"
USE_BANDS = ["none", "under 10 minutes a day", "10 to 30 minutes a day", "30 to 60 minutes a day", "over an hour a day"]
_USE_CUTS = [0, 10, 30, 60]
ALL, RETURNED, COMPLIED, BEYOND, PAST = range(5)
"""The measures in `ArmSums.joint`: everyone's minutes, those of users who were active after the end, who complied,
and then for each limit the minutes beyond it and the times that it was passed."""
_CHUNK_CELLS = 1 << 18
"""Users × days at a time, so that the arrays stay in the processor's cache."""
_NO_SESSIONS: dict[str, type[pl.DataType]] = dict.fromkeys(("user", "day"), pl.Int32)
_NO_SESSIONS["opens"] = pl.Boolean
_NO_SESSIONS |= dict.fromkeys(("start_minute", "end_minute", "minutes", "night_minutes", "earlier_minutes"), pl.Float32)


@dataclass(frozen=True)
class Use:
    """What some whole users did. Both tables are in order of `user`, which indexes `user_ids`."""

    user_ids: pl.Series
    sessions: pl.DataFrame
    """A `session_table`."""
    by_session: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_NO_SESSIONS))
    """`user`, the `day` on which each session began, and what it adds to `NAME total` and `NAME count`."""


@dataclass(frozen=True)
class Extremes:
    """The columns of minutes of the users who watched most."""

    columns_cu: Array

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes.of(np.hstack([self.columns_cu, other.columns_cu]))

    @classmethod
    def of(cls, columns_cu: Array) -> Extremes:
        """Keep those with the most minutes during the experiment."""
        minutes = columns_cu[1 + 2 * PERIODS["during"]]
        return cls(columns_cu[:, np.argsort(-minutes, kind="stable")[:EXTREME_USERS]])


@dataclass(frozen=True)
class ArmSums(Additive):
    """Of one arm's users."""

    outcomes: dict[str, Moments]
    groups: dict[tuple[str, int], dict[str, Moments]]
    """By attribute and the group's code, and then by outcome. Code -1 is for users whose group is not known."""
    joint: Moments
    extremes: Extremes
    seen: int
    """The users who are anywhere in the log."""


@dataclass(frozen=True)
class Design:
    """What every partition needs to sum its users."""

    assignment: Assignment
    windows: Windows
    groups: Mapping[str, Levels] = field(default_factory=dict)
    """With a code for each assigned user."""
    groups_need_history: bool = False
    """The log alone tells the groups, and lacks many users. Then only those seen before their start have one, as
    whether the others are known depends on what the arm did to them."""
    limits: list[Limit] = field(default_factory=list)
    cap_minutes: float | None = None

    def add_up(self, use: Use) -> tuple[dict[int, ArmSums], Array]:
        """The sums by arm, and the places in the assignment of the users that they hold."""
        place = places(self.assignment.keys, keys_of(use.user_ids))
        users, tables = place[place >= 0], (use.sessions, use.by_session)
        if len(users) < len(place):
            code = np.where(place >= 0, np.cumsum(place >= 0) - 1, -1)
            coded = (table.with_columns(user=code[table["user"].to_numpy()]) for table in tables)
            tables = tuple(table.filter(pl.col.user >= 0) for table in coded)  # type: ignore[assignment]
        return self._in_chunks(users, *tables), users

    def add_up_absent(self, present: Array, outcomes: Iterable[str]) -> dict[int, ArmSums]:
        """The assigned users who are not among these count with zeros, in these outcomes."""
        parts = [f"{name} {part}" for name in outcomes if name not in DAY_OUTCOMES for part in ("total", "count")]
        users = np.delete(np.arange(len(self.assignment.keys)), present)
        nothing = pl.DataFrame(schema=_NO_SESSIONS | dict.fromkeys(parts, pl.Float64))
        sums = self._in_chunks(users, nothing, nothing)
        return {arm: replace(own, seen=0) for arm, own in sums.items()}

    def _in_chunks(self, users: Array, sessions: pl.DataFrame, by_session: pl.DataFrame) -> dict[int, ArmSums]:
        size = max(_CHUNK_CELLS // (self.windows.last_day - self.windows.first_day + 1), 256)
        found: dict[int, ArmSums] = {}
        for first in range(0, len(users), size):
            tables = []
            for table in (sessions, by_session):
                low, high = np.searchsorted(table["user"].to_numpy(), [first, first + size])
                tables.append(table[low:high].with_columns(pl.col.user - first))
            found = add(found, dict(self._by_arm(users[first : first + size], *tables)))
        return found

    def _by_arm(self, users: Array, sessions: pl.DataFrame, by_session: pl.DataFrame) -> Iterator[tuple[int, ArmSums]]:
        assignment, windows = self.assignment, self.windows
        chunk = Chunk.of(windows, assignment.start[users], assignment.end[users])
        days = chunk.days(sessions, self.cap_minutes)
        columns = {name: chunk.of_days(outcome, days) for name, outcome in DAY_OUTCOMES.items()}
        for name in (column.removesuffix(" total") for column in by_session.columns if column.endswith(" total")):
            columns[name] = chunk.of_rows(by_session, by_session[f"{name} total"], by_session[f"{name} count"])
        minutes = columns[MINUTES]
        active = columns["active_share"]
        complied = chunk.zeros()
        complied[2::2] = 1
        if assignment.complied is not None:
            complied[1::2] = assignment.complied[users]
        joint = [minutes, minutes[1:] * (active[1 + 2 * PERIODS["after"]] > 0), complied[1:]]
        for limit in self.limits:
            beyond, past, chances = limit.sums(sessions, chunk.cells(sessions))
            joint += [chunk.of_rows(sessions, beyond)[1:], chunk.of_rows(sessions, past, chances)[1:]]

        before = windows.covariates("total", 0)[0]
        watched, known_days = (minutes[list(own)].sum(0) for own in before)
        codes = {name: levels.codes[users] for name, levels in self.groups.items()}
        if self.groups_need_history:
            seen_before = active[list(before.totals)].any(0)
            codes = {name: np.where(seen_before, own, -1) for name, own in codes.items()}
        codes[USE_BEFORE] = np.where(known_days > 0, np.searchsorted(_USE_CUTS, watched / known_days.clip(1)), -1)

        columns_ocu, joint_cu = np.stack(list(columns.values())), np.vstack(joint)
        for arm in np.unique(assignment.arm[users]).tolist():
            own = np.flatnonzero(assignment.arm[users] == arm)
            own_ocu, groups = columns_ocu.take(own, axis=2), {}
            for name, code in codes.items():
                for level in np.unique(code[own]).tolist():
                    members_ocu = own_ocu[:, :WITHOUT_WEEKS].compress(code[own] == level, axis=2)
                    groups[name, level] = dict(zip(columns, map(Moments.of, members_ocu), strict=True))
            outcomes = dict(zip(columns, map(Moments.of, own_ocu), strict=True))
            yield arm, ArmSums(outcomes, groups, Moments.of(joint_cu[:, own]), Extremes.of(minutes[:, own]), len(own))
