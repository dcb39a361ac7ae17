"""What is known of each user at the start of a day, and the features that the forecast reads from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.addiction.days.outcomes import WEEK, Days
from addictsim.basics import Array, Rows

HISTORY_DAYS = 182
"""Earlier days are not read."""
_KEPT_H = (0.5 ** (1 / np.array([1, 3, 8, 24, 200]))).astype(np.float32)
"""What a day leaves of each fading sum. Their half-lives run from one day to the whole history."""
_WEEKDAY_KEPT = 0.85
_THURSDAY = 3


def weekday(day: Array) -> Array:
    """Monday is 0."""
    return (day + _THURSDAY) % WEEK


@dataclass(frozen=True)
class Day(Rows):
    """One day of each of some users."""

    minutes: Array
    opens: Array
    end_minute: Array
    """Of the last session."""


@dataclass(frozen=True)
class Past:
    """Some users' sessions before a cut, which may be each user's own. Build it with `of`."""

    sessions: pl.DataFrame
    cut: Array
    """The first day that is not known."""
    days: int
    """How many days before the latest cut the log covers."""

    @classmethod
    def of(cls, sessions: pl.DataFrame, users: int, first_day: int, cut: int | Array) -> Past:
        """From a session table whose `user` is below `users`. Whatever lies after the cut is dropped here."""
        cuts = np.broadcast_to(cut, users).astype(np.int64)
        days, own = min(int(cuts.max(initial=first_day)) - first_day, HISTORY_DAYS), cuts[sessions["user"].to_numpy()]
        day = sessions["day"].to_numpy()
        return cls(sessions.filter((day < own) & (day >= np.maximum(own - days, first_day))), cuts, days)

    def __len__(self) -> int:
        return len(self.cut)

    @cached_property
    def use(self) -> Days:
        """The last column is the day before each user's cut."""
        return Days.of(self.sessions, len(self), self.cut - self.days, self.days)

    def extreme_minute(self, column: str, combine: np.ufunc, start: float) -> Array:
        """User × day, as in `use`: the least or greatest of a column over the day's sessions."""
        user, minutes_ud = self.sessions["user"].to_numpy(), np.full((len(self), self.days), start, np.float32)
        cells = user, self.sessions["day"].to_numpy() - (self.cut - self.days)[user]
        combine.at(minutes_ud, cells, self.sessions[column].to_numpy().astype(np.float32))
        return minutes_ud

    def replay(self, typical_minutes: float) -> Iterator[State]:
        """The state at the start of each day, and at the cut. It is one object, which changes."""
        state, use = State.new(self.cut - self.days), self.use
        end_ud = self.extreme_minute("end_minute", np.maximum, 0)
        for d in range(self.days):
            yield state
            state.add(Day(use.minutes_ud[:, d], use.opens_ud[:, d], end_ud[:, d]), typical_minutes)
        yield state

    def state(self, typical_minutes: float) -> State:
        """At the cut."""
        *_, state = self.replay(typical_minutes)
        return state


@dataclass
class State(Rows):
    """Fading sums of each user's days since they were first seen. A day's size is ln(minutes / typical minutes)."""

    day: Array
    """The day that is about to start."""
    days_seen: Array
    days_away: Array
    last_day_u4: Array
    """Yesterday's activity, size, sessions and last minute."""
    sums_u4h: Array
    """Of days, active days, sizes and minutes, at each half-life."""
    spread_u2: Array
    """Of squared sizes and of ln(1 + sessions), at the longest half-life."""
    weekdays_u73: Array
    """Of days, active days and sizes, by weekday."""

    @classmethod
    def new(cls, day: Array) -> State:
        """Of users who have not been seen."""
        shapes = (), (), (4,), (4, len(_KEPT_H)), (2,), (WEEK, 3)
        return cls(day.copy(), *(np.zeros((len(day), *shape), np.float32) for shape in shapes))

    @property
    def seen(self) -> Array:
        """Whether the user has been active."""
        return self.days_seen > 0

    def add(self, today: Day, typical_minutes: float) -> None:
        """Move on by one day."""
        active, share = today.minutes > 0, (today.minutes / typical_minutes).astype(np.float32)
        seen, size, opens = self.seen | active, active * np.log(share + np.float32(0.03)), np.log1p(today.opens)
        terms_u4 = np.stack([seen, active, size, share], axis=1, dtype=np.float32)
        self.sums_u4h *= _KEPT_H
        self.sums_u4h += terms_u4[..., None]
        self.spread_u2 *= _KEPT_H[-1]
        self.spread_u2 += np.stack([size * size, opens], axis=1)
        own = np.arange(len(self)), weekday(self.day)
        self.weekdays_u73[own] = _WEEKDAY_KEPT * self.weekdays_u73[own] + terms_u4[:, :3]
        self.last_day_u4 = np.stack([active, size, opens, today.end_minute / DAY_MINUTES], axis=1, dtype=np.float32)
        self.days_seen += seen
        self.days_away += 1
        self.days_away[active] = 0
        self.day += 1

    def features(self, ahead: int | Array = 0) -> Array:
        """User × feature, for the day that is about to start or for a later one."""
        days_uh, active_uh, size_uh, minutes_uh = np.moveaxis(self.sums_u4h, 1, 0)
        mean_size_uh, today = size_uh / (active_uh + 0.3), weekday(self.day + ahead)
        own_days, own_active, own_size = self.weekdays_u73[np.arange(len(self)), today].T
        active_share, mean_size = active_uh[:, 3] / (days_uh[:, 3] + 0.3), mean_size_uh[:, 3]
        squares, opens = (self.spread_u2 / (active_uh[:, -1:] + 0.3)).T
        columns = [
            np.log((active_uh + 0.1) / (days_uh - active_uh + 0.3)),
            mean_size_uh,
            np.log(minutes_uh / (days_uh + 0.3) + 0.01),
            self.last_day_u4,
            self.last_day_u4[:, 3] > 0.999,  # a session is still running at midnight
            np.log1p(self.days_away),
            1 / (1 + self.days_seen),
            np.sqrt((squares - mean_size_uh[:, -1] ** 2).clip(0)),
            opens,
            (own_active - own_days * active_share) / (own_days + 1),
            (own_size - own_active * mean_size) / (own_active + 1),
            np.eye(WEEK, dtype=np.float32)[today],
        ]
        return np.column_stack(columns).astype(np.float32, copy=False)
