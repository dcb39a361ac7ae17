"""The days that a log covers whole. An export often starts and ends in mid-day, and has a few stray timestamps."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array, Record
from addictsim.stats import Additive

EPOCH = date(1970, 1, 1)
_MOST_STRAY_SHARE = 0.05
"""Of the sessions, at either end."""
_STRAY_GAP_DAYS = 14
_QUIET_SHARE, _FEWEST_USUAL = 0.1, 10
"""A day is quiet with under this share of the usual number of sessions, if that is at least this many."""
_MOST_PARTIAL_DAYS = 2
"""A cut at one instant falls on two days where users have zones of their own."""


class WholeDays(Record):
    """The first and the last local day that the log covers whole. Their dates mean nothing on a relative clock."""

    first: date
    last: date

    @classmethod
    def of(cls, first_day: int, last_day: int) -> WholeDays:
        """From days since 1970."""
        return cls(first=EPOCH + timedelta(first_day), last=EPOCH + timedelta(last_day))

    @property
    def first_day(self) -> int:
        """As the `day` of a session table."""
        return (self.first - EPOCH).days

    @property
    def last_day(self) -> int:
        """As the `day` of a session table. It is included."""
        return (self.last - EPOCH).days

    @property
    def count(self) -> int:
        """The number of days."""
        return self.last_day - self.first_day + 1

    @property
    def end_minute(self) -> int:
        """The end of the last day, in minutes since 1970."""
        return (self.last_day + 1) * DAY_MINUTES

    def covers(self, day: Array) -> Array:
        """Which of these days since 1970 are among them."""
        return (day >= self.first_day) & (day <= self.last_day)


@dataclass(frozen=True)
class Openings(Additive):
    """The sessions that begin in each hour, by local day."""

    by_day: dict[int, Array]

    @classmethod
    def of(cls, sessions: pl.DataFrame) -> Openings:
        """From a session table."""
        opens = sessions["opens"].to_numpy()
        day, hour = sessions["day"].to_numpy()[opens], sessions["start_minute"].to_numpy()[opens] // 60
        first, count = day.min(), np.ptp(day) + 1
        cell = (day - first) * 24 + hour.astype(np.int64).clip(max=23)
        counts_dh = np.bincount(cell, minlength=count * 24).reshape(count, 24)
        return cls({int(first + k): counts_dh[k].copy() for k in np.flatnonzero(counts_dh.any(1))})

    def between(self, first_day: int, last_day: int) -> Array:
        """Day × hour, with the last day included."""
        return np.array([self.by_day.get(day, np.zeros(24)) for day in range(first_day, last_day + 1)], float)

    def whole_days(self) -> WholeDays | None:
        """None where no day is whole. A day is partial if its outer hours are clearly emptier than other days'."""
        first, last = min(self.by_day), max(self.by_day)
        for outer_days in (_days_before_gap, _quiet_days, _partial_days):
            counts_dh = self.between(first, last)
            first, last = first + outer_days(counts_dh), last - outer_days(counts_dh[::-1, ::-1])
            if first > last:
                return None
        return WholeDays.of(first, last)


def _last_stray(is_stray: Array, daily: Array) -> int:
    """How many days there are up to the last stray one that has few sessions before it."""
    found = np.flatnonzero(is_stray & (daily.cumsum() <= _MOST_STRAY_SHARE * daily.sum()))
    return int(found[-1]) + 1 if len(found) else 0


def _recent(daily: Array, days: int) -> Array:
    """The sum over each day and those before it, of this many in all."""
    return np.convolve(daily, np.ones(days))[: len(daily)]


def _days_before_gap(counts_dh: Array) -> int:
    daily = counts_dh.sum(1)
    return _last_stray(_recent(daily, _STRAY_GAP_DAYS) == 0, daily)


def _quiet_days(counts_dh: Array) -> int:
    """Those before the log starts in earnest. A quiet day that follows an ordinary one is an outage or a holiday."""
    daily = counts_dh.sum(1)
    if len(daily) < 2:
        return 0
    following = np.lib.stride_tricks.sliding_window_view(np.pad(daily, (0, WEEK), "reflect")[1:], WEEK)
    usual = np.median(following, axis=1)
    is_quiet = np.maximum(daily, _recent(daily, WEEK) / WEEK) < _QUIET_SHARE * usual
    return _last_stray(is_quiet & (usual >= _FEWEST_USUAL), daily)


def _partial_days(counts_dh: Array) -> int:
    so_far_dh = counts_dh.cumsum(1)
    for day in range(min(_MOST_PARTIAL_DAYS, len(counts_dh) - 1)):
        later_dh = so_far_dh[day + 1 : day + 1 + WEEK]
        # The last of the later days is the same day of the week, whose mornings may be quieter than the others'.
        usual = np.minimum(np.median(later_dh, axis=0), later_dh[-1] if len(later_dh) == WEEK else np.inf)
        missing = usual - so_far_dh[day]
        if not (missing > np.maximum(np.maximum(0.6 * usual, 4 * np.sqrt(usual)), 0.02 * usual[-1])).any():
            return day
    return min(_MOST_PARTIAL_DAYS, len(counts_dh) - 1)
