"""Each user's sums in each window, for outcomes over days and for ratios over sessions."""

from dataclasses import dataclass, replace

import numba
import numpy as np
import polars as pl

from addictsim.addiction.days.outcomes import DayOutcome, Days
from addictsim.basics import Array
from addictsim.experiments.windows import Windows


@dataclass(frozen=True)
class Chunk:
    """Some users' windows. A measure's columns are a 1, and then its total and its count in each window."""

    windows: Windows
    cohort: Array
    """Users of one cohort share their start and their end."""
    bounds_kw2: Array
    """By cohort, as `Windows.bounds` gives them."""

    @classmethod
    def of(cls, windows: Windows, start: Array, end: Array) -> Chunk:
        """Of users with these first and last days."""
        _, first, cohort = np.unique((start.astype(np.int64) << 32) + end, return_index=True, return_inverse=True)
        return cls(windows, cohort, np.array([windows.bounds(int(start[k]), int(end[k])) for k in first]))

    @property
    def span(self) -> int:
        """The log's whole days."""
        return self.windows.last_day - self.windows.first_day + 1

    def zeros(self) -> Array:
        """The columns of a measure that has nothing in it."""
        columns_cu = np.zeros((1 + 2 * len(self.windows), len(self.cohort)))
        columns_cu[0] = 1
        return columns_cu

    def cells(self, rows: pl.DataFrame) -> Array:
        """A number for each row's user and day."""
        return (rows["user"].to_numpy().astype(np.int64) << 32) + rows["day"].to_numpy()

    def days(self, sessions: pl.DataFrame, cap_minutes: float | None) -> Days:
        """The users' days, from the log's first."""
        days = Days.of(sessions, len(self.cohort), self.windows.first_day, self.span)
        if cap_minutes is None:
            return days
        kept = cap_minutes / days.minutes_ud.clip(cap_minutes)
        return replace(days, minutes_ud=kept * days.minutes_ud, night_minutes_ud=kept * days.night_minutes_ud)

    def of_days(self, outcome: DayOutcome, days: Days) -> Array:
        """The columns of an outcome over days. A mean over days counts each day once, and any other each user."""
        columns_cu = self.zeros()
        if outcome.total is DayOutcome.total:
            _add_days(columns_cu, self.bounds_kw2, self.cohort, outcome.by_day(days))
            return columns_cu
        for cohort, bounds_w2 in enumerate(self.bounds_kw2):
            users = np.flatnonzero(self.cohort == cohort) if len(self.bounds_kw2) > 1 else slice(None)
            own = days[users]
            for window, (first, stop) in enumerate(bounds_w2.tolist()):
                if first < stop:
                    columns_cu[1 + 2 * window, users] = outcome.by_user(own[:, first:stop])
                    columns_cu[2 + 2 * window, users] = 1
        return columns_cu

    def of_rows(self, rows: pl.DataFrame, totals: Array | pl.Series, counts: Array | pl.Series | None = None) -> Array:
        """The columns of a ratio of sums over rows that have a `user` and a `day`. With no counts, it is per day."""
        columns_cu, user = self.zeros(), rows["user"].to_numpy()
        day = rows["day"].to_numpy() - self.windows.first_day
        _add_rows(columns_cu[1::2], self.bounds_kw2, self.cohort, user, day, np.asarray(totals, float))
        if counts is None:
            columns_cu[2::2] = np.diff(self.bounds_kw2)[self.cohort, :, 0].T
        else:
            _add_rows(columns_cu[2::2], self.bounds_kw2, self.cohort, user, day, np.asarray(counts, float))
        return columns_cu


@numba.njit(cache=True, nogil=True)
def _add_rows(sums_wu: Array, bounds_kw2: Array, cohort: Array, user: Array, day: Array, values: Array) -> None:
    for row in range(len(user)):
        bounds_w2 = bounds_kw2[cohort[user[row]]]
        for window in range(len(bounds_w2)):
            if bounds_w2[window, 0] <= day[row] < bounds_w2[window, 1]:
                sums_wu[window, user[row]] += values[row]


@numba.njit(cache=True, nogil=True)
def _add_days(columns_cu: Array, bounds_kw2: Array, cohort: Array, values_ud: Array) -> None:
    so_far = np.zeros(values_ud.shape[1] + 1)
    for user in range(len(cohort)):
        for day in range(values_ud.shape[1]):
            so_far[day + 1] = so_far[day] + values_ud[user, day]
        for window in range(bounds_kw2.shape[1]):
            first, stop = bounds_kw2[cohort[user], window, 0], bounds_kw2[cohort[user], window, 1]
            columns_cu[1 + 2 * window, user] = so_far[stop] - so_far[first]
            columns_cu[2 + 2 * window, user] = stop - first
